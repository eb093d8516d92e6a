"""Start a run."""

from contextlib import closing
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop, path_of
from sapwood.api.listening import Watch, listener_for
from sapwood.errors import RunFailedError, RunInterrupted
from sapwood.store.record import Json
from sapwood.store.runs import StoredRun
from sapwood.views import summary as views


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


def _outcome(stored: StoredRun) -> Json:
    with closing(stored.record):
        found = views.summary(stored)
    if found["state"] == "failed":
        raise RunFailedError(found)
    if found["state"] == "interrupted":
        raise RunInterrupted(found)
    return found
