"""The file at SAPWOOD_RESULT, which candidate code can reach too."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from sapwood.errors import OutageError
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.scores import ScoreError

VARIABLE = "SAPWOOD_RESULT"
NAME = "result.json"
MAX_BYTES = 64_000_000
# From inotify(7). Opens are watched only so that two closes in a row are not merged into one.
IN_CLOSE_WRITE = 0x8
IN_OPEN = 0x20
IN_MOVED_TO = 0x80
IN_DELETE = 0x200
WATCHED_EVENTS = IN_CLOSE_WRITE | IN_OPEN | IN_MOVED_TO | IN_DELETE
# The watch, the mask, a cookie, and the size of the padded name that follows.
EVENT_HEADER = struct.Struct("iIII")
READ_BYTES = 65536
# The kernel drops events when its queue is full, so a write could hide behind a flood of others.
MAX_EVENTS = 1_000

_libc = ctypes.CDLL(None)
# For each folder that is watched, whether each of its events was a write to the result.
_events: dict[int, list[bool]] = {}


@cache
def _queue() -> int:
    """One for all results, since a user may have only 128."""
    return int(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def _read_events() -> None:
    """Empty the queue into `_events`."""
    queue = _queue()
    if queue < 0:
        return
    with suppress(BlockingIOError):
        while True:
            _add_events(os.read(queue, READ_BYTES))


def _add_events(data: bytes) -> None:
    offset = 0
    while offset < len(data):
        watch, mask, _, name_size = EVENT_HEADER.unpack_from(data, offset)
        name_start = offset + EVENT_HEADER.size
        offset = name_start + name_size
        name = data[name_start:offset].rstrip(b"\0")
        is_write_to_result = name == NAME.encode() and not mask & IN_OPEN
        if watch in _events:
            _events[watch].append(is_write_to_result)


class ResultFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        # None where there is no inotify, and negative where it refused the watch.
        self._watch: int | None = None
        if sys.platform == "linux":
            _read_events()
            self._watch = _libc.inotify_add_watch(_queue(), bytes(folder), WATCHED_EVENTS)
            _events[self._watch] = []

    def writes(self) -> int:
        """How often it was written, so that a result which is overwritten at exit is noticed. Only Linux can tell."""
        if self._watch is None:
            return 0
        if self._watch < 0 and os.path.lexists(self._path):
            raise OutageError("SAPWOOD_RESULT can't be watched. Raise the limits under fs.inotify, with sysctl.")
        _read_events()
        events = _events.pop(self._watch, [])
        if len(events) > MAX_EVENTS:
            return len(events)
        return events.count(True)

    def text(self) -> str | None:
        if not os.path.lexists(self._path):
            return None
        status = self._path.lstat()
        # The harness must not read a hidden file on a candidate's behalf, nor wait on a pipe.
        if not stat.S_ISREG(status.st_mode) or not status.st_mode & stat.S_IRUSR:
            raise ScoreError("SAPWOOD_RESULT is not a plain, readable file")
        if status.st_size > MAX_BYTES:
            raise ScoreError(f"SAPWOOD_RESULT holds over {MAX_BYTES // 10**6} MB, the limit")
        return self._path.read_text(encoding="utf-8-sig", errors="replace")


@contextmanager
def fresh_result(folder: Path) -> Iterator[ResultFile]:
    """Watch the folder while one command runs, and empty it afterwards."""
    try:
        yield ResultFile(folder)
    finally:
        folder.chmod(0o755)
        for name in os.listdir(folder):
            remove(str(folder / name))
