"""Prepares a command's private folder, and turns a forked process into the command."""

import os
import signal
from typing import Any, NoReturn

from . import process_tree
from .confinement import Lock


def _furnish(order: dict[str, Any]) -> int:
    """Makes the private folders, and returns a descriptor of the command's input."""
    private = order["private"]
    for name in ("", *order["folders"]):
        os.mkdir(f"{private}/{name}", 0o700)
    for place, target in order["home"].items():
        os.makedirs(os.path.dirname(f"{private}/home/{place}"), exist_ok=True)
        os.symlink(target, f"{private}/home/{place}")
    with open(f"{private}/stdin", "wb") as file:
        file.write(order["stdin"])
    return os.open(f"{private}/stdin", os.O_RDONLY)


def _become(order: dict[str, Any], streams: dict[int, int], lock: Lock | None) -> NoReturn:
    try:
        for number, descriptor in streams.items():
            os.dup2(descriptor, number)
        if text := order.get("descriptor_3"):
            pipe = os.pipe()
            os.write(pipe[1], text)
            os.dup2(pipe[0], 3)
        os.setsid()
        process_tree.die_with_parent()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(order["cwd"])
        if lock:
            lock.enter()
        os.execve(order["argv"][0], order["argv"], order["env"])
    except Exception as error:
        os.write(2, f"sapwood: cannot start the command: {error}\n".encode(errors="replace"))
    finally:
        os._exit(126)
