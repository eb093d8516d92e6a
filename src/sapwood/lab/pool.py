"""Workspaces are reused, since a reset touches only what differs."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from typing import TypeVar

from sapwood.lab.workspace import Site, Workspace

T = TypeVar("T")


async def off_loop(work: Callable[[], T]) -> T:
    """Run blocking work in a thread. A cancelled caller waits for it, so no file is touched behind its back."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


class Pool:
    def __init__(self, site: Site, folder: Path) -> None:
        self.site = site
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
            workspace = Workspace(self.site, self.folder / str(next(self._numbers)), held_out=held_out)
        if not workspace.holds(commit):
            await off_loop(lambda: workspace.reset(commit))
        yield workspace
        if held_out:
            await off_loop(lambda: workspace.reset(commit))
        # After an error it stays out of the pool, as its state is unknown.
        free.append(workspace)
