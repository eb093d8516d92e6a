"""`sapwood show`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import show
from sapwood.views.terminal import text as terminal


@click.command("show")
@click.argument("node")
@click.option("--transcript", is_flag=True, help="Add every conversation about it.")
@run_flag
@json_flag
def show_node(node: str, transcript: bool, run: str | None, as_json: bool) -> None:
    """Show one node: its plan, rounds, verdict and diff."""

    def render(found: Any) -> str:
        return "\n".join([terminal.node(found), *terminal.transcripts(found.get("transcripts", []))])

    show(sapwood.show(node, run, transcripts=transcript), as_json, render)
