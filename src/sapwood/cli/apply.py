"""`sapwood apply`."""

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag, verbose_flag
from sapwood.cli.output import print_result
from sapwood.views.terminal.apply import render_applied


@click.command()
@click.option("--force", is_flag=True, help="Also if it did worse when measured afresh, or now fails the check.")
@run_flag
@verbose_flag
@json_flag
def apply(run: str | None, force: bool, as_json: bool) -> None:
    """Put the winning change into the working tree."""
    print_result(sapwood.apply(run, force=force), as_json, render_applied)
