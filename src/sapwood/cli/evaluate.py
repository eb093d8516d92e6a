"""`sapwood eval`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag, sandbox_flag, task_flag
from sapwood.cli.output import show
from sapwood.text import number


@click.command("eval")
@click.argument("ref", required=False)
@click.option("--split", type=click.Choice(["dev", "test", "final"]), help="[default: dev and test]")
@click.option("--repeats", type=click.IntRange(1, 10_000), default=1, metavar="N", help="Each on its own seed.")
@click.option("--seed", metavar="N", help="Seeds the repeats.")
@task_flag
@run_flag
@sandbox_flag
@json_flag
def evaluate(as_json: bool, **settings: Any) -> None:
    """Score a commit, a node or the working tree under a task.

    The evaluator and the data are always the working tree's, so another --task tests transfer.
    """

    def render(found: Any) -> str:
        lines = [
            f"{split}: {found['metric']} {number(found[split])}"
            + (f" (mean of {', '.join(map(number, scores))})" if len(scores) > 1 else "")
            for split, scores in found["scores"].items()
        ]
        return "\n".join(lines + ["NOT SEALED: measured with no sandbox."] * (not found["sealed"]))

    show(sapwood.evaluate(**settings), as_json, render)
