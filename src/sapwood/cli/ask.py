"""`sapwood ask`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import (
    cost_flags,
    json_flag,
    model_flags,
)
from sapwood.cli.output import show, tell
from sapwood.text import count, one_line


@click.command()
@click.argument("question")
@click.option("--source", "sources", multiple=True, help="A folder, a file, arxiv, mcp:COMMAND or mcp:URL. Repeatable.")
@model_flags
@click.option("--turns", metavar="N", help="Stop after this many replies of the model. [default: 20]")
@cost_flags
@json_flag
def ask(as_json: bool, **settings: Any) -> None:
    """Research a question, with checked quotations."""
    show(sapwood.ask(progress=tell, **settings), as_json, _render)


def _render(found: Any) -> str:
    verdict = "Accepted" if found["accepted"] else f"NOT ACCEPTED (stopped on {found['stop_reason']})"
    cost = f"{count(found['turns'], 'turn')}, {count(found['spent']['tokens'], 'token')}"
    quotes = [f'  {each["source"]}: "{one_line(each["quote"], 2000)}"' for each in found["evidence"]]
    answer = found["answer"] or "No answer was found."
    return "\n".join([answer, "", *quotes, f"{verdict}; confidence {found['confidence']:.0%}; {cost}."])
