"""`sapwood status`."""

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import print_result
from sapwood.views.terminal.status import render_status


@click.command()
@run_flag
@json_flag
def status(run: str | None, as_json: bool) -> None:
    """Show a run's result and spend, live or ended."""
    print_result(sapwood.status(run), as_json, render_status)
