"""`sapwood demo`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import agent_flags, budget_flags, json_flag, search_flags
from sapwood.cli.output import drive


@click.command()
@click.argument("name", default="classifier")
@click.option("--folder", metavar="DIR", help="Where to put it. [default: sapwood-demo-NAME]")
@agent_flags
@budget_flags
@search_flags
@json_flag
def demo(name: str, as_json: bool, **settings: Any) -> None:
    """Run a bundled example. The default needs no key or model."""
    drive(sapwood.demo, as_json, name=name, **settings)
