"""`sapwood compare`."""

import os
from typing import Any

import click

import sapwood
from sapwood.cli.flags import base_url_flag, json_flag, sandbox_flag, verbose_flag
from sapwood.cli.output import print_result, printing_if_stopped, tell
from sapwood.cli.section_flags import Decorator, SectionCommand, section_flags

# A comparison varies these keys, with flags of its own. Nobody watches its runs, so it has no --approve.
NOT_SHARED = ("policy", "alpha", "seed", "tree", "insights", "skills", "approve")
HELP_FOR_EACH_RUN = {
    "parallel": "Attempts side by side, within a run.",
    "target": "Stop a run when its trunk's dev score reaches this.",
    "patience": "Stop a run after this many attempts without a merge.",
}


def _split(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """A list is given by commas or by repeating the flag. A path that has a comma stays whole."""
    parts = []
    for value in values:
        if os.path.exists(value):
            parts.append(value.strip())
        else:
            parts.extend([part.strip() for part in value.split(",")])
    if not all(parts):
        raise click.BadParameter("the list has an empty item.")
    return parts


def _list_flag(*names: str, help: str) -> Decorator:
    return click.option(*names, multiple=True, callback=_split, metavar="LIST", help=help)


@click.command(cls=SectionCommand)
@click.argument("tasks", nargs=-1, callback=_split)
@_list_flag("--task", "--tasks", help="The same as TASKS.")
@_list_flag("--policy", "--policies", "policies", help="[default: auto,mcts,linear, if nothing else varies]")
@_list_flag("--model", "--models", "models", help="Each for both roles: provider:name, local[:NAME], or a bare name.")
@_list_flag("--agent", "--agents", "agents", help="Each for both roles: claude, codex or tune.")
@_list_flag("--alpha", "alphas", help="Add an mcts arm for each fixed exponent.")
@click.option("--no-tree", is_flag=True, help="Add arms with a flat queue of ideas.")
@click.option("--no-insights", is_flag=True, help="Add arms whose agents are told no lessons.")
@click.option("--no-skills", is_flag=True, help="Add arms whose agents are given no skills.")
@_list_flag("--seeds", help="How many seeds, from 0, or a list of them. [default: 3]")
@_list_flag("--seed", help="These seeds.")
@section_flags("budget")
@base_url_flag
@section_flags("search", "resources", without=NOT_SHARED, helps=HELP_FOR_EACH_RUN)
@sandbox_flag
@click.option("--name", metavar="NAME", default="comparison", help="Under another name, no earlier run is reused.")
@click.option("-o", "--plot", metavar="FILE", help="The plot. [default: .sapwood/compare/NAME.svg]")
@verbose_flag
@json_flag
def compare(tasks: list[str], task: list[str], seeds: list[str], seed: list[str], as_json: bool, **rest: Any) -> None:
    """Compare policies or models over tasks and seeds.

    TASKS are task files, folders or bundled examples; the default is this folder. A LIST is given by commas or by
    repeating its flag. The budget is each run's. After a stop, the same command goes on.
    """
    from sapwood.views.compare.table import table

    if seeds or seed:
        rest["seeds"] = _chosen_seeds(seeds, seed)
    with printing_if_stopped(as_json, table):
        print_result(sapwood.compare(tasks + task, progress=tell, **rest), as_json, table)


def _chosen_seeds(seeds: list[str], seed: list[str]) -> int | list[int]:
    """One number under --seeds is a count. Anything else lists the seeds."""
    try:
        numbers = [int(each) for each in seeds + seed]
    except ValueError:
        raise click.UsageError("Seeds are whole numbers: --seeds 5 for five of them, or --seed 7,8,9.") from None
    if seeds and len(numbers) == 1:
        return numbers[0]
    return numbers
