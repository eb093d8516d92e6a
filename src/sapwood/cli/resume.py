"""`sapwood resume`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import agent_flags, budget_flags, json_flag, run_flag, search_flags
from sapwood.cli.output import drive


@click.command()
@run_flag
@agent_flags
@budget_flags
@search_flags
@json_flag
def resume(as_json: bool, **settings: Any) -> None:
    """Go on after a stop or a crash.

    A budget given here is the run's new total.
    """
    drive(sapwood.resume, as_json, **settings)
