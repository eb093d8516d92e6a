"""`sapwood ask`."""

from typing import Any

import click

import sapwood
from sapwood.cli.flags import json_flag, model_flags, verbose_flag
from sapwood.cli.output import Json, print_result, tell
from sapwood.cli.section_flags import SectionCommand, section_flags
from sapwood.text import count, one_line

MAX_QUOTE_CHARACTERS = 2000


@click.command(cls=SectionCommand)
@click.argument("question")
@click.option("--source", "sources", multiple=True, help="A folder, a file, arxiv, mcp:COMMAND or mcp:URL. Repeatable.")
@model_flags
@click.option("--turns", metavar="N", help="Stop after this many replies of the model. [default: 20]")
@section_flags("budget", without=["attempts", "evaluations"])
@verbose_flag
@json_flag
def ask(as_json: bool, **settings: Any) -> None:
    """Research a question, with checked quotations."""
    print_result(sapwood.ask(progress=tell, **settings), as_json, _render)


def _render(result: Json) -> str:
    lines = [result["answer"] or "No answer was found.", ""]
    for evidence in result["evidence"]:
        quote = one_line(evidence["quote"], MAX_QUOTE_CHARACTERS)
        lines.append(f'  {evidence["source"]}: "{quote}"')
    verdict = "Accepted"
    if not result["accepted"]:
        verdict = f"NOT ACCEPTED (stopped on {result['stop_reason']})"
    cost = f"{count(result['turns'], 'turn')}, {count(result['spent']['tokens'], 'token')}"
    lines.append(f"{verdict}; confidence {result['confidence']:.0%}; {cost}.")
    return "\n".join(lines)
