"""What a command may touch, and what came of running it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

OUTPUT_LIMIT = 64 * 10**6
DEFAULT_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 9 // 10


@dataclass(frozen=True)
class Jail:
    workspace: Path
    checkout: Path  # sealed, but for `workspace`, `borrowed` and `write`
    cwd: str = ""  # relative to the workspace
    borrowed: tuple[str, ...] = ()  # relative to the checkout; shown in the workspace, never changed
    read: tuple[Path, ...] = ()
    deny: tuple[Path, ...] = ()  # wins over `read`, `borrowed` and the toolchains
    write: tuple[Path, ...] = ()
    network: bool = False
    port: int = 0  # a TCP port of 127.0.0.1 that it reaches even without `network`
    env: Mapping[str, str] = field(default_factory=dict)
    memory: int | None = None  # bytes
    layer: Path | None = None  # a finished workspace, whose entries at borrowed paths lie over the checkout's
    remade: tuple[str, ...] = ()  # borrowed folders where the layer's takes the place of the checkout's
    mounts: Mapping[str, str] = field(default_factory=dict)  # absolute path: the workspace's folder seen there

    def widened(self, **more: Any) -> Self:
        """Adds to the fields that hold several things, and sets the others."""
        for name, given in more.items():
            if isinstance(usual := getattr(self, name), Mapping):
                more[name] = {**usual, **given}
            elif isinstance(usual, tuple):
                more[name] = (*usual, *given)
        return replace(self, **more)


@dataclass(frozen=True)
class Outcome:
    code: int  # 128 + N after signal N, as in a shell
    stdout: str
    stderr: str
    seconds: float
    stopped: str | None = None  # why we ended it, in words
