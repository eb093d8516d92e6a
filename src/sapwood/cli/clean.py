"""`sapwood clean`."""

from typing import Any, NamedTuple

import click

import sapwood
from sapwood.cli.flags import json_flag
from sapwood.cli.output import Json, print_result
from sapwood.store.run_kind import RunKind
from sapwood.text import count, list_some

BYTES_PER_MB = 1e6
SHORT_COMMIT = 12


class Verbs(NamedTuple):
    freed: str
    removed: str
    kept: str


DONE = Verbs("Freed", "Removed", "Kept")
DRY_RUN = Verbs("Would free", "Would remove", "Would keep")


@click.command()
@click.option("--run", multiple=True, metavar="ID", help="Remove this run. Repeatable.")
@click.option("--older-than", metavar="AGE", help="Remove the runs that last ran this long ago, such as 30d.")
@click.option("--keep", type=int, metavar="N", help="Remove all runs but the N that ran last.")
@click.option("--compared", is_flag=True, help="Age and count choose among the runs of compare and collect instead.")
@click.option("--branches", is_flag=True, help="Remove those runs' winning branches too.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@json_flag
def clean(as_json: bool, **choices: Any) -> None:
    """Free disk space. Results go only when you ask.

    With no flag, it removes only what can be rebuilt: workspaces, and what killed commands have left.
    """
    print_result(sapwood.clean(**choices), as_json, _receipt)


def _receipt(result: Json) -> str:
    verbs = DRY_RUN if result["dry_run"] else DONE
    lines = _freed_lines(result["removed"], verbs)
    if result["runs"]:
        lines.append(f"{verbs.removed} {count(len(result['runs']), 'run')}: {list_some(result['runs'])}.")
        lines.append("Git frees their attempts' commits in time, with `git gc`.")
    for branch in result["branches"]:
        lines.append(_branch_line(branch, verbs))
    lines.extend(_left_lines(result["left"], verbs))
    return "\n".join(lines)


def _freed_lines(removed: list[Json], verbs: Verbs) -> list[str]:
    if not removed:
        return ["Nothing to free."]
    lines = [f"{verbs.freed} {_size(removed)}:"]
    for item in removed:
        lines.append(f"  {_size([item]):>10}  {item['kind']:<10}  {item['path']}")
    return lines


def _branch_line(branch: Json, verbs: Verbs) -> str:
    name = f"{branch['branch']} ({branch['commit'][:SHORT_COMMIT]})"
    if branch["kept"]:
        return f"{verbs.kept} {name}: {branch['kept']}."
    return f"{verbs.removed} {name}."


def _left_lines(left: list[Json], verbs: Verbs) -> list[str]:
    live = [each["run"] for each in left if each["live"]]
    ended = [each for each in left if not each["live"]]
    lines = []
    if live:
        lines.append(f"In use, so left alone: {list_some(live)}.")
    if ended:
        lines.append(
            f"{verbs.kept} {count(len(ended), 'run')}, in {_size(ended)}. To remove runs, add --run ID, "
            "--older-than 30d or --keep 5; their winning branches stay unless you add --branches."
        )
    if any(RunKind.of(each["run"]) is RunKind.BATCH for each in ended):
        lines.append("Age and count reach the runs of `compare` and `collect` only with --compared.")
    return lines


def _size(items: list[Json]) -> str:
    total = sum(item["bytes"] for item in items)
    return f"{total / BYTES_PER_MB:,.2f} MB"
