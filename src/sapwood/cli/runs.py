"""`sapwood runs`."""

import click

import sapwood
from sapwood.cli.flags import json_flag
from sapwood.cli.output import print_result
from sapwood.views.terminal.runs import render_runs


@click.command()
@json_flag
def runs(as_json: bool) -> None:
    """List this repository's runs."""
    print_result(sapwood.runs(), as_json, render_runs)
