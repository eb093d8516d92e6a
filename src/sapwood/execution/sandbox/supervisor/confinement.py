"""Puts a command under Landlock and the filter, with a broker in its keeper."""

import _thread
import socket
from typing import Any

from . import rules, seccomp
from .broker import Broker


class Lock:
    """Made in the keeper before it forks the command."""

    def __init__(self, terms: dict[str, Any]) -> None:
        self._terms = terms
        self._keeper, self._command = socket.socketpair()
        rules.drop_privileges()  # The keeper's too, since its broker acts for the command.

    def enter(self) -> None:
        rules.restrict(self._terms["abi"], self._terms["grants"])
        socket.send_fds(self._command, [b"."], [seccomp.install(self._terms["filter"])])

    def attend(self) -> None:
        self._command.close()
        broker = Broker(*self._terms["broker"])
        for listener in socket.recv_fds(self._keeper, 1, 1)[1]:
            _thread.start_new_thread(broker.serve, (listener,))
