"""`sapwood init`."""

import sys
from typing import Any

import click

import sapwood
from sapwood.cli.flags import (
    agent_flags,
    json_flag,
)
from sapwood.cli.output import show, tell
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
@json_flag
def init(as_json: bool, **flags: Any) -> None:
    """Write a task file for this repository, and measure its evaluator."""

    def ask(question: str, default: str | None) -> str:
        return str(click.prompt(harmless(question), default, show_default=bool(default), err=True)).strip()

    def render(found: Any) -> str:
        written = ", ".join([found["file"], *found["new_files"]])
        has_agent = flags["model"] or flags["agent"]
        start = "`sapwood run`" if has_agent else "`sapwood run --model anthropic:NAME`, or `--agent tune` for no model"
        return "\n".join([*found["notes"], f"Wrote {written}. Read it, then start with {start}."])

    show(sapwood.init(ask=ask if sys.stdin.isatty() else None, progress=tell, **flags), as_json, render)
