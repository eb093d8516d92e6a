"""One system call that the filter holds back, and what the broker can do with it. See seccomp_unotify(2)."""

import contextlib
import fcntl
import os
import re
import struct
from collections.abc import Iterator

from .seccomp import AT_FDCWD, NUMBERS

# Requests to the filter's listener: SECCOMP_IOCTL_NOTIF_RECV, _SEND, _ID_VALID and _ADDFD.
RECEIVE = 0xC0502100
SEND = 0xC0182101
STILL_WAITING = 0x40082102
ADD_DESCRIPTOR = 0x40182103
# Their flags: SECCOMP_USER_NOTIF_FLAG_CONTINUE and SECCOMP_ADDFD_FLAG_SETFD.
CONTINUE = 1
AT_NUMBER = 1

NOTIFICATION_BYTES = 80
PATH_MAX = 4096
NAMES = {number: name for name, number in NUMBERS.items()}
# The starts of paths that mean one thing to the caller and another to us.
OWN_PROCESS = r"^(/proc/self|/dev(?=/fd/))"


class Call:
    """The next call that waits on `listener`. Its `arguments` are six registers."""

    def __init__(self, listener: int) -> None:
        notification = bytearray(NOTIFICATION_BYTES)
        fcntl.ioctl(listener, RECEIVE, notification)
        call_id, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notification)
        self._listener = listener
        self._id: int = call_id
        self.thread: int = thread
        self.arguments: list[int] = arguments
        self.name = NAMES[number]

    def read(self, address: int, size: int) -> bytes:
        """Reads the caller's memory."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), size, address)
        # This fails if the caller has died, in which case its number may have passed to another process.
        fcntl.ioctl(self._listener, STILL_WAITING, struct.pack("Q", self._id))
        return data

    def read_path(self, address: int) -> str:
        if not address:
            return ""
        return c_string(self.read(address, PATH_MAX))

    @contextlib.contextmanager
    def pinned(self, folder: int, path: str, follow: bool = True) -> Iterator[str]:
        """A name that stays bound to the file that the caller means. It is a link to that file's real path.

        `path` is relative to the caller's descriptor `folder`. An empty one means that descriptor's own file.
        """
        flags = os.O_PATH
        if path and not follow:
            flags |= os.O_NOFOLLOW
        descriptor = os.open(self._path_from_here(c_int(folder), path), flags)
        try:
            yield f"/proc/self/fd/{descriptor}"
        finally:
            os.close(descriptor)

    def _path_from_here(self, folder: int, path: str) -> str:
        caller = f"/proc/{self.thread}"
        start = f"{caller}/cwd" if folder == AT_FDCWD else f"{caller}/fd/{folder}"
        if not path:
            return start
        return os.path.join(start, re.sub(OWN_PROCESS, caller, path))

    def open(self, file: str, flags: int, mode: int = 0) -> int:
        """Opens a file for the caller, and returns its number there."""
        descriptor = os.open(file, flags, mode)
        try:
            return self.give_descriptor(descriptor, flags)
        finally:
            os.close(descriptor)

    def give_descriptor(self, descriptor: int, flags: int, at: int | None = None) -> int:
        """Gives the caller a copy of our descriptor, in place of its `at` if given, and returns its number there."""
        request_flags = 0 if at is None else AT_NUMBER
        request = struct.pack("QIIII", self._id, request_flags, descriptor, at or 0, flags & os.O_CLOEXEC)
        return int(fcntl.ioctl(self._listener, ADD_DESCRIPTOR, bytearray(request)))

    def reply(self, result: int | None, error: int = 0) -> None:
        """A result of None lets the kernel go on with the call."""
        flags = CONTINUE if result is None else 0
        response = struct.pack("QqiI", self._id, result or 0, -error, flags)
        with contextlib.suppress(FileNotFoundError):  # The caller has died.
            fcntl.ioctl(self._listener, SEND, response)


def c_int(register: int) -> int:
    """The C int in a 64-bit register."""
    return (register + 2**31) % 2**32 - 2**31


def c_string(data: bytes) -> str:
    """The path before the first null byte."""
    path, _, _ = data.partition(b"\0")
    return os.fsdecode(path)
