"""`sapwood env`."""

import sys
from typing import Any

import click

import sapwood
from sapwood.cli.flags import base_url_flag, json_flag, sandbox_flag, verbose_flag
from sapwood.cli.output import Json, print_result, tell
from sapwood.text import number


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
@verbose_flag
@json_flag
def compile_(as_json: bool, **flags: Any) -> None:
    """Turn judge problems or repositories into tasks."""
    _print_verdicts(sapwood.compile_environments(progress=tell, **flags), as_json)


@env.command()
@click.argument("folders", nargs=-1, required=True)
@sandbox_flag
@verbose_flag
@json_flag
def check(as_json: bool, **flags: Any) -> None:
    """Admit each task whose reference clearly beats its baseline."""
    _print_verdicts(sapwood.check_environments(progress=tell, **flags), as_json)


def _print_verdicts(result: Json, as_json: bool) -> None:
    print_result(result, as_json, _render)
    if not result["ok"]:
        sys.exit(sapwood.UsageError.exit_code)


def _render(result: Json) -> str:
    return "\n".join(_verdict(environment) for environment in result["environments"])


def _verdict(environment: Json) -> str:
    if not environment["admitted"]:
        reason = str(environment["reason"]).replace("\n", "\n    ")
        return f"REJECTED {environment['folder']}: {reason}"
    scores = f"baseline {number(environment['baseline'])}, reference {number(environment['reference'])}"
    sentences = [f"admitted {environment['folder']}: {scores} on {environment['split']}."]
    if environment["tokens"]:
        sentences.append(f"Its evaluations took {environment['tokens']:,} tokens.")
    sentences.extend(environment["notes"])
    return " ".join(sentences)
