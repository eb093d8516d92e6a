"""Forks a keeper for each command, which is far cheaper than starting an interpreter."""

import contextlib
import gc
import marshal
import os
import socket

from . import process_tree
from .monitor import keep
from .tidy import remove


def serve(root: str) -> None:
    """Serves until the harness's end of standard input closes."""
    gc.disable()  # A collection in a keeper would copy every page that it shares with us.
    os.dup(0)  # Keeps 3 free of other uses, for a command that is given a fourth descriptor.
    harness = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(harness, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as line:
            line.set_inheritable(False)
            if os.fork() == 0:
                try:
                    _answer(line)
                finally:
                    os._exit(0)
        process_tree.reap()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    remove(root)


def _answer(line: socket.socket) -> None:
    order = marshal.load(line.makefile("rb"))
    try:
        reply = marshal.dumps(keep(order, line))
    except Exception as error:
        reply = marshal.dumps(str(error))
    # Deleting can be slow, so the harness does not wait for it. No command can read the folder meanwhile.
    rubbish = order["private"] + ".old"
    with contextlib.suppress(FileNotFoundError):
        os.rename(order["private"], rubbish)
    with contextlib.suppress(ConnectionError):
        line.sendall(reply)
        line.shutdown(socket.SHUT_WR)
    remove(rubbish)
