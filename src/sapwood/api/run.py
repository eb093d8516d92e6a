"""Start a run."""

from contextlib import closing
from typing import Unpack

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop, path_of
from sapwood.api.listening import Watch, listener_for
from sapwood.errors import RunFailedError, RunInterrupted
from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.task.overrides import Overrides
from sapwood.views import summary as views


def run(
    task: Place | None = None,
    *,
    repo: Place = ".",
    progress: Progress | None = None,
    watch: Watch | None = None,
    **settings: Unpack[Overrides],
) -> Json:
    """Search until the budget ends. `settings` are the flags of `sapwood run`, such as `attempts=5`."""
    from sapwood.engine.lifecycle import start
    from sapwood.engine.project import find_project

    outside_any_loop()
    project = find_project(folder_of(repo), path_of(task), settings)
    stored = start(project, listener_for(progress, watch))
    return outcome_of(stored)


def outcome_of(stored: StoredRun) -> Json:
    """Close a run that has ended, and return its summary. If it did not finish, an error carries the summary."""
    with closing(stored.record):
        summary = views.summary(stored)
    if summary["state"] == "failed":
        raise RunFailedError(summary)
    if summary["state"] == "interrupted":
        raise RunInterrupted(summary)
    return summary
