"""`sapwood export`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag
from sapwood.cli.output import Json, print_result, tell
from sapwood.text import count


@click.command()
@click.argument("sources", nargs=-1)
@click.option("-o", "--output", metavar="FILE", required=True, help="A .jsonl file, or a new folder for ATIF.")
@click.option("--run", metavar="ID", help="Only this run, or those whose id begins so.")
@click.option("--format", type=click.Choice(["jsonl", "atif"]), default="jsonl", help="[default: jsonl]")
@click.option("--role", type=click.Choice(["executor", "coordinator"]), help="[default: both]")
@click.option("--min-score", default=0.5, show_default=True, help="The share of the reference's gain to reach.")
@click.option("--validation", default=0.2, show_default=True, help="The share of environments to set aside.")
@click.option("--split", type=click.Choice(["train", "validation"]), help="[default: both, marked in meta.split]")
@click.option("--force", is_flag=True, help="Replace a file that is not an earlier export.")
@json_flag
def export(as_json: bool, **settings: Any) -> None:
    """Write the good trajectories as training data.

    SOURCES are folders, searched for runs and episodes. The default is this repository's.
    """
    print_result(sapwood.export(progress=tell, **settings), as_json, _render)


def _render(result: Json) -> str:
    splits = []
    for name, split in result["splits"].items():
        splits.append(f"{name}: {count(split['lines'], 'line')} from {count(split['environments'], 'environment')}")
    total = result["kept"] + sum(result["dropped"].values())
    lines = [
        f"Kept {result['kept']:,} of {total:,} trajectories in {result['path']} ({'; '.join(splits)}).",
        *_tally("Dropped:", result["dropped"]),
        *_tally("Turns with weight 1:", result["turns"]["1"]),
        *_tally("Turns with weight 0:", result["turns"]["0"]),
        f"Removed {count(result['secrets'], 'secret')}.",
    ]
    return "\n".join(lines)


def _tally(title: str, counts: dict[str, int]) -> list[str]:
    if not counts:
        return []
    rows = [f"{amount:>8,}  {reason}" for reason, amount in counts.items()]
    return [title, *rows]
