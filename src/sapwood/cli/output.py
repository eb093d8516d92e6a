"""Printing that the commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

import sapwood
from sapwood.cli.flags import VERBOSE
from sapwood.views.terminal.status import render_status
from sapwood.views.terminal.text import harmless

Json = dict[str, Any]
Render = Callable[[Any], str]


def say(text: str) -> None:
    """Print a result, on standard output."""
    click.echo(harmless(text))


def tell(text: str) -> None:
    """Print progress, on standard error."""
    # A reader that has gone away must not end an hours-long run.
    with suppress(OSError):
        click.echo(harmless(text), err=True)


def print_result(document: Any, as_json: bool, render: Render) -> None:
    if as_json:
        click.echo(json.dumps(document, allow_nan=False))
    else:
        say(render(document))


@contextmanager
def printing_if_stopped(as_json: bool, render: Render) -> Iterator[None]:
    """Print the summary of work that fails or is interrupted. The error still sets the exit code."""
    try:
        yield
    except (sapwood.RunFailedError, sapwood.RunInterrupted) as stop:
        print_result(stop.summary, as_json, render)
        raise


def follow_run(search: Callable[..., Json], as_json: bool, **arguments: Any) -> None:
    """Call `sapwood.run` or its like, show its progress, and print the run however it ends."""
    with printing_if_stopped(as_json, render_status):
        if _shows_live_panel():
            from sapwood.views.terminal.live import watching

            with watching() as (progress, watch):
                summary = search(progress=progress, watch=watch, **arguments)
        else:
            summary = search(progress=tell, **arguments)
        print_result(summary, as_json, render_status)


def _shows_live_panel() -> bool:
    # Log lines would tear the panel.
    verbose = VERBOSE in click.get_current_context().meta
    return sys.stderr.isatty() and not verbose
