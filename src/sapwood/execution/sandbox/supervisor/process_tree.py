"""Finds, weighs and ends the descendants of this process."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Iterable

LINUX = sys.platform == "linux"
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Keeps a process that detaches among our descendants."""
    if LINUX:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if LINUX:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def reap() -> tuple[dict[int, int], bool]:
    """The wait statuses of the children that have ended, and whether any is left."""
    ended = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended, False
    return ended, True


def descendants() -> list[int]:
    table = [] if LISTS_CHILDREN else _ps()
    found = [os.getpid()]
    for pid in found:
        found += _children(pid) if LISTS_CHILDREN else [child for child, parent, _ in table if parent == pid]
    return found[1:]


def has(pid: int) -> bool:
    """Whether a process or thread descends from us."""
    while pid > 1:
        if (pid := _number(f"/proc/{pid}/status", b"PPid:")) == os.getpid():
            return True
    return False


def has_group(group: int) -> bool:
    return any(_number(f"/proc/{pid}/status", b"NSpgid:") == group for pid in descendants())


def pause() -> set[int]:
    """Stops every descendant, also those that are born meanwhile."""
    stopped: set[int] = set()
    # Without /proc, each listing finds a new child: the `ps` that made it.
    while (new := set(descendants()) - stopped) and (LISTS_CHILDREN or not stopped):
        send(new, signal.SIGSTOP)
        stopped |= new
    return stopped


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end_all(leader: int) -> None:
    """Returns once no descendant is left."""
    doomed = [-leader]
    while True:
        send(doomed + (descendants() if reap()[1] else []), signal.SIGKILL)
        if not reap()[1]:
            return
        doomed = []
        time.sleep(0.001)


def uses_more_than(limit: int) -> bool:
    pids = descendants()
    if not LINUX:
        return sum(size for pid, _, size in _ps() if pid in pids) * 1024 > limit
    # Resident size is cheap to read but counts shared pages once per process, so an excess is confirmed.
    shares = (_number(f"/proc/{pid}/smaps_rollup", b"Pss:") or _resident(pid) for pid in pids)
    return sum(map(_resident, pids)) * 1024 > limit and sum(shares) * 1024 > limit


def _resident(pid: int) -> int:
    return _number(f"/proc/{pid}/status", b"VmRSS:")


def _number(path: str, field: bytes) -> int:
    with contextlib.suppress(OSError), open(path, "rb") as lines:
        return next((int(line.split()[1]) for line in lines if line.startswith(field)), 0)
    return 0


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found


def _ps() -> list[tuple[int, ...]]:
    with os.popen("/bin/ps -axo pid=,ppid=,rss=") as lines:
        return [tuple(map(int, line.split())) for line in lines]
