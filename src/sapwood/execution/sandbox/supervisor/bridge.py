"""Carries a command's connections to the one loopback port that it may reach."""

import _thread
import contextlib
import socket

from .order import BRIDGE_DESCRIPTOR

READ_BYTES = 2**16
# Runs first in a network namespace, and hands us a socket that listens in there.
LISTEN = f"""import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
socket.send_fds(socket.socket(fileno={BRIDGE_DESCRIPTOR}), [b"."], [server.fileno()])"""


def serve(from_command: socket.socket, port: int) -> None:
    """Receives the socket that LISTEN sends, and joins each connection to it with `port`."""
    _, descriptors, _, _ = socket.recv_fds(from_command, 1, 1)
    for descriptor in descriptors:
        listener = socket.socket(fileno=descriptor)
        while True:
            with contextlib.suppress(ConnectionError):
                # No variable holds the connection, so that it closes as soon as `join` has done with it.
                join(listener.accept()[0], port)


def join(inner: socket.socket, port: int) -> None:
    """Copies both ways between a socket of the command and a new connection to `port`."""
    outer = socket.socket()
    outer.connect(("127.0.0.1", port))
    _thread.start_new_thread(_copy, (inner, outer))
    _thread.start_new_thread(_copy, (outer, inner))


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(READ_BYTES):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
