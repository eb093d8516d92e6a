"""Puts a command under Landlock and the seccomp filter, with a broker in its monitor."""

import _thread
import socket

from . import rules, seccomp
from .broker import Broker
from .order import LandlockTerms


class Confinement:
    """Made in the monitor before it forks the command."""

    def __init__(self, terms: LandlockTerms) -> None:
        self._terms = terms
        self._monitor_end, self._command_end = socket.socketpair()
        rules.drop_privileges()  # The monitor's too, since its broker acts for the command.

    def enter(self) -> None:
        """Called in the command's process. Sends the monitor the descriptor on which held calls wait."""
        rules.restrict(self._terms["abi"], self._terms["grants"])
        listener = seccomp.install(self._terms["seccomp_filter"])
        socket.send_fds(self._command_end, [b"."], [listener])

    def start_broker(self) -> None:
        """Called in the monitor. No descriptor arrives if the command failed to start."""
        self._command_end.close()
        broker = Broker(self._terms)
        _, listeners, _, _ = socket.recv_fds(self._monitor_end, 1, 1)
        for listener in listeners:
            _thread.start_new_thread(broker.serve, (listener,))
