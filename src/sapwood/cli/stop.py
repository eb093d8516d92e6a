"""`sapwood stop`."""

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import print_result
from sapwood.cli.steer import receipt


@click.command()
@run_flag
@json_flag
def stop(run: str | None, as_json: bool) -> None:
    """End a live run cleanly.

    Agents stop at once. What they have done is still scored and gated, and the gain is measured.
    """
    print_result(sapwood.steer("stop", run), as_json, receipt)
