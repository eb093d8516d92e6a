"""`sapwood demo`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, search_flags, verbose_flag
from sapwood.cli.output import follow_run
from sapwood.cli.section_flags import SectionCommand


@click.command(cls=SectionCommand)
@click.argument("name", default="classifier")
@click.option("--folder", metavar="DIR", help="Where to put it. [default: sapwood-demo-NAME]")
@search_flags
@verbose_flag
@json_flag
def demo(name: str, as_json: bool, **settings: Any) -> None:
    """Run a bundled example. The default needs no key or model."""
    follow_run(sapwood.demo, as_json, name=name, **settings)
