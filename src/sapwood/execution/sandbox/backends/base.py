"""What every back end does the same way."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from sapwood.execution.sandbox import borrow, host
from sapwood.execution.sandbox.paths import outermost
from sapwood.execution.sandbox.permissions import DEFAULT_MEMORY, OUTPUT_LIMIT, Outcome, Permissions
from sapwood.execution.sandbox.supervisor.order import Order
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import VisiblePaths, find_visible_paths

logger = logging.getLogger(__name__)

SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


class Sandbox:
    """A way of confining commands.

    A back end sets `name`, and implements `_show_borrowed` and `_confine`. One that shows the workspace away from
    its own path also overrides `inside`.
    """

    name: str

    def __init__(self) -> None:
        self._visible_paths_cache: dict[object, VisiblePaths] = {}
        # By the path of each copy of a borrowed file: the stamps of its source and of itself when it was made.
        self._stamps_of_copies: dict[str, object] = {}

    async def run(self, command: str, permissions: Permissions, *, timeout: float, stdin: str = "") -> Outcome:
        """Runs a shell command line. However this ends, no process of the command is left."""
        visible = self._visible_paths(permissions)
        order = _unconfined_order(command, permissions, visible, timeout, stdin)
        self._confine(order, permissions, visible)
        outcome = await supervisor().run(order)
        logger.debug("Ran a command: backend %s, exit code %d, %.3f s", self.name, outcome.code, outcome.seconds)
        return outcome

    @asynccontextmanager
    async def paused(self, name: str) -> AsyncIterator[None]:
        """Stops every process of the running command whose permissions have this `pause_name`, and its clock."""
        reader, writer = await asyncio.open_unix_connection(supervisor().pause_socket(name))
        with closing(writer):
            await reader.read(1)  # The monitor sends a byte once the command has stopped.
            yield

    def inside(self, permissions: Permissions, path: Path) -> Path:
        """Where a command sees a path in `permissions.workspace` or `permissions.write`."""
        return path.resolve()

    def prepare(self, permissions: Permissions) -> None:
        """Makes afresh whatever stands for `permissions.borrowed`, dropping what commands wrote there."""
        if not permissions.borrowed:
            return
        visible = self._visible_paths(permissions)
        workspace = os.path.realpath(permissions.workspace)
        for place in outermost(map(os.path.normpath, permissions.borrowed)):
            self._prepare_place(workspace, place, visible)

    def _prepare_place(self, workspace: str, place: str, visible: VisiblePaths) -> None:
        source = visible.borrowed.get(place, "")
        path = os.path.join(workspace, place)
        if source in visible.copied and self._stamps_of_copies.get(path) == _stamps(source, path):
            return
        borrow.clear(workspace, place)
        in_checkout = os.path.join(visible.checkout, place)
        in_layer = os.path.join(visible.layer, place)
        if source in visible.copied and os.path.isfile(source):
            shutil.copy2(source, path)
            self._stamps_of_copies[path] = _stamps(source, path)
        elif os.path.exists(source):
            self._show_borrowed(place, path, visible)
        elif os.path.islink(in_checkout):  # It leads to a file that the workspace has a version of.
            target = os.path.relpath(os.path.realpath(in_checkout), os.path.dirname(in_checkout))
            os.symlink(target, path)
        elif visible.layer and os.path.islink(in_layer):
            os.symlink(os.readlink(in_layer), path)

    def _show_borrowed(self, place: str, path: str, visible: VisiblePaths) -> None:
        """Makes at `path`, where nothing is, what stands for a borrowed `place` that is not simply copied."""
        raise NotImplementedError

    def _confine(self, order: Order, permissions: Permissions, visible: VisiblePaths) -> None:
        """Changes the supervisor's order, so that the command starts in its workspace and has only its permissions."""
        raise NotImplementedError

    def _visible_paths(self, permissions: Permissions) -> VisiblePaths:
        env = host.environment(permissions.env)
        key = (
            permissions.checkout,
            permissions.borrowed,
            permissions.held_files,
            permissions.layer,
            permissions.read,
            permissions.deny,
            *map(env.get, host.LOCATING_VARIABLES),
        )
        if key not in self._visible_paths_cache:
            self._visible_paths_cache[key] = find_visible_paths(permissions, env, supervisor().root)
        return self._visible_paths_cache[key]


def _stamps(source: str, copy: str) -> object:
    return borrow.stamp(source), borrow.stamp(copy)


def _unconfined_order(
    command: str, permissions: Permissions, visible: VisiblePaths, timeout: float, stdin: str
) -> Order:
    private = supervisor().private_folder()
    env = {"HOME": f"{private}/home", "TMPDIR": f"{private}/tmp"}
    env |= host.environment(permissions.env)
    pause_socket = ""
    if permissions.pause_name:
        pause_socket = supervisor().pause_socket(permissions.pause_name)
    return Order(
        argv=[SHELL, "-c", command],
        env=env,
        cwd="/",
        stdin=stdin.encode(errors="replace"),
        private=private,
        folders=["home", "tmp"],
        home_links=dict(visible.home_links),
        timeout=float(timeout),
        memory_limit=int(permissions.memory or DEFAULT_MEMORY),
        output_limit=OUTPUT_LIMIT,
        pause_socket=pause_socket,
        bubblewrap_filter=b"",
        bridge_port=0,
        landlock=None,
    )
