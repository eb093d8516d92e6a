"""Carries a command's connections to the one loopback port that it may reach."""

import _thread
import contextlib
import socket

# Runs first in a network namespace, and hands us a socket that listens in there, on descriptor 4.
LISTEN = """import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
socket.send_fds(socket.socket(fileno=4), [b"."], [server.fileno()])"""


def serve(line: socket.socket, port: int) -> None:
    for descriptor in socket.recv_fds(line, 1, 1)[1]:
        listener = socket.socket(fileno=descriptor)
        while True:
            with contextlib.suppress(ConnectionError):
                join(listener.accept()[0], port)


def join(inner: socket.socket, port: int) -> None:
    outer = socket.socket()
    outer.connect(("127.0.0.1", port))
    _thread.start_new_thread(_copy, (inner, outer))
    _thread.start_new_thread(_copy, (outer, inner))


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
