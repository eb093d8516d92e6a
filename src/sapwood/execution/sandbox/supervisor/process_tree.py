"""Finds, measures and ends the descendants of this process."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Iterable

LINUX = sys.platform == "linux"
PROC_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
KILL_RETRY_SECONDS = 0.001
KIB = 1024  # the unit in which /proc and ps give sizes

libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Keeps a process that detaches among our descendants."""
    if LINUX:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if LINUX:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def reap() -> tuple[dict[int, int], bool]:
    """The wait statuses of the children that have ended, by pid, and whether any child is left."""
    statuses: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return statuses, False
        if not pid:
            return statuses, True
        statuses[pid] = status


def descendants() -> list[int]:
    # The loops also visit what they add to the list.
    found = [os.getpid()]
    if PROC_LISTS_CHILDREN:
        for pid in found:
            found += _children(pid)
    else:
        table = _process_table()
        for pid in found:
            found += [child for child, parent, _ in table if parent == pid]
    return found[1:]


def has(pid: int) -> bool:
    """Whether a process or thread descends from us."""
    while pid > 1:
        pid = _read_field(f"/proc/{pid}/status", b"PPid:")
        if pid == os.getpid():
            return True
    return False


def has_group(group: int) -> bool:
    """Whether a descendant is in this process group."""
    return any(_read_field(f"/proc/{pid}/status", b"NSpgid:") == group for pid in descendants())


def pause() -> set[int]:
    """Stops every descendant, also those that are born meanwhile, and returns their pids."""
    stopped: set[int] = set()
    while running := set(descendants()) - stopped:
        if stopped and not PROC_LISTS_CHILDREN:
            break  # Without /proc, each listing finds a new child: the `ps` that made it.
        send(running, signal.SIGSTOP)
        stopped |= running
    return stopped


def send(pids: Iterable[int], signal_number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal_number)


def end_all(leader: int) -> None:
    """Kills the leader's process group and every descendant, and returns once none is left."""
    targets = [-leader]
    while True:
        _, any_left = reap()
        if any_left:
            targets += descendants()
        send(targets, signal.SIGKILL)
        _, any_left = reap()
        if not any_left:
            return
        targets = []
        time.sleep(KILL_RETRY_SECONDS)


def uses_more_than(limit: int) -> bool:
    """Whether the descendants together hold more than `limit` bytes of memory."""
    pids = descendants()
    if not LINUX:
        resident_kib = sum(size for pid, _, size in _process_table() if pid in pids)
        return resident_kib * KIB > limit
    # Resident size is cheap to read but counts shared pages once per process, so an excess is confirmed.
    if sum(map(_resident_kib, pids)) * KIB <= limit:
        return False
    return sum(map(_proportional_kib, pids)) * KIB > limit


def _resident_kib(pid: int) -> int:
    return _read_field(f"/proc/{pid}/status", b"VmRSS:")


def _proportional_kib(pid: int) -> int:
    """Counts a shared page in equal parts to the processes that share it, where the kernel tells us."""
    return _read_field(f"/proc/{pid}/smaps_rollup", b"Pss:") or _resident_kib(pid)


def _read_field(path: str, field: bytes) -> int:
    """A number from a file in /proc, or 0 if it can't be had."""
    with contextlib.suppress(OSError), open(path, "rb") as lines:
        for line in lines:
            if line.startswith(field):
                return int(line.split()[1])
    return 0


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found


def _process_table() -> list[tuple[int, ...]]:
    """Each process's pid, its parent's, and its resident size in KiB."""
    with os.popen("/bin/ps -axo pid=,ppid=,rss=") as lines:
        return [tuple(map(int, line.split())) for line in lines]
