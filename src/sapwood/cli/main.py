"""The `sapwood` command."""

import atexit
import gc
import io
import json
import shutil
import sys
import warnings
from typing import Any

import click

import sapwood
from sapwood.cli import asking, cleaning, collecting, comparing, skills, starting, steering, training, viewing
from sapwood.cli.common import (
    agent_flags,
    budget_flags,
    drive,
    json_flag,
    run_flag,
    sandbox_flag,
    search_flags,
    show,
    task_flag,
    tell,
)
from sapwood.cli.mcp import command as serving
from sapwood.text import number
from sapwood.views.terminal import text as terminal


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="sapwood")
def cli() -> None:
    """Improve a repository against a metric, and get back a branch whose gain holds on held-out data."""


@cli.command()
@click.argument("name", default="classifier")
@click.option("--folder", metavar="DIR", help="Where to put it. [default: sapwood-demo-NAME]")
@agent_flags
@budget_flags
@search_flags
@json_flag
def demo(name: str, as_json: bool, **settings: Any) -> None:
    """Run a bundled example. The default needs no key or model."""
    drive(sapwood.demo, as_json, name=name, **settings)


@cli.command()
@task_flag
@agent_flags
@budget_flags
@search_flags
@json_flag
def run(as_json: bool, **settings: Any) -> None:
    """Search for gains until the budget ends."""
    drive(sapwood.run, as_json, **settings)


@cli.command()
@run_flag
@agent_flags
@budget_flags
@search_flags
@json_flag
def resume(as_json: bool, **settings: Any) -> None:
    """Go on after a stop or a crash.

    A budget given here is the run's new total.
    """
    drive(sapwood.resume, as_json, **settings)


@cli.command()
@run_flag
@json_flag
def status(run: str | None, as_json: bool) -> None:
    """Show a run's result and spend, live or ended."""
    show(sapwood.status(run), as_json, terminal.status)


@cli.command()
@run_flag
@json_flag
def tree(run: str | None, as_json: bool) -> None:
    """Show what was tried and learned."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 400
    show(sapwood.status(run), as_json, lambda found: terminal.tree(found, width))


@cli.command("show")
@click.argument("node")
@click.option("--transcript", is_flag=True, help="Add every conversation about it.")
@run_flag
@json_flag
def show_node(node: str, transcript: bool, run: str | None, as_json: bool) -> None:
    """Show one node: its plan, rounds, verdict and diff."""

    def render(found: Any) -> str:
        return "\n".join([terminal.node(found), *terminal.transcripts(found.get("transcripts", []))])

    show(sapwood.show(node, run, transcripts=transcript), as_json, render)


@cli.command()
@json_flag
def runs(as_json: bool) -> None:
    """List this repository's runs."""
    show(sapwood.runs(), as_json, terminal.runs)


@cli.command()
@click.option("--force", is_flag=True, help="Also if it did worse when measured afresh, or now fails the check.")
@run_flag
@json_flag
def apply(run: str | None, force: bool, as_json: bool) -> None:
    """Put the winning change into the working tree."""
    show(sapwood.apply(run, force=force), as_json, terminal.applied)


@cli.command("eval")
@click.argument("ref", required=False)
@click.option("--split", type=click.Choice(["dev", "test", "final"]), help="[default: dev and test]")
@click.option("--repeats", type=click.IntRange(1, 10_000), default=1, metavar="N", help="Each on its own seed.")
@click.option("--seed", metavar="N", help="Seeds the repeats.")
@task_flag
@run_flag
@sandbox_flag
@json_flag
def evaluate(as_json: bool, **settings: Any) -> None:
    """Score a commit, a node or the working tree under a task.

    The evaluator and the data are always the working tree's, so another --task tests transfer.
    """

    def render(found: Any) -> str:
        lines = [
            f"{split}: {found['metric']} {number(found[split])}"
            + (f" (mean of {', '.join(map(number, scores))})" if len(scores) > 1 else "")
            for split, scores in found["scores"].items()
        ]
        return "\n".join(lines + ["NOT SEALED: measured with no sandbox."] * (not found["sealed"]))

    show(sapwood.evaluate(**settings), as_json, render)


@cli.command()
@task_flag
@agent_flags
@json_flag
def doctor(as_json: bool, **settings: Any) -> None:
    """Check the task, the sandbox, the baseline and the model."""
    found = sapwood.doctor(progress=tell, **settings)
    show(found, as_json, lambda _: "Ready to run." if found["ok"] else "Not ready: see FAIL above.")
    if not found["ok"]:
        sys.exit(sapwood.UsageError.exit_code)


for module in (asking, cleaning, collecting, comparing, serving, skills, starting, steering, training, viewing):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    # Python's last collection would spend a third of a second on the providers' classes.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # A library's warning, as of a model's retirement, is for the user; its file and line are not.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {terminal.harmless(str(message))}\n"
    try:
        cli.main(prog_name="sapwood", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        tell("Interrupted.")
        sys.exit(130)
    except sapwood.RunFailedError as error:
        tell(f"Error: {error}")
        sys.exit(error.exit_code)
    except (sapwood.SapwoodError, OSError) as error:
        tell(f"Error: {error}")
        _fail(str(error), getattr(error, "exit_code", 1))


def _fail(message: str, code: int) -> None:
    if "--json" in sys.argv:
        click.echo(json.dumps({"error": message}))
    sys.exit(code)
