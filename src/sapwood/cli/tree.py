"""`sapwood tree`."""

import shutil
import sys

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import show
from sapwood.views.terminal import text as terminal


@click.command()
@run_flag
@json_flag
def tree(run: str | None, as_json: bool) -> None:
    """Show what was tried and learned."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 400
    show(sapwood.status(run), as_json, lambda found: terminal.tree(found, width))
