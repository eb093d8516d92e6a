"""The `sapwood` command."""

import atexit
import gc
import io
import json
import sys
import warnings

import click

import sapwood
from sapwood.cli.apply import apply
from sapwood.cli.ask import ask
from sapwood.cli.clean import clean
from sapwood.cli.collect import collect
from sapwood.cli.compare import compare
from sapwood.cli.demo import demo
from sapwood.cli.doctor import doctor
from sapwood.cli.env import env
from sapwood.cli.evaluate import evaluate
from sapwood.cli.export import export
from sapwood.cli.init import init
from sapwood.cli.mcp.command import mcp
from sapwood.cli.output import tell
from sapwood.cli.report import report
from sapwood.cli.resume import resume
from sapwood.cli.run import run
from sapwood.cli.runs import runs
from sapwood.cli.show import show_node
from sapwood.cli.skills import skills
from sapwood.cli.status import status
from sapwood.cli.steer import steer
from sapwood.cli.stop import stop
from sapwood.cli.train import train
from sapwood.cli.tree import tree
from sapwood.cli.ui import ui
from sapwood.views.terminal import text as terminal


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="sapwood")
def cli() -> None:
    """Improve a repository against a metric, and get back a branch whose gain holds on held-out data."""


cli.add_command(apply)
cli.add_command(ask)
cli.add_command(clean)
cli.add_command(collect)
cli.add_command(compare)
cli.add_command(demo)
cli.add_command(doctor)
cli.add_command(env)
cli.add_command(evaluate)
cli.add_command(export)
cli.add_command(init)
cli.add_command(mcp)
cli.add_command(report)
cli.add_command(resume)
cli.add_command(run)
cli.add_command(runs)
cli.add_command(show_node)
cli.add_command(skills)
cli.add_command(status)
cli.add_command(steer)
cli.add_command(stop)
cli.add_command(train)
cli.add_command(tree)
cli.add_command(ui)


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
