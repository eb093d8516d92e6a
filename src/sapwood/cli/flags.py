"""Flags that the commands share."""

from collections.abc import Callable
from typing import Any

import click

from sapwood.cli.section_flags import Decorator, section_flags

# The key in click's `Context.meta` that is set under --verbose.
VERBOSE = "sapwood.verbose"


def combined(*flags: Decorator) -> Decorator:
    """One decorator for several flags, which keep their order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _set_verbose(context: click.Context, flag: click.Parameter, verbose: bool) -> None:
    if verbose:
        from sapwood.cli.debug_log import log_to_stderr

        context.meta[VERBOSE] = True
        log_to_stderr()


json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
verbose_flag = click.option(
    "-v", "--verbose", is_flag=True, expose_value=False, callback=_set_verbose, help="Log each step to standard error."
)
run_flag = click.option("--run", metavar="ID", help="A run, or the start of its id. [default: the latest]")
task_flag = click.option(
    "--task", metavar="PATH", help="A task file, or a folder in another tool's format. [default: sapwood.toml]"
)
sandbox_flag = click.option("--sandbox", metavar="NAME", help="auto, bubblewrap, landlock, seatbelt or none.")
base_url_flag = click.option("--base-url", metavar="URL", help="An OpenAI-compatible server.")
model_flags = combined(
    click.option("--model", metavar="NAME", help="provider:name, local[:NAME], or a bare name with --base-url."),
    base_url_flag,
)
agent_flags = combined(
    model_flags,
    click.option("--agent", metavar="NAME", help="For both roles: claude, codex or tune."),
    sandbox_flag,
)
# Every setting of a run.
search_flags = combined(agent_flags, section_flags("budget", "search", "resources"))
