"""`sapwood run`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import agent_flags, budget_flags, json_flag, search_flags, task_flag
from sapwood.cli.output import drive


@click.command()
@task_flag
@agent_flags
@budget_flags
@search_flags
@json_flag
def run(as_json: bool, **settings: Any) -> None:
    """Search for gains until the budget ends."""
    drive(sapwood.run, as_json, **settings)
