"""One system call that the filter holds back."""

import contextlib
import fcntl
import os
import re
import struct
from collections.abc import Iterator

from .seccomp import AT_FDCWD, NUMBERS

RECEIVE, SEND, STILL_WAITING, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
CONTINUE, AT_NUMBER = 1, 1
NAMES = {number: name for name, number in NUMBERS.items()}


class Call:
    def __init__(self, listener: int) -> None:
        notice = bytearray(80)
        fcntl.ioctl(listener, RECEIVE, notice)
        self._listener = listener
        self._id, self.thread, _, number, _, _, *self.arguments = struct.unpack("QIIiIQ6Q", notice)
        self.name = NAMES[number]

    def read(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), size, address)
        # This fails if the caller has died, in which case its number may have passed to another process.
        fcntl.ioctl(self._listener, STILL_WAITING, struct.pack("Q", self._id))
        return data

    def path(self, address: int) -> str:
        return os.fsdecode(self.read(address, 4096).partition(b"\0")[0]) if address else ""

    @contextlib.contextmanager
    def pinned(self, folder: int, path: str, follow: bool = True) -> Iterator[str]:
        """A name that stays bound to the file that the caller means. It is a link to that file's real path."""
        caller = f"/proc/{self.thread}"
        start = f"{caller}/cwd" if _int(folder) == AT_FDCWD else f"{caller}/fd/{_int(folder)}"
        full = os.path.join(start, re.sub(r"^(/proc/self|/dev(?=/fd/))", caller, path)) if path else start
        descriptor = os.open(full, os.O_PATH | (0 if follow or not path else os.O_NOFOLLOW))
        try:
            yield f"/proc/self/fd/{descriptor}"
        finally:
            os.close(descriptor)

    def open(self, file: str, flags: int, mode: int = 0) -> int:
        """Opens a file for the caller, and returns its number there."""
        descriptor = os.open(file, flags, mode)
        try:
            return self.lend(descriptor, flags)
        finally:
            os.close(descriptor)

    def lend(self, descriptor: int, flags: int, at: int | None = None) -> int:
        """Gives the caller a copy of our descriptor, and returns its number there."""
        how = 0 if at is None else AT_NUMBER
        request = struct.pack("QIIII", self._id, how, descriptor, at or 0, flags & os.O_CLOEXEC)
        return int(fcntl.ioctl(self._listener, ADD_DESCRIPTOR, bytearray(request)))

    def reply(self, result: int | None, error: int = 0) -> None:
        """A result of None lets the kernel go on with the call."""
        response = struct.pack("QqiI", self._id, result or 0, -error, CONTINUE if result is None else 0)
        with contextlib.suppress(FileNotFoundError):  # The caller has died.
            fcntl.ioctl(self._listener, SEND, response)


def _int(register: int) -> int:
    """The C int in a 64-bit register."""
    return (register + 2**31) % 2**32 - 2**31
