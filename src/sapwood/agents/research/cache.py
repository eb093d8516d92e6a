"""What the user's processes share: indexes, and the time of arXiv's last request."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path


@asynccontextmanager
async def alone_with(name: str) -> AsyncIterator[Path]:
    """The path of this file of the cache, once no other process is using it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sapwood", "research")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("a") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.1)
        yield folder / name
