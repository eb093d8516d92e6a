"""`sapwood skills`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import (
    json_flag,
    options,
    run_flag,
    task_flag,
)
from sapwood.cli.output import show, tell
from sapwood.text import one_line

making_flags = options(
    click.option("--name", metavar="NAME", help="The skill's name. [default: from the folder]"),
    click.option("--model", metavar="NAME", help="Who writes it: provider:name, local[:NAME], or a bare name."),
    click.option("--base-url", metavar="URL", help="An OpenAI-compatible server."),
    click.option("--force", is_flag=True, help="Replace a skill of that name, even one that you edited."),
    json_flag,
)


@click.group(invoke_without_command=True)
@task_flag
@json_flag
@click.pass_context
def skills(context: click.Context, task: str | None, as_json: bool) -> None:
    """List the skills that agents can get, build one, or distil one from a run."""

    def row(skill: Any) -> str:
        mark = "fits" if skill["fits"] else "shadowed" if skill["shadowed"] else ""
        return f"{skill['name']:30} {skill['scope']:8} {mark:9}{one_line(skill['description'], 60)}"

    if not context.invoked_subcommand:
        show(sapwood.skills(task), as_json, lambda found: "\n".join([*map(row, found["skills"]), *found["problems"]]))
    elif task or as_json:
        raise click.UsageError(f"Put the flags after `{context.invoked_subcommand}`.")


@skills.command()
@click.argument("source", default=".")
@making_flags
def build(as_json: bool, **flags: Any) -> None:
    """Have a model write a skill from a repository, or from a folder of docs."""
    show(sapwood.build_skill(progress=tell, **flags), as_json, _written)


@skills.command()
@run_flag
@making_flags
def distil(as_json: bool, **flags: Any) -> None:
    """Turn a run's insights into a skill that later runs recall. With no --model, by rule."""
    show(sapwood.distil_skill(progress=tell, **flags), as_json, _written)


def _written(skill: Any) -> str:
    return f"Wrote {skill['path']}, from {skill['source']}.\nRead it: later runs that it fits will be given it."
