"""Workspaces are reused, since a reset touches only what differs."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.execution.workspace.workspace import Workspace


@dataclass(frozen=True)
class _Kind:
    held_out: bool
    apart: bool


class Pool:
    def __init__(self, settings: WorkspaceSettings, folder: Path) -> None:
        self.settings = settings
        self.folder = folder
        self._free: defaultdict[_Kind, list[Workspace]] = defaultdict(list)
        self._numbers = count(1)

    @asynccontextmanager
    async def workspace(self, commit: str, *, held_out: bool = False, apart: bool = False) -> AsyncIterator[Workspace]:
        """One that holds the hidden files, or is kept `apart` to be lent some, is only ever reused as such.

        A reset leaves folders' times and attributes, in which a command could hand data to the next.
        """
        free = self._free[_Kind(held_out, apart)]
        if free:
            workspace = _best_for(commit, free)
            free.remove(workspace)
        else:
            home = self.folder / str(next(self._numbers))
            workspace = Workspace(self.settings, home, held_out=held_out)
        if not workspace.holds(commit):
            await in_thread(partial(workspace.reset, commit))
        yield workspace
        if held_out:
            await in_thread(partial(workspace.reset, commit))
        # After an error it stays out of the pool, as its state is unknown.
        free.append(workspace)


def _best_for(commit: str, free: list[Workspace]) -> Workspace:
    """One that was last reset to this commit has the least to change."""
    for workspace in free:
        if workspace.commit == commit:
            return workspace
    return free[0]
