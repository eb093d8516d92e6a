"""`sapwood eval`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag, sandbox_flag, task_flag, verbose_flag
from sapwood.cli.output import Json, print_result
from sapwood.cli.section_flags import SectionCommand, key_flag
from sapwood.text import number


@click.command("eval", cls=SectionCommand)
@click.argument("ref", required=False)
@click.option("--split", type=click.Choice(["dev", "test", "final"]), help="[default: dev and test]")
@click.option("--repeats", type=click.IntRange(1, 10_000), default=1, metavar="N", help="Each on its own seed.")
@key_flag("search", "seed", help="Seeds the repeats.")
@task_flag
@run_flag
@sandbox_flag
@verbose_flag
@json_flag
def evaluate(as_json: bool, **settings: Any) -> None:
    """Score a commit, a node or the working tree under a task.

    The evaluator and the data are always the working tree's, so another --task tests transfer.
    """
    print_result(sapwood.evaluate(**settings), as_json, _render)


def _render(result: Json) -> str:
    lines = []
    for split, scores in result["scores"].items():
        line = f"{split}: {result['metric']} {number(result[split])}"
        if len(scores) > 1:
            line += f" (mean of {', '.join(map(number, scores))})"
        lines.append(line)
    if not result["sealed"]:
        lines.append("NOT SEALED: measured with no sandbox.")
    return "\n".join(lines)
