"""`sapwood clean`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import (
    json_flag,
)
from sapwood.cli.output import show
from sapwood.text import count, list_some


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
    show(sapwood.clean(**choices), as_json, _receipt)


def _receipt(found: Any) -> str:
    verbs = ("Would free", "Would remove", "Would keep") if found["dry_run"] else ("Freed", "Removed", "Kept")
    freed, removed, kept = verbs
    lines = [f"{freed} {_size(found['removed'])}:" if found["removed"] else "Nothing to free."]
    lines += [f"  {_size([each]):>10}  {each['kind']:<10}  {each['path']}" for each in found["removed"]]
    if found["runs"]:
        lines.append(f"{removed} {count(len(found['runs']), 'run')}: {list_some(found['runs'])}.")
        lines.append("Git frees their attempts' commits in time, with `git gc`.")
    for each in found["branches"]:
        branch = f"{each['branch']} ({each['commit'][:12]})"
        lines.append(f"{kept} {branch}: {each['kept']}." if each["kept"] else f"{removed} {branch}.")
    if live := [each["run"] for each in found["left"] if each["live"]]:
        lines.append(f"In use, so left alone: {list_some(live)}.")
    if ended := [each for each in found["left"] if not each["live"]]:
        lines.append(
            f"{kept} {count(len(ended), 'run')}, in {_size(ended)}. To remove runs, add --run ID, --older-than 30d or "
            "--keep 5; their winning branches stay unless you add --branches."
        )
        if any(each["run"].startswith("compare-") for each in ended):
            lines.append("Age and count reach the runs of `compare` and `collect` only with --compared.")
    return "\n".join(lines)


def _size(things: list[Any]) -> str:
    return f"{sum(each['bytes'] for each in things) / 1e6:,.2f} MB"
