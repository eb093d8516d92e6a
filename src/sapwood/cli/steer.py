"""`sapwood steer`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, run_flag
from sapwood.cli.output import Json, print_result
from sapwood.cli.section_flags import SectionCommand, section_flags


@click.command(cls=SectionCommand)
@click.argument("action")
@click.argument("words", nargs=-1)
@click.option("--under", metavar="NODE", help="The parent of an added idea. [default: the root]")
@section_flags("budget")
@run_flag
@json_flag
def steer(action: str, words: tuple[str, ...], under: str | None, as_json: bool, **settings: Any) -> None:
    """Add, veto, prioritise or retry ideas, leave guidance, pause, or change the budget.

    \b
      add TEXT            try this hypothesis next
      guide TEXT          tell every agent this from now on
      veto NODE [WHY]     close a node and all below it
      prioritise NODE     run this idea next
      approve NODE KIND   let its idea or its merge through, under --approve
      retry NODE          measure a refused or failed node again, on today's trunk
      pause, continue     start no new work, and start again
      budget --usd N      set new totals
    """
    action = action.lower().replace("prioritize", "prioritise")
    node = under
    if action in ("veto", "prioritise", "approve", "retry") and words:
        node = words[0]
        words = words[1:]
    kind = None
    if action == "approve" and words and words[0].lower() in ("idea", "merge"):
        kind = words[0].lower()
        words = words[1:]
    result = sapwood.steer(action, node=node, text=" ".join(words), kind=kind, **settings)
    print_result(result, as_json, receipt)


def receipt(result: Json) -> str:
    run = result["run"]
    if result["taken"] and result["kind"]:
        return f"Run {run} has taken your approval of the {result['kind']}."
    if result["taken"]:
        return f"Run {run} has taken it."
    if result["live"]:
        return f"It waits for run {run}, which is busy measuring."
    return f"It waits for run {run}, which is not live: resume it."
