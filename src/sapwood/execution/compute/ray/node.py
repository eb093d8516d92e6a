"""What runs on a node: one Ray actor, which gives each command a fresh copy of its workspace, in the sandbox."""

import asyncio
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from sapwood.errors import OutageError, UsageError
from sapwood.execution.compute.ray import files
from sapwood.execution.compute.ray.files import Entry
from sapwood.execution.compute.ray.tunnel import Frame, TunnelEnd
from sapwood.execution.folder import Stamp, walk
from sapwood.execution.result_file import NAME, VARIABLE, fresh_result
from sapwood.execution.sandbox import Outcome, Permissions, choose_sandbox
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.shortage import require_room
from sapwood.execution.threads import in_thread
from sapwood.text import list_some

CACHE_SECONDS, GRACE_SECONDS = 3600, 5


@dataclass(frozen=True)
class Order:
    command: str
    permissions: Permissions
    timeout: float
    stdin: str
    listing: dict[str, Entry]
    keep_new_files: bool


@dataclass(frozen=True)
class NodeResult:
    outcome: Outcome
    changes: dict[str, Entry] = field(default_factory=dict)
    result: dict[str, Entry] = field(default_factory=dict)
    result_writes: int = 0


class NodeActor:
    def __init__(self) -> None:
        # No command can read the warden's folder, and the warden deletes it however this process ends.
        self._root = Path(supervisor().root)
        self._used: dict[bytes, float] = {}
        self._busy: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        # By the driver's port.
        self._tunnels: dict[int, TunnelEnd] = {}
        # By the driver's workspace.
        self._pause_names: dict[Path, str] = {}
        self._pauses: defaultdict[Path, AsyncExitStack] = defaultdict(AsyncExitStack)
        (self._root / "cache").mkdir()

    async def seal(self, release: str, backend: str) -> str | None:
        """Why this node can't be used, if it can't."""
        if release != version("sapwood"):
            return f"It has Sapwood {version('sapwood')}. Install {release} there."
        try:
            self._sandbox = await choose_sandbox(backend, self._root.parent)
        except UsageError as error:
            return f"Every node needs the driver's sandbox, which sandbox.backend chooses. {error}"
        return None

    async def check(self, needs: dict[str, int]) -> str | None:
        missing = [path for path, size in needs.items() if files.measure(path) != size]
        advice = "Ignored data and sandbox.read are not sent. Mount, copy or link them to the same path on every node."
        return f"It lacks {list_some(missing)}. {advice}" if missing else None

    async def lacking(self, digests: list[bytes]) -> list[bytes]:
        now = time.monotonic()
        self._used |= {digest: now for digest in digests if digest in self._used}
        for digest in [digest for digest, used in self._used.items() if used < now - CACHE_SECONDS]:
            del self._used[digest]
            self._cached(digest).unlink()
        return [digest for digest in digests if digest not in self._used]

    async def store(self, contents: dict[bytes, bytes]) -> None:
        for digest, content in contents.items():
            await asyncio.to_thread(self._cached(digest).write_bytes, content)
            self._used[digest] = time.monotonic()

    async def run(self, order: Order) -> NodeResult:
        # A workspace keeps its path from one command to the next, since build tools store it.
        home = self._root / hashlib.sha256(bytes(order.permissions.workspace)).hexdigest()[:16]
        port = order.permissions.port
        async with self._busy[order.permissions.workspace]:
            try:
                async with (
                    self._tunnels[port].on_node(order.permissions)
                    if port
                    else nullcontext(order.permissions) as permissions
                ):
                    self._pause_names[permissions.workspace] = replace(permissions, workspace=home / "files").pause_name
                    return await self._run(replace(order, permissions=permissions), home / "files", home / "result")
            finally:
                self._tunnels.pop(port, None)
                await in_thread(lambda: remove(str(home)))

    async def pause(self, workspace: Path) -> bool:
        """False if no command runs there."""
        try:
            await self._pauses[workspace].enter_async_context(self._sandbox.paused(self._pause_names[workspace]))
        except (KeyError, OSError):
            return False
        return True

    async def go_on(self, workspace: Path) -> None:
        await self._pauses[workspace].aclose()

    async def open_tunnel(self, port: int) -> None:
        self._tunnels[port] = TunnelEnd()

    async def from_tunnel(self, port: int) -> Frame:
        return await self._tunnels[port].outbox.get()

    async def into_tunnel(self, port: int, frame: Frame) -> None:
        self._tunnels[port].write(*frame)

    async def settle(self, workspace: Path) -> None:
        """Returns once a cancelled command's processes have gone."""
        async with self._busy[workspace]:
            pass

    async def _run(self, order: Order, root: Path, results: Path) -> NodeResult:
        env = dict(order.permissions.env)
        env["PATH"] += os.pathsep + os.environ.get("PATH", os.defpath)
        token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", "~/.ray")).expanduser()
        deny = (*order.permissions.deny, token, Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray"))
        permissions = replace(
            order.permissions, workspace=root, write=(results,) * (VARIABLE in env), deny=deny, env=env
        )
        if VARIABLE in env:
            env[VARIABLE] = str(self._sandbox.inside(permissions, results / NAME))
        root.mkdir(parents=True)
        results.mkdir()
        before = await in_thread(lambda: self._furnish(permissions, order.listing))
        with fresh_result(results) as result:
            outcome = await self._sandbox.run(order.command, permissions, timeout=order.timeout, stdin=order.stdin)
            writes = result.writes()
            if outcome.code:
                _require_room_on_node(self._root)
            if outcome.killed:
                # If the node is being shut down, that must be the news, and not a failed command.
                await asyncio.sleep(GRACE_SECONDS)
            try:
                changes = await in_thread(
                    lambda: files.changes(root, before, lambda path: order.keep_new_files or path in before)
                )
                return NodeResult(
                    outcome, changes, await in_thread(lambda: files.changes(results, {}, NAME.__eq__)), writes
                )
            except files.TooMuchError as error:
                reason = f"left more than a node sends back: {error}"
                return NodeResult(replace(outcome, stopped=reason, out_of_memory=False))

    def _furnish(self, permissions: Permissions, listing: dict[str, Entry]) -> dict[str, Stamp]:
        root = permissions.workspace
        self._sandbox.prepare(permissions)
        # Whether a large borrowed file is a link or a copy is for this node's sandbox to say.
        ours = {path for path in permissions.borrowed if path in listing and stat.S_ISLNK(listing[path].mode)}
        entries = {
            path: entry for path, entry in listing.items() if not (path in ours and os.path.lexists(root / path))
        }
        files.put(root, entries, lambda target, digest: shutil.copyfile(self._cached(digest), target))
        return dict(walk(root))

    def _cached(self, digest: bytes) -> Path:
        return self._root / "cache" / digest.hex()


def _require_room_on_node(folder: Path) -> None:
    try:
        require_room(folder)
    except OutageError as error:
        raise OutageError(f"On a node of the cluster: {error}") from None
