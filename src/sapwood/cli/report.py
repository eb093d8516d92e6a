"""`sapwood report`."""

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import Json, print_result

BYTES_PER_KB = 1000


@click.command()
@click.option("-o", "--output", metavar="FILE", help=".html or .md. [default: report.html in the run's folder]")
@run_flag
@json_flag
def report(output: str | None, run: str | None, as_json: bool) -> None:
    """Write a report to send on: one offline page, or Markdown for a pull request."""
    print_result(sapwood.report(output, run), as_json, _render)


def _render(result: Json) -> str:
    text = f"Wrote {result['path']} ({result['bytes'] / BYTES_PER_KB:,.0f} kB)."
    if result["left_out"]:
        text += f" To keep it small, {result['left_out']:,} of the nodes are not in full: `sapwood ui` has them."
    return text
