"""`sapwood report` and `sapwood ui`."""

from contextlib import suppress
from typing import Any

import click

import sapwood
from sapwood.cli.common import json_flag, run_flag, show, tell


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


@click.command()
@run_flag
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any free one]")
@click.option("--open", "browse", is_flag=True, help="Open the link in a browser.")
@json_flag
def ui(run: str | None, port: int, browse: bool, as_json: bool) -> None:
    """Serve the dashboard on this machine, to watch and steer a run."""

    def ready(link: str) -> None:
        show({"url": link}, as_json, lambda _: link)
        tell("Whoever has this link can read and steer the run. Ctrl-C ends the dashboard, not the run.")

    with suppress(KeyboardInterrupt):
        sapwood.ui(run, port=port, browse=browse, ready=ready)


COMMANDS: list[click.Command] = [report, ui]
