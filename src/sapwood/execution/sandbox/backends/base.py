"""What every back end does the same way."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from sapwood.execution.sandbox import borrow, host
from sapwood.execution.sandbox.paths import outermost
from sapwood.execution.sandbox.permissions import DEFAULT_MEMORY, OUTPUT_LIMIT, Outcome, Permissions
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import LOCATORS, VisiblePaths, find_visible_paths

SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


class Sandbox:
    name: str

    def __init__(self) -> None:
        self._views: dict[object, VisiblePaths] = {}
        self._copies: dict[str, object] = {}

    async def run(self, command: str, permissions: Permissions, *, timeout: float, stdin: str = "") -> Outcome:
        """Runs a shell command line. However this ends, no process of the command is left."""
        view = self._view(permissions)
        private = supervisor().private_folder()
        env = {"HOME": f"{private}/home", "TMPDIR": f"{private}/tmp"} | host.environment(permissions.env)
        order = {
            "argv": [SHELL, "-c", command],
            "env": env,
            "private": private,
            "folders": ["home", "tmp"],
            "home": view.home,
            "stdin": stdin.encode(errors="replace"),
            "timeout": float(timeout),
            "memory": int(permissions.memory or DEFAULT_MEMORY),
            "output": OUTPUT_LIMIT,
            "pause": permissions.pause_name and supervisor().pause_socket(permissions.pause_name),
        }
        return await supervisor().run(order | self._confine(order, permissions, view))

    @asynccontextmanager
    async def paused(self, name: str) -> AsyncIterator[None]:
        """Stops every process of the running command whose jail has this `pause_name`, and its clock."""
        reader, writer = await asyncio.open_unix_connection(supervisor().pause_socket(name))
        with closing(writer):
            await reader.read(1)
            yield

    def inside(self, permissions: Permissions, path: Path) -> Path:
        """Where a command sees a path in `jail.workspace` or `jail.write`."""
        return path.resolve()

    def prepare(self, permissions: Permissions) -> None:
        """Makes afresh whatever stands for `jail.borrowed`, dropping what commands wrote there."""
        if not permissions.borrowed:
            return
        view, workspace = self._view(permissions), os.path.realpath(permissions.workspace)
        for place in outermost(map(os.path.normpath, permissions.borrowed)):
            source, path = view.borrowed.get(place, ""), os.path.join(workspace, place)
            if source in view.copied and self._copies.get(path) == (borrow.stamp(source), borrow.stamp(path)):
                continue
            borrow.clear(workspace, place)
            original = os.path.join(view.checkout, place)
            if source in view.copied and os.path.isfile(source):
                shutil.copy2(source, path)
                self._copies[path] = borrow.stamp(source), borrow.stamp(path)
            elif os.path.exists(source):
                self._relay(place, path, view)
            elif os.path.islink(original):  # It leads to a file that the workspace has a version of.
                os.symlink(os.path.relpath(os.path.realpath(original), os.path.dirname(original)), path)
            elif view.layer and os.path.islink(made := os.path.join(view.layer, place)):
                os.symlink(os.readlink(made), path)

    def _relay(self, place: str, path: str, view: VisiblePaths) -> None:
        raise NotImplementedError

    def _confine(self, order: dict[str, Any], permissions: Permissions, view: VisiblePaths) -> dict[str, Any]:
        """The changes to the warden's order that put the command in its jail."""
        raise NotImplementedError

    def _view(self, permissions: Permissions) -> VisiblePaths:
        env = host.environment(permissions.env)
        key = (
            permissions.checkout,
            permissions.borrowed,
            permissions.held_files,
            permissions.layer,
            permissions.read,
            permissions.deny,
            *map(env.get, LOCATORS.split()),
        )
        if key not in self._views:
            self._views[key] = find_visible_paths(permissions, env, supervisor().root)
        return self._views[key]
