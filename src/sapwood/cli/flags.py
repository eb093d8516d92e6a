"""Flags that the commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def options(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

run_flag = click.option("--run", metavar="ID", help="A run, or the start of its id. [default: the latest]")

task_flag = click.option(
    "--task", metavar="PATH", help="A task file, or a folder in another tool's format. [default: sapwood.toml]"
)

sandbox_flag = click.option("--sandbox", metavar="NAME", help="auto, bubblewrap, landlock, seatbelt or none.")

model_flags = options(
    click.option("--model", metavar="NAME", help="provider:name, local[:NAME], or a bare name with --base-url."),
    click.option("--base-url", metavar="URL", help="An OpenAI-compatible server."),
)

agent_flags = options(
    model_flags,
    click.option("--agent", metavar="NAME", help="For both roles: claude, codex or tune."),
    sandbox_flag,
)

cost_flags = options(
    click.option("--tokens", metavar="N", help="Stop at this many tokens, in and out."),
    click.option("--usd", metavar="N", help="Stop at this many dollars."),
    click.option("--time", metavar="TIME", help="Stop after this long, such as 90s, 10m or 8h."),
)

budget_flags = options(
    click.option("--attempts", metavar="N", help="Stop after this many attempts. [default: 20]"), cost_flags
)

search_flags = options(
    click.option("--policy", metavar="NAME", help="auto, htr, mcts, linear, uct, greedy or random."),
    click.option("--parallel", metavar="N", help="Attempts side by side."),
    click.option("--seed", metavar="N", help="Seeds the policy and the evaluations."),
    click.option("--rounds", metavar="N", help="An attempt's allowance of evaluations."),
    click.option("--target", metavar="SCORE", help="Stop when the trunk's dev score reaches this."),
    click.option("--patience", metavar="N", help="Stop after this many attempts without a merge."),
    click.option("--alpha", metavar="N", help="A fixed exponent for mcts."),
    click.option("--approve", metavar="WHAT", help="Wait for your approval of ideas, merges or both."),
    click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster; local starts one."),
    click.option("--cpus", metavar="N", help="CPUs for each attempt, on Ray."),
    click.option("--gpus", metavar="N", help="GPUs for each attempt."),
    click.option("--tree/--no-tree", default=None, help="Off: a flat queue of ideas."),
    click.option("--insights/--no-insights", default=None, help="Off: agents are told no lessons."),
    click.option("--skills/--no-skills", default=None, help="Off: agents are given no skills."),
)
