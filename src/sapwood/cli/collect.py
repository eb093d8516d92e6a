"""`sapwood collect`."""

import signal
from typing import Any

import click

import sapwood
from sapwood.cli.flags import base_url_flag, json_flag, sandbox_flag, verbose_flag
from sapwood.cli.output import Json, print_result, printing_if_stopped, tell
from sapwood.cli.section_flags import SectionCommand, key_flag, section_flags
from sapwood.text import one_line

MAX_MODEL_CHARACTERS = 80


@click.command(cls=SectionCommand)
@click.argument("folders", nargs=-1, required=True)
@click.option("--model", "models", multiple=True, metavar="NAME", help="The executor. Repeat it to compare models.")
@click.option("--agent", "agents", multiple=True, metavar="NAME", help="claude, codex or tune.")
@base_url_flag
@click.option("--reviewer", metavar="MODEL", help="A model that reviews each gain for gaming. [default: none]")
@click.option("--seeds", default=1, metavar="N", help="Episodes for each environment and model. [default: 1]")
@key_flag("search", "rounds", default=20, help="An episode's allowance of evaluations. [default: 20]")
@click.option("--parallel", default=1, metavar="N", help="Episodes side by side.")
@key_flag("budget", "tokens", help="Stop at this many tokens, over all episodes.")
@key_flag("budget", "usd", help="Stop at this many dollars, over all episodes.")
@key_flag("budget", "time", help="Stop this command after so long.")
@click.option("--episode-tokens", metavar="N", help="End an episode at this many tokens.")
@click.option("--episode-time", metavar="TIME", help="End an episode after so long.")
@section_flags("resources", helps={"cpus": "CPUs for each episode, on Ray.", "gpus": "GPUs for each episode."})
@sandbox_flag
@click.option("--name", metavar="NAME", default="collection", help="Under another name, no earlier episode is reused.")
@verbose_flag
@json_flag
def collect(as_json: bool, **flags: Any) -> None:
    """Run long, single-conversation episodes on environments.

    FOLDERS are environments, or folders of them. After a stop, the same command goes on.
    """
    # SIGTERM ends a collection as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with printing_if_stopped(as_json, _render):
        print_result(sapwood.collect(progress=tell, **flags), as_json, _render)


def _render(summary: Json) -> str:
    lines = [_model_line(totals) for totals in summary["models"]]
    unfinished = [row for row in summary["episodes"] if row["state"] != "finished"]
    if unfinished:
        why = summary["stop_reason"] or "stopped or failed"
        lines.append(
            f"Unfinished episodes: {len(unfinished):,} ({why}). "
            "The same command goes on, with a larger budget if need be."
        )
    return "\n".join(lines)


def _model_line(totals: Json) -> str:
    model = one_line(totals["model"], MAX_MODEL_CHARACTERS)
    return (
        f"{model}: {totals['improved']} of {totals['episodes']} episodes improved; "
        f"progress {totals['progress']:.2f}, T* {totals['gaining']:.2f}, r̄ {totals['mean_gain'] or 0:.2f}; "
        f"{totals['tokens']:,} tokens"
    )
