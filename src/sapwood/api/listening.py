"""How a caller follows a live run."""

from sapwood.api.common import Progress
from sapwood.store.events import Event, Notice
from sapwood.store.state import Listener, RunState
from sapwood.views.terminal.progress import describe

Watch = Listener


def listener_for(progress: Progress | None, watch: Watch | None) -> Listener:
    def listen(state: RunState, event: Event | Notice) -> None:
        if progress and (text := describe(state, event)):
            progress(text)
        if watch:
            watch(state, event)

    return listen
