"""`sapwood train`."""

import os
from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag
from sapwood.cli.output import Json, print_result, tell
from sapwood.text import count


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="DIR", required=True, help="The adapter's folder.")
@click.option("--model", metavar="NAME", help="The base: a hub name or a folder. [default: that of --model local]")
@click.option("--mix", metavar="FILE", multiple=True, help="Other chat data, as JSON Lines.")
@click.option("--mix-ratio", metavar="SHARE", help="Its share of all examples. [default: 0.25]")
@click.option("--validation", metavar="FILE", multiple=True, help="More data for the held-out loss alone.")
@click.option("--epochs", metavar="N", help="[default: 2]")
@click.option("--steps", metavar="N", help="Optimizer steps, in place of --epochs.")
@click.option("--batch", metavar="N", help="Examples a step, over all devices. [default: 8]")
@click.option("--learning-rate", metavar="N", help="[default: 2e-4]")
@click.option("--rank", metavar="N", help="LoRA's rank. [default: 16]")
@click.option("--max-length", metavar="N", help="Tokens in an example. [default: the model's window]")
@click.option("--save-every", metavar="N", help="Steps between checkpoints. [default: 20]")
@click.option("--seed", metavar="N", help="[default: 0]")
@json_flag
def train(as_json: bool, **settings: Any) -> None:
    """Fine-tune an adapter on exported trajectories.

    After a stop, the same command goes on from the last checkpoint.
    """
    result = sapwood.train(progress=tell, **settings)
    # Under accelerate, one process speaks for all.
    if os.environ.get("RANK", "0") == "0":
        print_result(result, as_json, _render)


def _render(result: Json) -> str:
    examples = result["examples"]
    lines = [
        f"Trained for {count(result['steps'], 'step')} on {count(examples['train'], 'example')}, with "
        f"{examples['mixed']:,} mixed in: {count(result['weighted_tokens'], 'weighted token')}."
    ]
    if examples["validation"]:
        loss = result["validation_loss"]
        lines.append(f"Held-out loss: {loss['before']:.4f} before, {loss['after']:.4f} after.")
    else:
        lines.append("No held-out loss: the data has no validation split, which takes two environments or more.")
    if result["skipped_lines"] or result["turns_too_long"]:
        skipped = count(result["skipped_lines"], "bad line")
        too_long = count(result["turns_too_long"], "turn")
        lines.append(f"Left out: {skipped}, and {too_long} past the length limit.")
    lines.append(f"Run it with --model local:{result['adapter']}")
    return "\n".join(lines)
