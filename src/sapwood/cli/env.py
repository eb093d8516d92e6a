"""`sapwood env`."""

import sys
from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, sandbox_flag
from sapwood.cli.output import show, tell
from sapwood.text import number

base_url_flag = click.option("--base-url", metavar="URL", help="An OpenAI-compatible server.")


@click.group()
def env() -> None:
    """Compile and check environments to learn from."""


@env.command("compile")
@click.argument("sources", nargs=-1, required=True)
@click.option("-o", "--output", metavar="DIR", required=True, help="Each task goes to DIR/NAME.")
@click.option("--model", metavar="NAME", help="The teacher, which writes what a source lacks.")
@base_url_flag
@click.option("--goal", metavar="TEXT", help="What to improve in a repository. [default: the teacher's choice]")
@click.option("--time-limit", type=click.IntRange(1, 3600), metavar="N", help="CPU seconds for a judge's test case.")
@sandbox_flag
@json_flag
def compile_(as_json: bool, **flags: Any) -> None:
    """Turn judge problems or repositories into tasks."""
    _verdicts(sapwood.compile_environments(progress=tell, **flags), as_json)


@env.command()
@click.argument("folders", nargs=-1, required=True)
@sandbox_flag
@json_flag
def check(as_json: bool, **flags: Any) -> None:
    """Admit each task whose reference clearly beats its baseline."""
    _verdicts(sapwood.check_environments(progress=tell, **flags), as_json)


def _verdicts(found: dict[str, Any], as_json: bool) -> None:
    def verdict(row: dict[str, Any]) -> str:
        if not row["admitted"]:
            return f"REJECTED {row['folder']}: " + str(row["reason"]).replace("\n", "\n    ")
        scores = f"baseline {number(row['baseline'])}, reference {number(row['reference'])} on {row['split']}."
        spent = [f"Its evaluations took {row['tokens']:,} tokens."] if row["tokens"] else []
        return " ".join([f"admitted {row['folder']}: {scores}", *spent, *row["notes"]])

    show(found, as_json, lambda _: "\n".join(map(verdict, found["environments"])))
    if not found["ok"]:
        sys.exit(sapwood.UsageError.exit_code)
