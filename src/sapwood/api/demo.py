"""Run a bundled example."""

from typing import Any, Unpack

from sapwood.api.common import Place, Progress, path_of, silent
from sapwood.api.listening import Watch
from sapwood.api.run import run
from sapwood.store.documents import Json
from sapwood.task.overrides import Overrides


def demo(
    name: str = "classifier",
    *,
    folder: Place | None = None,
    progress: Progress | None = None,
    watch: Watch | None = None,
    **settings: Unpack[Overrides],
) -> Json:
    """Set a bundled example up in a repository of its own, and run it."""
    from sapwood.commands.demo import example_repository

    # The example fills in an agent and a budget, where the caller gave none.
    completed: dict[str, Any] = dict(settings)
    with example_repository(name, path_of(folder), completed, progress or silent) as repo:
        return run(repo=repo, progress=progress, watch=watch, **completed)
