"""Workspaces are reused, since a reset touches only what differs."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.execution.workspace.workspace import Workspace


class Pool:
    def __init__(self, settings: WorkspaceSettings, folder: Path) -> None:
        self.settings = settings
        self.folder = folder
        self._free: defaultdict[tuple[bool, bool], list[Workspace]] = defaultdict(list)
        self._numbers = count(1)

    @asynccontextmanager
    async def workspace(self, commit: str, *, held_out: bool = False, apart: bool = False) -> AsyncIterator[Workspace]:
        """One that holds the hidden files, or is kept `apart` to be lent some, is only ever reused as such.

        A reset leaves folders' times and attributes, in which a command could hand data to the next.
        """
        free = self._free[held_out, apart]
        if free:
            workspace = max(free, key=lambda each: each.commit == commit)
            free.remove(workspace)
        else:
            workspace = Workspace(self.settings, self.folder / str(next(self._numbers)), held_out=held_out)
        if not workspace.holds(commit):
            await in_thread(lambda: workspace.reset(commit))
        yield workspace
        if held_out:
            await in_thread(lambda: workspace.reset(commit))
        # After an error it stays out of the pool, as its state is unknown.
        free.append(workspace)
