"""Start, resume and steer a run."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop, path_of
from sapwood.errors import RunFailedError, RunInterrupted
from sapwood.store.record import Json
from sapwood.store.runs import Runs, StoredRun
from sapwood.store.state import RunState
from sapwood.views import summary as views
from sapwood.views.terminal.progress import describe

Watch = Callable[[RunState, str, Json], None]


def run(
    task: Place | None = None,
    *,
    repo: Place = ".",
    progress: Progress | None = None,
    watch: Watch | None = None,
    **settings: Any,
) -> Json:
    """Search until the budget ends. `settings` are the flags of `sapwood run`, such as `attempts=5`."""
    from sapwood.engine.lifecycle import start
    from sapwood.engine.project import find_project

    outside_any_loop()
    return _outcome(start(find_project(folder_of(repo), path_of(task), settings), listener_for(progress, watch)))


def resume(
    run: str | None = None,
    *,
    repo: Place = ".",
    progress: Progress | None = None,
    watch: Watch | None = None,
    **settings: Any,
) -> Json:
    """Go on after a stop or a crash. A budget given here is the new total, not an addition."""
    from sapwood.engine import lifecycle

    outside_any_loop()
    return _outcome(lifecycle.resume(Runs.around(folder_of(repo)), run, settings, listener_for(progress, watch)))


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


def listener_for(progress: Progress | None, watch: Watch | None) -> Watch:
    def listen(state: RunState, kind: str, data: Json) -> None:
        if progress and (text := describe(state, kind, data)):
            progress(text)
        if watch:
            watch(state, kind, data)

    return listen


def _outcome(stored: StoredRun) -> Json:
    with closing(stored.record):
        found = views.summary(stored)
    if found["state"] == "failed":
        raise RunFailedError(found)
    if found["state"] == "interrupted":
        raise RunInterrupted(found)
    return found
