"""Printing that the commands share."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

import sapwood
from sapwood.views.terminal import text as terminal


def say(text: str) -> None:
    click.echo(terminal.harmless(text))


def tell(text: str) -> None:
    # A reader that has gone away must not end an hours-long run.
    with suppress(OSError):
        click.echo(terminal.harmless(text), err=True)


def show(document: Any, as_json: bool, render: Callable[[Any], str]) -> None:
    if as_json:
        click.echo(json.dumps(document, allow_nan=False))
    else:
        say(render(document))


def drive(search: Callable[..., Any], as_json: bool, **settings: Any) -> None:
    """Print the run however it ends. The error, if any, still sets the exit code."""
    try:
        if sys.stderr.isatty():
            from sapwood.views.terminal.live import watching

            with watching() as (progress, watch):
                found = search(progress=progress, watch=watch, **settings)
        else:
            found = search(progress=tell, **settings)
        show(found, as_json, terminal.status)
    except (sapwood.RunFailedError, sapwood.RunInterrupted) as stop:
        show(stop.summary, as_json, terminal.status)
        raise
