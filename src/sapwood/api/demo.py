"""Run a bundled example."""

from typing import Unpack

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

    with example_repository(name, path_of(folder), settings, progress or silent) as example:
        return run(repo=example.folder, progress=progress, watch=watch, **example.settings)
