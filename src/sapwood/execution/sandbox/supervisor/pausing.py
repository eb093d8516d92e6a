"""Pauses a command for as long as a caller stays connected to its pause socket."""

import contextlib
import select
import signal
import socket
import time

from . import process_tree
from .tidy import remove


def listen(path: str) -> socket.socket:
    remove(path)
    return socket.create_server(path, family=socket.AF_UNIX)


def pause_for_callers(listener: socket.socket, harness: socket.socket) -> float:
    """Stops the command until every caller, or the harness, has hung up. Returns the seconds that this took."""
    began = time.monotonic()
    stopped = process_tree.pause()
    callers = [_accept(listener)]
    while callers:
        ready, _, _ = select.select([*callers, listener, harness], [], [])
        if harness in ready:
            break
        for connection in ready:
            if connection is listener:
                callers.append(_accept(listener))
            else:
                callers.remove(connection)
                connection.close()
    process_tree.send(stopped, signal.SIGCONT)
    return time.monotonic() - began


def _accept(listener: socket.socket) -> socket.socket:
    """Takes the next caller, and tells it that the command has stopped."""
    caller, _ = listener.accept()
    with contextlib.suppress(ConnectionError):
        caller.send(b".")
    return caller
