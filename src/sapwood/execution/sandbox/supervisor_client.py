"""The harness's end of the line to the warden."""

import asyncio
import atexit
import itertools
import marshal
import os
import socket
import subprocess
import sys
import tempfile
from functools import cache
from typing import Any

from sapwood.errors import OutageError
from sapwood.execution.sandbox.permissions import Outcome

START = "import sys; sys.path.append(sys.argv[1]); from supervisor.serve import serve; serve(sys.argv[2])"


class Supervisor:
    def __init__(self) -> None:
        # Short, because a Unix socket's path must fit in about 100 bytes.
        self.root = os.path.realpath(tempfile.mkdtemp(prefix="sapwood-"))
        self._numbers = itertools.count()
        self._running: set[socket.socket] = set()
        self._start()
        atexit.register(self._stop)

    def _start(self) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-IS", "-Xutf8", "-c", START, os.path.dirname(__file__), self.root]
            self._process = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                cwd="/",
                start_new_session=True,
            )

    def _stop(self) -> None:
        for line in (self._line, *self._running):
            line.shutdown(socket.SHUT_WR)
        self._process.wait()
        self._line.close()

    def private_folder(self) -> str:
        return f"{self.root}/{next(self._numbers)}"

    def pause_socket(self, name: str) -> str:
        return f"{self.root}/pause-{name}"

    async def run(self, order: dict[str, Any]) -> Outcome:
        if self._process.poll() is not None:
            self._line.close()
            self._start()
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(self._line, [b"."], [theirs.fileno()])
            ours.setblocking(False)
            self._running.add(ours)
            try:
                await loop.sock_sendall(ours, marshal.dumps(order))
                reply = await _read_all(ours)
            except asyncio.CancelledError:
                # The keeper hangs up in turn once every process has gone.
                ours.shutdown(socket.SHUT_WR)
                await _read_all(ours)
                raise
            except ConnectionError:
                reply = bytearray()
            finally:
                self._running.remove(ours)
        result = marshal.loads(reply) if reply else "the process that watched it was killed"
        if isinstance(result, str):
            raise OutageError(f"The sandbox could not run a command: {result}")
        return Outcome(**result)


async def _read_all(line: socket.socket) -> bytearray:
    data = bytearray()
    while chunk := await asyncio.get_running_loop().sock_recv(line, 2**16):
        data += chunk
    return data


_of_process = cache(lambda pid: Supervisor())


def supervisor() -> Supervisor:
    """This process's warden, started on first use."""
    return _of_process(os.getpid())
