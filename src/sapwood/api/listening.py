"""Pass a run's events on to the caller."""

from collections.abc import Callable

from sapwood.api.common import Progress
from sapwood.store.record import Json
from sapwood.store.state import RunState
from sapwood.views.terminal.progress import describe

Watch = Callable[[RunState, str, Json], None]


def listener_for(progress: Progress | None, watch: Watch | None) -> Watch:
    def listen(state: RunState, kind: str, data: Json) -> None:
        if progress and (text := describe(state, kind, data)):
            progress(text)
        if watch:
            watch(state, kind, data)

    return listen
