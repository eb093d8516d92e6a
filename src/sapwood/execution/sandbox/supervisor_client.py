"""The harness's end of the connection to the supervisor."""

import asyncio
import atexit
import itertools
import logging
import marshal
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache

from sapwood.errors import OutageError
from sapwood.execution.sandbox.permissions import Outcome
from sapwood.execution.sandbox.supervisor.order import Order, OutcomeFields

logger = logging.getLogger(__name__)

START = "import sys; sys.path.append(sys.argv[1]); from supervisor.serve import serve; serve(sys.argv[2])"
READ_BYTES = 2**16


class Supervisor:
    """Starts the supervisor's process, and again if it has died. That process deletes `root` when ours ends."""

    def __init__(self) -> None:
        # Short, because a Unix socket's path must fit in about 100 bytes.
        self.root = os.path.realpath(tempfile.mkdtemp(prefix="sapwood-"))
        self._folder_numbers = itertools.count()
        self._monitor_connections: set[socket.socket] = set()
        self._start()
        atexit.register(self._stop)

    def _start(self) -> None:
        argv = [sys.executable, "-IS", "-Xutf8", "-c", START, os.path.dirname(__file__), self.root]
        env = {}
        if "LD_LIBRARY_PATH" in os.environ:
            env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self._connection, supervisor_end = socket.socketpair()
        with supervisor_end:
            self._process = subprocess.Popen(
                argv,
                stdin=supervisor_end.fileno(),
                stdout=subprocess.DEVNULL,
                env=env,
                cwd="/",
                start_new_session=True,
            )

    def _stop(self) -> None:
        for connection in (self._connection, *self._monitor_connections):
            connection.shutdown(socket.SHUT_WR)
        # It cleans up by itself, so a Ctrl-C at exit need not wait for it.
        with suppress(KeyboardInterrupt):
            self._process.wait()
        self._connection.close()

    def private_folder(self) -> str:
        """A new path, at which a monitor can make one command's private folder."""
        return f"{self.root}/{next(self._folder_numbers)}"

    def pause_socket(self, name: str) -> str:
        return f"{self.root}/pause-{name}"

    async def run(self, order: Order) -> Outcome:
        if self._process.poll() is not None:
            logger.debug("The supervisor ended with code %s, and is started again", self._process.returncode)
            self._connection.close()
            self._start()
        connection, monitor_end = socket.socketpair()
        with connection:
            with monitor_end:
                socket.send_fds(self._connection, [b"."], [monitor_end.fileno()])
            connection.setblocking(False)
            self._monitor_connections.add(connection)
            try:
                reply = await _exchange(connection, order)
            finally:
                self._monitor_connections.remove(connection)
        return _outcome_in(reply)


async def _exchange(connection: socket.socket, order: Order) -> bytearray:
    """Sends a monitor its order, and returns its reply, which is empty if the monitor has died."""
    try:
        await asyncio.get_running_loop().sock_sendall(connection, marshal.dumps(dict(order)))
        return await _read_all(connection)
    except asyncio.CancelledError:
        # The monitor hangs up in turn once every process has gone.
        connection.shutdown(socket.SHUT_WR)
        await _read_all(connection)
        raise
    except ConnectionError:
        return bytearray()


async def _read_all(connection: socket.socket) -> bytearray:
    data = bytearray()
    while chunk := await asyncio.get_running_loop().sock_recv(connection, READ_BYTES):
        data += chunk
    return data


def _outcome_in(reply: bytearray) -> Outcome:
    result: OutcomeFields | str = marshal.loads(reply) if reply else "the process that watched it was killed"
    if isinstance(result, str):
        raise OutageError(f"The sandbox could not run a command: {result}")
    return Outcome(**result)


def supervisor() -> Supervisor:
    """This process's supervisor, started on first use."""
    return _supervisor_of(os.getpid())


@cache
def _supervisor_of(pid: int) -> Supervisor:
    """Cached by pid, so that a forked process starts its own."""
    return Supervisor()
