"""What a command may touch, and what came of running it."""

import hashlib
import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

OUTPUT_LIMIT = 64 * 10**6
PHYSICAL_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
DEFAULT_MEMORY = PHYSICAL_MEMORY * 9 // 10
PAUSE_NAME_LENGTH = 12  # Short, because it goes into a Unix socket's path.


@dataclass(frozen=True)
class Permissions:
    """All that a command may touch beyond the system and its toolchains."""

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
    holdable: bool = False  # whether a timed evaluation may pause it
    held_files: tuple[tuple[str, str], ...] = ()  # a borrowed path, and the unchanging copy to show for it
    layer: Path | None = None  # a finished workspace, whose entries at borrowed paths lie over the checkout's
    remade: tuple[str, ...] = ()  # borrowed folders where the layer's takes the place of the checkout's
    mounts: Mapping[str, str] = field(default_factory=dict)  # absolute path: the workspace's folder seen there

    @property
    def pause_name(self) -> str:
        """What its running command is known by, if it can be paused. A workspace runs one command at a time."""
        if self.port:
            return str(self.port)
        if self.holdable:
            return hashlib.sha256(bytes(self.workspace)).hexdigest()[:PAUSE_NAME_LENGTH]
        return ""

    def widened(self, **more: Any) -> Self:
        """Adds to the fields that hold several things, and sets the others."""
        changes: dict[str, Any] = {}
        for name, given in more.items():
            current = getattr(self, name)
            if isinstance(current, Mapping):
                changes[name] = {**current, **given}
            elif isinstance(current, tuple):
                changes[name] = (*current, *given)
            else:
                changes[name] = given
        return replace(self, **changes)


@dataclass(frozen=True)
class Outcome:
    code: int  # 128 + N after signal N, as in a shell
    # As bytes, since text can take four times the room.
    out: bytes
    err: bytes
    seconds: float
    stopped: str | None = None  # why we ended it, in words
    cpu_seconds: float = 0.0  # of all its processes
    timed_out: bool = False
    paused_seconds: float = 0.0
    out_of_memory: bool = False  # whether we ended it for passing its memory limit

    @property
    def stdout(self) -> str:
        return self.out.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.err.decode(errors="replace")

    @property
    def killed(self) -> bool:
        """Whether something other than us ended it, as the kernel does when memory runs out."""
        return not self.stopped and self.code in (128 + signal.SIGKILL, 128 + signal.SIGTERM)
