"""`sapwood show`."""

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import Json, print_result
from sapwood.views.terminal.node import render_node, transcript_lines


@click.command()
@click.argument("node")
@click.option("--transcript", is_flag=True, help="Add every conversation about it.")
@run_flag
@json_flag
def show(node: str, transcript: bool, run: str | None, as_json: bool) -> None:
    """Show one node: its plan, rounds, verdict and diff."""
    print_result(sapwood.show(node, run, transcripts=transcript), as_json, _render)


def _render(node: Json) -> str:
    transcripts = transcript_lines(node.get("transcripts", []))
    return "\n".join([render_node(node), *transcripts])
