"""The `sapwood` command."""

import atexit
import gc
import io
import json
import pkgutil
import sys
import warnings

import click

import sapwood
from sapwood.cli.output import tell
from sapwood.views.terminal.text import harmless

# Each command, as `module:function` under `sapwood.cli`. All load at every start, so their imports must be light.
COMMANDS = (
    "apply:apply",
    "ask:ask",
    "clean:clean",
    "collect:collect",
    "compare:compare",
    "demo:demo",
    "doctor:doctor",
    "env:env",
    "evaluate:evaluate",
    "export:export",
    "init:init",
    "mcp.command:mcp",
    "report:report",
    "resume:resume",
    "run:run",
    "runs:runs",
    "show:show",
    "skills:skills",
    "status:status",
    "steer:steer",
    "stop:stop",
    "train:train",
    "tree:tree",
    "ui:ui",
)
INTERRUPTED_EXIT_CODE = 130


@click.group(
    commands=[pkgutil.resolve_name(f"sapwood.cli.{name}") for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="sapwood")
def cli() -> None:
    """Improve a repository against a metric, and get back a branch whose gain holds on held-out data."""


def main() -> None:
    # Python's last collection would spend a third of a second on the providers' classes.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # A library's warning, as of a model's retirement, is for the user; its file and line are not.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {harmless(str(message))}\n"
    try:
        cli.main(prog_name="sapwood", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        tell("Interrupted.")
        sys.exit(INTERRUPTED_EXIT_CODE)
    except sapwood.RunFailedError as error:
        # The run's summary has been printed, and is the one JSON document.
        tell(f"Error: {error}")
        sys.exit(error.exit_code)
    except (sapwood.SapwoodError, OSError) as error:
        tell(f"Error: {error}")
        _fail(str(error), getattr(error, "exit_code", 1))


def _fail(message: str, code: int) -> None:
    if "--json" in sys.argv:
        click.echo(json.dumps({"error": message}))
    sys.exit(code)
