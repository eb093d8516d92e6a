"""`sapwood report`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import show


@click.command()
@click.option("-o", "--output", metavar="FILE", help=".html or .md. [default: report.html in the run's folder]")
@run_flag
@json_flag
def report(output: str | None, run: str | None, as_json: bool) -> None:
    """Write a report to send on: one offline page, or Markdown for a pull request."""

    def render(found: Any) -> str:
        wrote = f"Wrote {found['path']} ({found['bytes'] / 1000:,.0f} kB)."
        rest = f" To keep it small, {found['left_out']:,} of the nodes are not in full: `sapwood ui` has them."
        return wrote + rest * bool(found["left_out"])

    show(sapwood.report(output, run), as_json, render)
