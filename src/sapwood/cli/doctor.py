"""`sapwood doctor`."""

import sys
from typing import Any

import click

import sapwood
from sapwood.cli.flags import agent_flags, json_flag, task_flag
from sapwood.cli.output import show, tell


@click.command()
@task_flag
@agent_flags
@json_flag
def doctor(as_json: bool, **settings: Any) -> None:
    """Check the task, the sandbox, the baseline and the model."""
    found = sapwood.doctor(progress=tell, **settings)
    show(found, as_json, lambda _: "Ready to run." if found["ok"] else "Not ready: see FAIL above.")
    if not found["ok"]:
        sys.exit(sapwood.UsageError.exit_code)
