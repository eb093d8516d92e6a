"""Runs one command, holds it to its limits, and ends all of its processes."""

import _thread
import os
import resource
import select
import signal
import socket
import time
from typing import cast

from . import bridge, launch, pausing, process_tree
from .confinement import Confinement
from .order import BRIDGE_DESCRIPTOR, Order, OutcomeFields
from .tidy import remove

READ_BYTES = 2**16
# A large process tree has its memory checked less often, so that checking stays under 1% of a core.
MIN_MEMORY_CHECK_INTERVAL = 0.2
MAX_MEMORY_CHECK_INTERVAL = 5
INTERVAL_PER_SECOND_OF_CHECKING = 100
SIGNAL_EXIT_BASE = 128  # as in a shell


class Monitor:
    """Lives in a process of its own, whose exit closes every descriptor that is opened here."""

    def __init__(self, order: Order, harness: socket.socket) -> None:
        self._order = order
        self._harness = harness

        launch.make_private_folder(order)
        self._stdin = launch.open_stdin(order)
        process_tree.adopt_orphans()
        self._child_ended = _pipe_of_child_signals()
        self._stdout, self._command_stdout = os.pipe()
        self._stderr, self._command_stderr = os.pipe()
        self._output = {self._stdout: bytearray(), self._stderr: bytearray()}
        self._watched = [self._stdout, self._stderr, self._child_ended, harness.fileno()]

        self._confinement: Confinement | None = None
        if order["landlock"]:
            self._confinement = Confinement(order["landlock"])
        self._pause_listener: socket.socket | None = None
        if order["pause_socket"]:
            self._pause_listener = pausing.listen(order["pause_socket"])
            self._watched.append(self._pause_listener.fileno())
        if order["bridge_port"]:
            self._bridge_end, self._command_bridge_end = socket.socketpair()

        self._status: int | None = None  # the main process's wait status, once it has ended
        self._stopped: str | None = None  # why we end the command
        self._timed_out = False
        self._out_of_memory = False
        self._paused_seconds = 0.0

    def run(self) -> OutcomeFields:
        started = time.monotonic()
        self._deadline = started + self._order["timeout"]
        self._next_memory_check = started + MIN_MEMORY_CHECK_INTERVAL
        self._pid = self._start_command()
        try:
            if self._confinement:
                self._confinement.start_broker()
            ended = self._watch()
        finally:
            process_tree.end_all(self._pid)
            if self._pause_listener:
                remove(self._order["pause_socket"])
        self._read_remaining_output()
        return self._outcome(ended - started)

    def _start_command(self) -> int:
        port = self._order["bridge_port"]
        streams = {0: self._stdin, 1: self._command_stdout, 2: self._command_stderr}
        if port:
            streams[BRIDGE_DESCRIPTOR] = self._command_bridge_end.fileno()
        pid = os.fork()
        if pid == 0:
            launch.exec_command(self._order, streams, self._confinement)
        if port:
            _thread.start_new_thread(bridge.serve, (self._bridge_end, port))
        os.close(self._command_stdout)
        os.close(self._command_stderr)
        return pid

    def _watch(self) -> float:
        """Waits until the main process has ended or must be stopped, and returns the time at which that was seen."""
        while True:
            wake_at = min(self._deadline, self._next_memory_check)
            ready, _, _ = select.select(self._watched, [], [], max(0, wake_at - time.monotonic()))
            for descriptor in ready:
                self._handle(descriptor)
            now = time.monotonic()
            self._check_limits(now)
            if self._status is not None or self._stopped is not None:
                return now

    def _handle(self, descriptor: int) -> None:
        if descriptor == self._harness.fileno():
            self._stopped = "was cancelled"
            return
        if self._pause_listener and descriptor == self._pause_listener.fileno():
            seconds = pausing.pause_for_callers(self._pause_listener, self._harness)
            self._deadline += seconds
            self._paused_seconds += seconds
            return
        data = os.read(descriptor, READ_BYTES)
        if not data:
            self._watched.remove(descriptor)
        elif descriptor == self._child_ended:
            statuses, _ = process_tree.reap()
            self._status = statuses.get(self._pid)
        else:
            self._output[descriptor] += data

    def _check_limits(self, now: float) -> None:
        output_limit = self._order["output_limit"]
        if sum(map(len, self._output.values())) > output_limit:
            self._stopped = f"printed more than {output_limit / 1e6:g} MB"
        elif self._status is None and now >= self._deadline:
            self._stopped = f"timed out after {self._order['timeout']:g} s"
            self._timed_out = True
        elif now >= self._next_memory_check:
            self._check_memory(now)

    def _check_memory(self, now: float) -> None:
        limit = self._order["memory_limit"]
        if process_tree.uses_more_than(limit):
            self._stopped = f"used more than {limit / 1e9:.3g} GB of memory"
            self._out_of_memory = True
        seconds_of_checking = time.monotonic() - now
        interval = min(MAX_MEMORY_CHECK_INTERVAL, INTERVAL_PER_SECOND_OF_CHECKING * seconds_of_checking)
        self._next_memory_check = now + max(MIN_MEMORY_CHECK_INTERVAL, interval)

    def _read_remaining_output(self) -> None:
        for pipe, output in self._output.items():
            while _is_readable(pipe):
                data = os.read(pipe, READ_BYTES)
                if not data:
                    break
                output += data

    def _exit_code(self) -> int:
        if self._status is None or self._stopped:
            return SIGNAL_EXIT_BASE + signal.SIGKILL
        code = os.waitstatus_to_exitcode(self._status)
        if code < 0:  # A signal ended it.
            return SIGNAL_EXIT_BASE - code
        return code

    def _outcome(self, seconds: float) -> OutcomeFields:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return OutcomeFields(
            code=self._exit_code(),
            # `marshal` sends a bytearray as bytes, which saves a copy here.
            out=cast(bytes, self._output[self._stdout]),
            err=cast(bytes, self._output[self._stderr]),
            seconds=seconds,
            stopped=self._stopped,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            timed_out=self._timed_out,
            paused_seconds=self._paused_seconds,
            out_of_memory=self._out_of_memory,
        )


def _pipe_of_child_signals() -> int:
    """A descriptor that becomes readable at each SIGCHLD."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return read_end


def _is_readable(descriptor: int) -> bool:
    ready, _, _ = select.select([descriptor], [], [], 0)
    return bool(ready)
