"""`sapwood compare`."""

import os
from collections.abc import Callable
from typing import Any

import click

import sapwood
from sapwood.cli.flags import (
    Command,
    budget_flags,
    json_flag,
    sandbox_flag,
)
from sapwood.cli.output import show, tell


def _split(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """A list is given by commas or by repeating the flag. A path that has a comma stays whole."""
    parts = [part.strip() for value in values for part in ([value] if os.path.exists(value) else value.split(","))]
    if not all(parts):
        raise click.BadParameter("the list has an empty item.")
    return parts


def _list(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, callback=_split, metavar="LIST", help=help)


@click.command()
@click.argument("tasks", nargs=-1, callback=_split)
@_list("--task", "--tasks", help="The same as TASKS.")
@_list("--policy", "--policies", "policies", help="[default: auto,mcts,linear, if nothing else varies]")
@_list("--model", "--models", "models", help="Each for both roles: provider:name, local[:NAME], or a bare name.")
@_list("--agent", "--agents", "agents", help="Each for both roles: claude, codex or tune.")
@_list("--alpha", "alphas", help="Add an mcts arm for each fixed exponent.")
@click.option("--no-tree", is_flag=True, help="Add arms with a flat queue of ideas.")
@click.option("--no-insights", is_flag=True, help="Add arms whose agents are told no lessons.")
@click.option("--no-skills", is_flag=True, help="Add arms whose agents are given no skills.")
@_list("--seeds", help="How many seeds, from 0, or a list of them. [default: 3]")
@_list("--seed", help="These seeds.")
@budget_flags
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible server.")
@click.option("--parallel", metavar="N", help="Attempts side by side, within a run.")
@click.option("--rounds", metavar="N", help="An attempt's allowance of evaluations.")
@click.option("--target", metavar="SCORE", help="Stop a run when its trunk's dev score reaches this.")
@click.option("--patience", metavar="N", help="Stop a run after this many attempts without a merge.")
@click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster; local starts one.")
@click.option("--cpus", metavar="N", help="CPUs for each attempt, on Ray.")
@click.option("--gpus", metavar="N", help="GPUs for each attempt.")
@sandbox_flag
@click.option("--name", metavar="NAME", default="comparison", help="Under another name, no earlier run is reused.")
@click.option("-o", "--plot", metavar="FILE", help="The plot. [default: .sapwood/compare/NAME.svg]")
@json_flag
def compare(tasks: list[str], task: list[str], seeds: list[str], seed: list[str], as_json: bool, **rest: Any) -> None:
    """Compare policies or models over tasks and seeds.

    TASKS are task files, folders or bundled examples; the default is this folder. A LIST is given by commas or by
    repeating its flag. The budget is each run's. After a stop, the same command goes on.
    """
    from sapwood.views.compare.table import table

    try:
        numbers = [int(each) for each in seeds + seed]
    except ValueError:
        raise click.UsageError("Seeds are whole numbers: --seeds 5 for five of them, or --seed 7,8,9.") from None
    if numbers:
        rest["seeds"] = numbers[0] if len(numbers) == 1 and seeds else numbers
    try:
        show(sapwood.compare(tasks + task, progress=tell, **rest), as_json, table)
    except (sapwood.RunFailedError, sapwood.RunInterrupted) as stop:
        show(stop.summary, as_json, table)
        raise
