"""Run a bundled example."""

from typing import Any

from sapwood.api.common import Place, Progress, path_of
from sapwood.api.listening import Watch
from sapwood.api.run import run
from sapwood.store.record import Json


def demo(
    name: str = "classifier",
    *,
    folder: Place | None = None,
    progress: Progress | None = None,
    watch: Watch | None = None,
    **settings: Any,
) -> Json:
    """Set a bundled example up in a repository of its own, and run it."""
    from sapwood.commands.demo import example_repository

    with example_repository(name, path_of(folder), settings, progress or (lambda _: None)) as repo:
        return run(repo=repo, progress=progress, watch=watch, **settings)
