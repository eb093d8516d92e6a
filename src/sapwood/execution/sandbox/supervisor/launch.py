"""Prepares a command's private folder, and turns a forked process into the command."""

import os
import signal
from typing import NoReturn

from . import process_tree
from .confinement import Confinement
from .order import CANNOT_START, FILTER_DESCRIPTOR, Order


def make_private_folder(order: Order) -> None:
    private = order["private"]
    for name in ("", *order["folders"]):
        os.mkdir(f"{private}/{name}", 0o700)
    for place, target in order["home_links"].items():
        link = f"{private}/home/{place}"
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(target, link)


def open_stdin(order: Order) -> int:
    """Stores the command's input in its private folder, and returns a descriptor that reads it."""
    path = f"{order['private']}/stdin"
    with open(path, "wb") as file:
        file.write(order["stdin"])
    return os.open(path, os.O_RDONLY)


def exec_command(order: Order, streams: dict[int, int], confinement: Confinement | None) -> NoReturn:
    """`streams` maps the number of each of the command's descriptors to ours."""
    try:
        for number, descriptor in streams.items():
            os.dup2(descriptor, number)
        if order["bubblewrap_filter"]:
            read_end, write_end = os.pipe()
            os.write(write_end, order["bubblewrap_filter"])
            os.dup2(read_end, FILTER_DESCRIPTOR)
        os.setsid()
        process_tree.die_with_parent()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(order["cwd"])
        if confinement:
            confinement.enter()
        os.execve(order["argv"][0], order["argv"], order["env"])
    except Exception as error:
        os.write(2, f"sapwood: cannot start the command: {error}\n".encode(errors="replace"))
    finally:
        os._exit(CANNOT_START)
