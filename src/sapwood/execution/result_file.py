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

VARIABLE, NAME = "SAPWOOD_RESULT", "result.json"
MAX_BYTES = 64_000_000
# From inotify(7). Opens are watched only so that two closes in a row are not merged into one.
CLOSE_WRITE, OPEN, MOVED_TO, DELETE = 0x8, 0x20, 0x80, 0x200
EVENT = struct.Struct("iIII")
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
    with suppress(BlockingIOError):
        while _queue() >= 0:
            data, at = os.read(_queue(), 65536), 0
            while at < len(data):
                watch, mask, _, size = EVENT.unpack_from(data, at)
                at += EVENT.size + size
                _events.get(watch, []).append(data[at - size : at].rstrip(b"\0") == NAME.encode() and not mask & OPEN)


class ResultFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._watch: int | None = None
        if sys.platform == "linux":
            _read_events()
            self._watch = _libc.inotify_add_watch(_queue(), bytes(folder), CLOSE_WRITE | OPEN | MOVED_TO | DELETE)
            _events[self._watch] = []

    def writes(self) -> int:
        """So that a result which is overwritten at exit is noticed. Only Linux can tell."""
        if self._watch is None:
            return 0
        if self._watch < 0 and os.path.lexists(self._path):
            raise OutageError("SAPWOOD_RESULT can't be watched. Raise the limits under fs.inotify, with sysctl.")
        _read_events()
        events = _events.pop(self._watch, [])
        return len(events) if len(events) > MAX_EVENTS else sum(events)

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
    try:
        yield ResultFile(folder)
    finally:
        folder.chmod(0o755)
        for name in os.listdir(folder):
            remove(str(folder / name))
