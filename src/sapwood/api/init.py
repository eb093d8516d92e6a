"""Set a repository up."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop, silent
from sapwood.store.documents import Json
from sapwood.task.overrides import AgentOverrides


class InitFlags(AgentOverrides, total=False):
    """The keys of the task file that `init` can be told, by their bare names."""

    goal: str | None
    metric: str | None
    direction: str | None
    edit: Sequence[str] | None
    protect: Sequence[str] | None
    hide: Sequence[str] | None
    inputs: Sequence[str] | None
    dev: str | None
    test: str | None
    final: str | None
    check: str | None
    produce: str | None
    setup: str | None
    timeout: float | str | None
    read: Sequence[str] | None
    env: Sequence[str] | None
    network: bool | None


def init(
    *,
    repo: Place = ".",
    force: bool = False,
    yes: bool = False,
    ask: Callable[[str, str | None], str] | None = None,
    progress: Progress | None = None,
    **flags: Unpack[InitFlags],
) -> Json:
    """Write sapwood.toml in `repo`. `flags` are those of `sapwood init`; `ask(question, default)` fills in the rest."""
    from sapwood.commands.init.setup import SECTIONS, Setup

    outside_any_loop()
    # The task's own keys are answers. What is left over chooses the agents and the sandbox.
    settings: dict[str, Any] = dict(flags)
    answers = {}
    for key in ("goal", "metric", "direction", *SECTIONS):
        if value := settings.pop(key, None):
            answers[key] = value
    setup = Setup(folder_of(repo), answers, settings, ask, progress or silent)
    return setup.run(force=force, yes=yes)
