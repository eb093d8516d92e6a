"""`sapwood tree`."""

import shutil
import sys

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import print_result
from sapwood.views.terminal.tree import render_tree

# Output that goes to a file or a pipe has no terminal to fit.
PIPED_WIDTH = 400


@click.command()
@run_flag
@json_flag
def tree(run: str | None, as_json: bool) -> None:
    """Show what was tried and learned."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else PIPED_WIDTH
    print_result(sapwood.status(run), as_json, lambda summary: render_tree(summary, width))
