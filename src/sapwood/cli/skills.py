"""`sapwood skills`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import base_url_flag, combined, json_flag, run_flag, task_flag, verbose_flag
from sapwood.cli.output import Json, print_result, tell
from sapwood.text import one_line

MAX_DESCRIPTION_CHARACTERS = 60


making_flags = combined(
    click.option("--name", metavar="NAME", help="The skill's name. [default: from the folder]"),
    click.option("--model", metavar="NAME", help="Who writes it: provider:name, local[:NAME], or a bare name."),
    base_url_flag,
    click.option("--force", is_flag=True, help="Replace a skill of that name, even one that you edited."),
    verbose_flag,
    json_flag,
)


@click.group(invoke_without_command=True)
@task_flag
@json_flag
@click.pass_context
def skills(context: click.Context, task: str | None, as_json: bool) -> None:
    """List the skills that agents can get, build one, or distil one from a run."""
    if not context.invoked_subcommand:
        print_result(sapwood.skills(task), as_json, _listing)
    elif task or as_json:
        raise click.UsageError(f"Put the flags after `{context.invoked_subcommand}`.")


@skills.command()
@click.argument("source", default=".")
@making_flags
def build(as_json: bool, **flags: Any) -> None:
    """Have a model write a skill from a repository, or from a folder of docs."""
    print_result(sapwood.build_skill(progress=tell, **flags), as_json, _written)


@skills.command()
@run_flag
@making_flags
def distil(as_json: bool, **flags: Any) -> None:
    """Turn a run's insights into a skill that later runs recall. With no --model, by rule."""
    print_result(sapwood.distil_skill(progress=tell, **flags), as_json, _written)


def _listing(result: Json) -> str:
    rows = [_row(skill) for skill in result["skills"]]
    return "\n".join([*rows, *result["problems"]])


def _row(skill: Json) -> str:
    mark = ""
    if skill["fits"]:
        mark = "fits"
    elif skill["shadowed"]:
        mark = "shadowed"
    description = one_line(skill["description"], MAX_DESCRIPTION_CHARACTERS)
    return f"{skill['name']:30} {skill['scope']:8} {mark:9}{description}"


def _written(skill: Json) -> str:
    return f"Wrote {skill['path']}, from {skill['source']}.\nRead it: later runs that it fits will be given it."
