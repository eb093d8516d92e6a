"""`sapwood ui`."""

from contextlib import suppress

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import print_result, tell


@click.command()
@run_flag
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any free one]")
@click.option("--open", "browse", is_flag=True, help="Open the link in a browser.")
@json_flag
def ui(run: str | None, port: int, browse: bool, as_json: bool) -> None:
    """Serve the dashboard on this machine, to watch and steer a run."""

    def ready(link: str) -> None:
        print_result({"url": link}, as_json, lambda _: link)
        tell("Whoever has this link can read and steer the run. Ctrl-C ends the dashboard, not the run.")

    with suppress(KeyboardInterrupt):
        sapwood.ui(run, port=port, browse=browse, ready=ready)
