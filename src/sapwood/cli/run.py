"""`sapwood run`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, search_flags, task_flag, verbose_flag
from sapwood.cli.output import follow_run
from sapwood.cli.section_flags import SectionCommand


@click.command(cls=SectionCommand)
@task_flag
@search_flags
@verbose_flag
@json_flag
def run(as_json: bool, **settings: Any) -> None:
    """Search for gains until the budget ends."""
    follow_run(sapwood.run, as_json, **settings)
