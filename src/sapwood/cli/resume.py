"""`sapwood resume`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag, search_flags, verbose_flag
from sapwood.cli.output import follow_run
from sapwood.cli.section_flags import SectionCommand


@click.command(cls=SectionCommand)
@run_flag
@search_flags
@verbose_flag
@json_flag
def resume(as_json: bool, **settings: Any) -> None:
    """Go on after a stop or a crash.

    A budget given here is the run's new total.
    """
    follow_run(sapwood.resume, as_json, **settings)
