"""`sapwood steer`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import (
    budget_flags,
    json_flag,
    run_flag,
)
from sapwood.cli.output import show


@click.command()
@click.argument("action")
@click.argument("words", nargs=-1)
@click.option("--under", metavar="NODE", help="The parent of an added idea. [default: the root]")
@budget_flags
@run_flag
@json_flag
def steer(action: str, words: tuple[str, ...], under: str | None, as_json: bool, **settings: Any) -> None:
    """Add, veto or prioritise ideas, leave guidance, pause, or change the budget.

    \b
      add TEXT            try this hypothesis next
      guide TEXT          tell every agent this from now on
      veto NODE [WHY]     close a node and all below it
      prioritise NODE     run this idea next
      approve NODE KIND   let its idea or its merge through, under --approve
      pause, continue     start no new work, and start again
      budget --usd N      set new totals
    """
    action = action.lower().replace("prioritize", "prioritise")
    if action in ("veto", "prioritise", "approve") and words:
        under, words = words[0], words[1:]
    if action == "approve" and words and words[0].lower() in ("idea", "merge"):
        settings["kind"] = words[0].lower()
        words = words[1:]
    show(sapwood.steer(action, node=under, text=" ".join(words), **settings), as_json, _receipt)


def _receipt(found: Any) -> str:
    if found["taken"] and found["kind"]:
        return f"Run {found['run']} has taken your approval of the {found['kind']}."
    if found["taken"]:
        return f"Run {found['run']} has taken it."
    return f"It waits for run {found['run']}, which is {'busy measuring' if found['live'] else 'not live: resume it'}."
