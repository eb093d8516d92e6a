"""`sapwood export`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag
from sapwood.cli.output import show, tell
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

    def tally(title: str, counts: dict[str, int]) -> list[str]:
        return [title, *(f"{amount:>8,}  {why}" for why, amount in counts.items())] if counts else []

    def render(found: Any) -> str:
        splits = (
            f"{name}: {count(each['lines'], 'line')} from {count(each['environments'], 'environment')}"
            for name, each in found["splits"].items()
        )
        total = found["kept"] + sum(found["dropped"].values())
        return "\n".join(
            [
                f"Kept {found['kept']:,} of {total:,} trajectories in {found['path']} ({'; '.join(splits)}).",
                *tally("Dropped:", found["dropped"]),
                *tally("Turns with weight 1:", found["turns"]["1"]),
                *tally("Turns with weight 0:", found["turns"]["0"]),
                f"Removed {count(found['secrets'], 'secret')}.",
            ]
        )

    show(sapwood.export(progress=tell, **settings), as_json, render)
