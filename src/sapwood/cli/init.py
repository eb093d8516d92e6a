"""`sapwood init`."""

import sys
from typing import Any

import click

import sapwood
from sapwood.cli.flags import agent_flags, json_flag, verbose_flag
from sapwood.cli.output import Json, print_result, tell
from sapwood.views.terminal.text import harmless


@click.command()
@click.option("--task", "repo", default=".", metavar="FOLDER", help="Where the task is. [default: here]")
@click.option("--goal", metavar="TEXT", help="What the agents should aim for.")
@click.option("--metric", metavar="NAME", help="The name under which the score is printed.")
@click.option("--direction", metavar="WAY", help="maximize or minimize.")
@click.option("--dev", metavar="COMMAND", help="Prints the score that guides the search.")
@click.option("--test", metavar="COMMAND", help="Prints the held-out score, which decides merges.")
@click.option("--final", metavar="COMMAND", help="Run only after the search.")
@click.option("--check", metavar="COMMAND", help="Must pass before a candidate is scored.")
@click.option("--edit", multiple=True, metavar="PATTERN", help="Files that may change. Repeatable.")
@click.option("--protect", multiple=True, metavar="PATTERN", help="Files that may only be read. Repeatable.")
@click.option("--hide", multiple=True, metavar="PATTERN", help="Held-out files. Repeatable.")
@click.option("--timeout", metavar="TIME", help="For each command. [default: 10m]")
@click.option("--produce", metavar="COMMAND", help="Writes the outputs that the other commands grade.")
@click.option("--setup", metavar="COMMAND", help="Installs what is needed, with the network on.")
@click.option("--read", multiple=True, metavar="PATH", help="A further folder for the sandbox. Repeatable.")
@click.option("--env", multiple=True, metavar="NAME", help="A variable to pass in. Repeatable.")
@click.option("--network", is_flag=True, help="Give commands the network.")
@click.option("--force", is_flag=True, help="Replace an existing task file.")
@click.option("--yes", is_flag=True, help="Accept a model's draft of the evaluator.")
@agent_flags
@verbose_flag
@json_flag
def init(as_json: bool, **flags: Any) -> None:
    """Write a task file for this repository, and measure its evaluator."""
    ask = _ask if sys.stdin.isatty() else None
    result = sapwood.init(ask=ask, progress=tell, **flags)
    has_agent = bool(flags["model"] or flags["agent"])
    print_result(result, as_json, lambda _: _render(result, has_agent))


def _ask(question: str, default: str | None) -> str:
    answer = click.prompt(harmless(question), default, show_default=bool(default), err=True)
    return str(answer).strip()


def _render(result: Json, has_agent: bool) -> str:
    written = ", ".join([result["file"], *result["new_files"]])
    start = "`sapwood run`"
    if not has_agent:
        start = "`sapwood run --model anthropic:NAME`, or `--agent tune` for no model"
    return "\n".join([*result["notes"], f"Wrote {written}. Read it, then start with {start}."])
