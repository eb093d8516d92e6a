"""Forks a monitor for each command, which is far cheaper than starting an interpreter."""

import contextlib
import gc
import marshal
import os
import socket

from . import process_tree
from .monitor import Monitor
from .order import Order
from .tidy import remove


def serve(root: str) -> None:
    """Serves until the harness's end of standard input closes. The harness sends one connection for each command."""
    gc.disable()  # A collection in a monitor would copy every page that it shares with us.
    os.dup(0)  # Keeps descriptor 3 free of other uses, for a command that is given FILTER_DESCRIPTOR.
    harness = socket.socket(fileno=0)
    while True:
        _, descriptors, _, _ = socket.recv_fds(harness, 1, 1)
        if not descriptors:
            break
        _fork_monitor(descriptors[0])
        process_tree.reap()
    _wait_for_monitors()
    remove(root)


def _fork_monitor(descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as connection:
        connection.set_inheritable(False)
        if os.fork() == 0:
            try:
                _answer(connection)
            finally:
                os._exit(0)


def _wait_for_monitors() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def _answer(connection: socket.socket) -> None:
    """Reads an order and replies with its outcome, or with a string that says why it could not be run."""
    order: Order = marshal.load(connection.makefile("rb"))
    try:
        outcome = Monitor(order, connection).run()
        reply = marshal.dumps(dict(outcome))
    except Exception as error:
        reply = marshal.dumps(str(error))
    # Deleting can be slow, so the harness does not wait for it. No command can read the folder meanwhile.
    to_delete = order["private"] + ".old"
    with contextlib.suppress(FileNotFoundError):
        os.rename(order["private"], to_delete)
    with contextlib.suppress(ConnectionError):
        connection.sendall(reply)
        connection.shutdown(socket.SHUT_WR)
    remove(to_delete)
