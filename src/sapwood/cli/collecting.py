"""`sapwood env` and `sapwood collect`."""

import signal
import sys
from typing import Any

import click

import sapwood
from sapwood.cli.common import json_flag, sandbox_flag, show, tell
from sapwood.text import number, one_line

base_url_flag = click.option("--base-url", metavar="URL", help="An OpenAI-compatible server.")


@click.group()
def env() -> None:
    """Compile and check environments to learn from."""


@env.command("compile")
@click.argument("sources", nargs=-1, required=True)
@click.option("-o", "--output", metavar="DIR", required=True, help="Each task goes to DIR/NAME.")
@click.option("--model", metavar="NAME", help="The teacher, which writes what a source lacks.")
@base_url_flag
@click.option("--goal", metavar="TEXT", help="What to improve in a repository. [default: the teacher's choice]")
@click.option("--time-limit", type=click.IntRange(1, 3600), metavar="N", help="CPU seconds for a judge's test case.")
@sandbox_flag
@json_flag
def compile_(as_json: bool, **flags: Any) -> None:
    """Turn judge problems or repositories into tasks."""
    _verdicts(sapwood.compile_environments(progress=tell, **flags), as_json)


@env.command()
@click.argument("folders", nargs=-1, required=True)
@sandbox_flag
@json_flag
def check(as_json: bool, **flags: Any) -> None:
    """Admit each task whose reference clearly beats its baseline."""
    _verdicts(sapwood.check_environments(progress=tell, **flags), as_json)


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


def _verdicts(found: dict[str, Any], as_json: bool) -> None:
    def verdict(row: dict[str, Any]) -> str:
        if not row["admitted"]:
            return f"REJECTED {row['folder']}: " + str(row["reason"]).replace("\n", "\n    ")
        scores = f"baseline {number(row['baseline'])}, reference {number(row['reference'])} on {row['split']}."
        spent = [f"Its evaluations took {row['tokens']:,} tokens."] if row["tokens"] else []
        return " ".join([f"admitted {row['folder']}: {scores}", *spent, *row["notes"]])

    show(found, as_json, lambda _: "\n".join(map(verdict, found["environments"])))
    if not found["ok"]:
        sys.exit(sapwood.UsageError.exit_code)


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


COMMANDS: list[click.Command] = [env, collect]
