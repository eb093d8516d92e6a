"""Pauses a command for as long as a caller stays connected to its pause socket."""

import contextlib
import select
import signal
import socket
import time

from . import process_tree
from .tidy import remove


def _listen(path: str) -> socket.socket:
    remove(path)
    return socket.create_server(path, family=socket.AF_UNIX)


def _hold(door: socket.socket, harness: socket.socket) -> float:
    """Keeps the command still until every caller at the door has hung up. Returns the seconds that this took."""
    began, stopped = time.monotonic(), process_tree.pause()
    callers = [_greet(door)]
    while callers and harness not in (ready := select.select([*callers, door, harness], [], [])[0]):
        for line in ready:
            if line is door:
                callers.append(_greet(door))
            else:
                callers.remove(line)
                line.close()
    process_tree.send(stopped, signal.SIGCONT)
    return time.monotonic() - began


def _greet(door: socket.socket) -> socket.socket:
    caller = door.accept()[0]
    with contextlib.suppress(ConnectionError):
        caller.send(b".")
    return caller
