"""Runs one command, holds it to its limits, and ends all of its processes."""

import _thread
import os
import resource
import select
import signal
import socket
import time
from typing import Any

from . import bridge, process_tree
from .confinement import Lock
from .launch import _become, _furnish
from .pausing import _hold, _listen
from .tidy import remove

WEIGH_EVERY = 0.2


def keep(order: dict[str, Any], harness: socket.socket) -> dict[str, Any]:
    """Returns the fields of an `Outcome`."""
    stdin = _furnish(order)
    process_tree.adopt_orphans()
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    (out, their_out), (err, their_err) = os.pipe(), os.pipe()
    lock = Lock(order["landlock"]) if "landlock" in order else None
    streams, watched = {0: stdin, 1: their_out, 2: their_err}, [out, err, child_ended, harness.fileno()]
    if door := order["pause"] and _listen(order["pause"]):
        watched.append(door.fileno())
    if port := order.get("bridge"):
        ours, theirs = socket.socketpair()
        streams[4] = theirs.fileno()
    started = time.monotonic()
    if (pid := os.fork()) == 0:
        _become(order, streams, lock)
    if port:
        _thread.start_new_thread(bridge.serve, (ours, port))
    os.close(their_out)
    os.close(their_err)

    output = {out: bytearray(), err: bytearray()}
    deadline, weigh_at = started + order["timeout"], started + WEIGH_EVERY
    status = stopped = None
    timed_out = False
    out_of_memory = False
    paused_seconds = 0.0
    try:
        if lock:
            lock.attend()
        while status is None and stopped is None:
            wait = max(0, min(deadline, weigh_at) - time.monotonic())
            for ready in select.select(watched, [], [], wait)[0]:
                if ready == harness.fileno():
                    stopped = "was cancelled"
                elif door and ready == door.fileno():
                    pause = _hold(door, harness)
                    deadline += pause
                    paused_seconds += pause
                elif not (data := os.read(ready, 2**16)):
                    watched.remove(ready)
                elif ready == child_ended:
                    status = process_tree.reap()[0].get(pid)
                else:
                    output[ready] += data
            now = time.monotonic()
            if sum(map(len, output.values())) > order["output"]:
                stopped = f"printed more than {order['output'] / 1e6:g} MB"
            elif status is None and now >= deadline:
                stopped = f"timed out after {order['timeout']:g} s"
                timed_out = True
            elif now >= weigh_at:
                if process_tree.uses_more_than(order["memory"]):
                    stopped = f"used more than {order['memory'] / 1e9:.3g} GB of memory"
                    out_of_memory = True
                # A large family is weighed less often, to stay under 1% of a core.
                weigh_at = now + max(WEIGH_EVERY, min(5, 100 * (time.monotonic() - now)))
    finally:
        process_tree.end_all(pid)
        if door:
            remove(order["pause"])

    for pipe, text in output.items():
        while select.select([pipe], [], [], 0)[0] and (data := os.read(pipe, 2**16)):
            text += data
    code = -signal.SIGKILL if status is None or stopped else os.waitstatus_to_exitcode(status)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "code": code if code >= 0 else 128 - code,
        "out": output[out],
        "err": output[err],
        "seconds": now - started,
        "stopped": stopped,
        "cpu_seconds": used.ru_utime + used.ru_stime,
        "timed_out": timed_out,
        "paused_seconds": paused_seconds,
        "out_of_memory": out_of_memory,
    }
