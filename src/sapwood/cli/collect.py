"""`sapwood collect`."""

import signal
from typing import Any

import click

import sapwood
from sapwood.cli.env import base_url_flag
from sapwood.cli.flags import (
    json_flag,
    sandbox_flag,
)
from sapwood.cli.output import show, tell
from sapwood.text import one_line


@click.command()
@click.argument("folders", nargs=-1, required=True)
@click.option("--model", "models", multiple=True, metavar="NAME", help="The executor. Repeat it to compare models.")
@click.option("--agent", "agents", multiple=True, metavar="NAME", help="claude, codex or tune.")
@base_url_flag
@click.option("--reviewer", metavar="MODEL", help="A model that reviews each gain for gaming. [default: none]")
@click.option("--seeds", default=1, metavar="N", help="Episodes for each environment and model. [default: 1]")
@click.option("--rounds", default=20, metavar="N", help="An episode's allowance of evaluations. [default: 20]")
@click.option("--parallel", default=1, metavar="N", help="Episodes side by side.")
@click.option("--tokens", metavar="N", help="Stop at this many tokens, over all episodes.")
@click.option("--usd", metavar="N", help="Stop at this many dollars, over all episodes.")
@click.option("--time", metavar="TIME", help="Stop this command after so long.")
@click.option("--episode-tokens", metavar="N", help="End an episode at this many tokens.")
@click.option("--episode-time", metavar="TIME", help="End an episode after so long.")
@click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster; local starts one.")
@click.option("--cpus", metavar="N", help="CPUs for each episode, on Ray.")
@click.option("--gpus", metavar="N", help="GPUs for each episode.")
@sandbox_flag
@click.option("--name", metavar="NAME", default="collection", help="Under another name, no earlier episode is reused.")
@json_flag
def collect(as_json: bool, **flags: Any) -> None:
    """Run long, single-conversation episodes on environments.

    FOLDERS are environments, or folders of them. After a stop, the same command goes on.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        show(sapwood.collect(progress=tell, **flags), as_json, _totals)
    except (sapwood.RunFailedError, sapwood.RunInterrupted) as stop:
        show(stop.summary, as_json, _totals)
        raise


def _totals(found: dict[str, Any]) -> str:
    lines = [
        f"{one_line(each['model'], 80)}: {each['improved']} of {each['episodes']} episodes improved; progress "
        f"{each['progress']:.2f}, T* {each['gaining']:.2f}, r̄ {each['mean_gain'] or 0:.2f}; {each['tokens']:,} tokens"
        for each in found["models"]
    ]
    if left := sum(row["state"] != "finished" for row in found["episodes"]):
        why = found["stop_reason"] or "stopped or failed"
        lines.append(
            f"Unfinished episodes: {left:,} ({why}). The same command goes on, with a larger budget if need be."
        )
    return "\n".join(lines)
