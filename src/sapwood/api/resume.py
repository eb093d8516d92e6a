"""Go on with a run."""

from typing import Unpack

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop
from sapwood.api.listening import Watch, listener_for
from sapwood.api.run import outcome_of
from sapwood.store.documents import Json
from sapwood.store.runs import Runs
from sapwood.task.overrides import Overrides


def resume(
    run: str | None = None,
    *,
    repo: Place = ".",
    progress: Progress | None = None,
    watch: Watch | None = None,
    **settings: Unpack[Overrides],
) -> Json:
    """Go on after a stop or a crash. A budget given here is the new total, not an addition."""
    from sapwood.engine import lifecycle

    outside_any_loop()
    runs = Runs.around(folder_of(repo))
    stored = lifecycle.resume(runs, run, settings, listener_for(progress, watch))
    return outcome_of(stored)
