"""`sapwood doctor`."""

import sys
from typing import Any

import click

import sapwood
from sapwood.cli.flags import agent_flags, json_flag, task_flag, verbose_flag
from sapwood.cli.output import Json, print_result, tell


@click.command()
@task_flag
@agent_flags
@verbose_flag
@json_flag
def doctor(as_json: bool, **settings: Any) -> None:
    """Check the task, the sandbox, the baseline and the model."""
    result = sapwood.doctor(progress=tell, **settings)
    print_result(result, as_json, _render)
    if not result["ok"]:
        sys.exit(sapwood.UsageError.exit_code)


def _render(result: Json) -> str:
    return "Ready to run." if result["ok"] else "Not ready: see FAIL above."
