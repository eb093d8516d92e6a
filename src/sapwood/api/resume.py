"""Go on with a run."""

from typing import Any

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop
from sapwood.api.listening import Watch, listener_for
from sapwood.api.run import _outcome
from sapwood.store.record import Json
from sapwood.store.runs import Runs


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
