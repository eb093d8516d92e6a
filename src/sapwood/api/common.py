"""What the API's functions share."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.store.runs import Runs, StoredRun

Place = str | os.PathLike[str]
Places = Place | Sequence[Place]
Progress = Callable[[str], None]


def silent(text: str) -> None:
    """The `Progress` of a caller who wants none."""


def outside_any_loop() -> None:
    """Refuse a call from inside an event loop, where Sapwood could not start its own."""
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise UsageError("An event loop is running, as in a notebook. Use `await asyncio.to_thread(sapwood.run)`.")


def folder_of(repo: Place) -> Path:
    if not os.path.isdir(repo):
        raise UsageError(f"There is no folder {os.fspath(repo)}.")
    return Path(repo).resolve()


def path_of(place: Place | None) -> Path | None:
    if place is None:
        return None
    return Path(place).expanduser()


def paths_of(places: Places) -> list[Path]:
    return [Path(place).expanduser() for place in _as_sequence(places)]


def unique_names(given: Places) -> list[str]:
    names = [str(each) for each in _as_sequence(given)]
    return list(dict.fromkeys(names))


def _as_sequence(given: Places) -> Sequence[Place]:
    if isinstance(given, str | os.PathLike):
        return [given]
    return given


@contextmanager
def opened(repo: Place, run: str | None) -> Iterator[StoredRun]:
    stored = Runs.around(folder_of(repo)).open(run)
    with closing(stored.record):
        yield stored
