"""Answers the system calls that the filter holds back. See seccomp_unotify(2).

A command can rewrite a path after we have read it. So a call that we grant on the strength of a path is made
here, on the file that we checked, and a call is only let through where Landlock will still judge it.
"""

import _thread
import contextlib
import errno
import os
import re
import select
import socket

from . import bridge, process_tree
from .call import Call, _int
from .rules import checked
from .seccomp import AT_FDCWD, METADATA, SIGNALS, TUNING

AT_SYMLINK_NOFOLLOW = 0x100
SHARED_MEMORY = re.compile(r"/dev/shm/(?!\.\.?$)([^/]+)")
THREAD_NAME = re.compile(r"/proc/(self|\d+)/task/\d+/comm")


class Broker:
    def __init__(self, writable: list[str], listable: set[str], shared_memory: str, network: bool, port: int) -> None:
        self._writable = tuple(folder + "/" for folder in (*writable, shared_memory))
        self._listable = listable
        self._shared_memory = shared_memory
        self._network = network
        self._port = port

    def serve(self, listener: int) -> None:
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while not waiting.poll()[0][1] & select.POLLHUP:
            try:
                call = Call(listener)
            except (FileNotFoundError, InterruptedError):
                continue
            if call.name == "connect":  # It may block until another process of the command acts.
                _thread.start_new_thread(self._answer, (call,))
            else:
                self._answer(call)

    def _answer(self, call: Call) -> None:
        try:
            call.reply(self._decide(call))
        except Exception as error:
            call.reply(0, getattr(error, "errno", None) or errno.EINVAL)

    def _decide(self, call: Call) -> int | None:
        if call.name in METADATA.split():
            return self._change_metadata(call)
        if call.name == "connect":
            return self._connect(call)
        if call.name == "socket":
            if call.arguments[1] & 0xF != socket.SOCK_STREAM:
                raise OSError(errno.EACCES, "not a TCP socket")
            with socket.socket(socket.AF_UNIX) as stand_in:
                stand_in.setblocking(not call.arguments[1] & os.O_NONBLOCK)
                return call.lend(stand_in.fileno(), call.arguments[1])
        if call.name in [*SIGNALS.split(), *TUNING.split(), "setpriority"]:
            _check_target(call)
            return None
        folder, path, flags, *_ = call.arguments if call.name.endswith("at") else [AT_FDCWD, *call.arguments]
        if "open" in call.name and flags & (os.O_DIRECTORY | os.O_ACCMODE) == os.O_DIRECTORY:
            return self._list(call, folder, path, flags)
        return self._redirect(call)

    def _check_writable(self, file: str) -> None:
        if not (os.readlink(file) + "/").startswith(self._writable):
            raise OSError(errno.EACCES, "outside the workspace")

    def _list(self, call: Call, folder: int, path: int, flags: int) -> int | None:
        """Landlock still judges whatever is opened through the descriptor that this gives."""
        with contextlib.suppress(OSError), call.pinned(folder, call.path(path), not flags & os.O_NOFOLLOW) as file:
            if os.readlink(file) in self._listable:
                return call.open(file, os.O_DIRECTORY | flags & os.O_CLOEXEC)
        return None

    def _change_metadata(self, call: Call) -> int:
        arguments = call.arguments
        if call.name in ("chmod", "chown", "lchown"):
            arguments = [AT_FDCWD, *arguments]
        elif call.name in ("fchmod", "fchown"):
            arguments = [arguments[0], 0, *arguments[1:]]
        folder, path, first, second, third = arguments[:5]
        flags = {"lchown": AT_SYMLINK_NOFOLLOW, "fchownat": third, "utimensat": second}.get(call.name, 0)
        with call.pinned(folder, call.path(path), not flags & AT_SYMLINK_NOFOLLOW) as file:
            self._check_writable(file)
            if "chmod" in call.name:
                os.chmod(file, first & 0o1777)
            elif "chown" in call.name:
                os.chown(file, _int(first), _int(second))
            else:
                times = call.read(first, 32) if first else None
                checked(process_tree.libc.utimensat(AT_FDCWD, file.encode(), times, 0))
        return 0

    def _connect(self, call: Call) -> int | None:
        number, address, size = call.arguments[:3]
        raw = call.read(address, min(size & 0xFFFFFFFF, 128))
        unix = int.from_bytes(raw[:2], "little") == socket.AF_UNIX
        if self._network and not unix:
            return None
        with open(f"/proc/{call.thread}/fdinfo/{_int(number)}", "rb") as info:
            flags = int(info.read().split()[3], 8)
        if unix and (path := os.fsdecode(raw[2:].partition(b"\0")[0])):
            with call.pinned(AT_FDCWD, path) as file:
                self._check_writable(file)
                line = socket.socket(socket.AF_UNIX)
                line.connect(file)
        elif not unix and self._port and raw[2:8] == self._port.to_bytes(2) + socket.inet_aton("127.0.0.1"):
            line, ours = socket.socketpair()
            bridge.join(ours, self._port)
        else:
            raise OSError(errno.EACCES, "an address outside the sandbox")
        with line:
            line.setblocking(not flags & os.O_NONBLOCK)
            call.lend(line.fileno(), flags, at=_int(number))
        return 0

    def _redirect(self, call: Call) -> int | None:
        """Gives the command a /dev/shm of its own, and lets CUDA believe that it has named its threads."""
        first, second, third = call.arguments[call.name.endswith("at") :][:3]
        try:
            path = call.path(first)
        except OSError:
            return None
        file = os.devnull if "open" in call.name and THREAD_NAME.fullmatch(path) else self._private(path)
        if not file:
            return None
        if call.name.startswith("unlink"):
            os.unlink(file)
        elif call.name.startswith("link"):
            os.link(file, self._private(call.path(second if call.name == "link" else third)))
        else:
            return call.open(file, _int(second), third & 0o777)
        return 0

    def _private(self, path: str) -> str:
        if not (match := SHARED_MEMORY.fullmatch(path)):
            return ""
        os.makedirs(self._shared_memory, exist_ok=True)
        return f"{self._shared_memory}/{match[1]}"


def _check_target(call: Call) -> None:
    """Refuses a call that is aimed at a process outside the command."""
    target = _int(call.arguments[0])
    if call.name == "setpriority":
        target = _int(call.arguments[1]) if target == os.PRIO_PROCESS else -1
    ours = (
        process_tree.has_group(-target)
        if target < -1 and call.name == "kill"
        else target == 0 or process_tree.has(target)
    )
    if not ours:
        raise OSError(errno.ESRCH, "no such process in this command")
