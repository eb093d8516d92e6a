"""What the user's processes share: indexes, and the time of arXiv's last request."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TextIO

POLL_SECONDS = 0.1


@asynccontextmanager
async def locked_cache_file(name: str) -> AsyncIterator[Path]:
    """The path of this file of the cache, once no other process is using it."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(cache_home, "sapwood", "research")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("a") as lock:
        while not _try_to_lock(lock):
            await asyncio.sleep(POLL_SECONDS)
        yield folder / name


def _try_to_lock(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
