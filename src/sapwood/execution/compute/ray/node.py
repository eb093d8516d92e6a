"""What runs on a node: one Ray actor, which gives each command a fresh copy of its workspace, in the sandbox."""

import asyncio
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections import defaultdict
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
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

# How long a file stays in the cache after its last use.
CACHE_SECONDS = 3600
# How long to wait, after a command was killed, in case the whole node is being shut down.
SHUTDOWN_GRACE_SECONDS = 5
FOLDER_NAME_LENGTH = 16


@dataclass(frozen=True)
class NodeRequest:
    """A command for a node. The paths in `permissions` are the driver's."""

    command: str
    permissions: Permissions
    timeout: float
    stdin: str
    listing: dict[str, Entry]  # the workspace, with a digest for each file's content
    keep_new_files: bool


@dataclass(frozen=True)
class NodeResult:
    outcome: Outcome
    changes: dict[str, Entry] = field(default_factory=dict)  # to the workspace
    result: dict[str, Entry] = field(default_factory=dict)  # the result file, if the command wrote one
    result_writes: int = 0


class NodeActor:
    """A `Peer` on the driver calls the public methods, by name."""

    def __init__(self) -> None:
        # No command can read the supervisor's folder, and the supervisor deletes it however this process ends.
        self._root = Path(supervisor().root)
        # By the digest of each file in the cache.
        self._last_used: dict[bytes, float] = {}
        # By the driver's port.
        self._tunnels: dict[int, TunnelEnd] = {}
        # By the driver's workspace.
        self._workspace_locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._pause_names: dict[Path, str] = {}
        self._pauses: defaultdict[Path, AsyncExitStack] = defaultdict(AsyncExitStack)
        (self._root / "cache").mkdir()

    async def set_up(self, release: str, backend: str) -> str | None:
        """Takes the driver's sandbox. Returns why this node can't be used, if it can't."""
        if release != version("sapwood"):
            return f"It has Sapwood {version('sapwood')}. Install {release} there."
        try:
            self._sandbox = await choose_sandbox(backend, self._root.parent)
        except UsageError as error:
            return f"Every node needs the driver's sandbox, which sandbox.backend chooses. {error}"
        return None

    async def check(self, needs: dict[str, int]) -> str | None:
        """Says which of the paths in `needs` do not measure here what they do on the driver, if any."""
        missing = [path for path, size in needs.items() if files.measure(path) != size]
        if not missing:
            return None
        advice = "Ignored data and sandbox.read are not sent. Mount, copy or link them to the same path on every node."
        return f"It lacks {list_some(missing)}. {advice}"

    async def not_cached(self, digests: list[bytes]) -> list[bytes]:
        """Those that the driver must send. The others count as used, and what has long been unused is dropped."""
        now = time.monotonic()
        for digest in digests:
            if digest in self._last_used:
                self._last_used[digest] = now
        expired = [digest for digest, used in self._last_used.items() if used < now - CACHE_SECONDS]
        for digest in expired:
            del self._last_used[digest]
            self._cache_path(digest).unlink()
        return [digest for digest in digests if digest not in self._last_used]

    async def store(self, contents: dict[bytes, bytes]) -> None:
        for digest, content in contents.items():
            await asyncio.to_thread(self._cache_path(digest).write_bytes, content)
            self._last_used[digest] = time.monotonic()

    async def run(self, request: NodeRequest) -> NodeResult:
        driver_workspace = request.permissions.workspace
        # A workspace keeps its path from one command to the next, since build tools store it.
        folder = self._root / hashlib.sha256(bytes(driver_workspace)).hexdigest()[:FOLDER_NAME_LENGTH]
        workspace = folder / "files"
        async with self._workspace_locks[driver_workspace]:
            try:
                async with self._with_local_port(request.permissions) as permissions:
                    self._pause_names[driver_workspace] = replace(permissions, workspace=workspace).pause_name
                    return await self._run(replace(request, permissions=permissions), workspace, folder / "result")
            finally:
                self._tunnels.pop(request.permissions.port, None)
                await in_thread(lambda: remove(str(folder)))

    async def pause(self, workspace: Path) -> bool:
        """False if no command runs there."""
        try:
            await self._pauses[workspace].enter_async_context(self._sandbox.paused(self._pause_names[workspace]))
        except (KeyError, OSError):
            return False
        return True

    async def resume(self, workspace: Path) -> None:
        await self._pauses[workspace].aclose()

    async def open_tunnel(self, port: int) -> None:
        self._tunnels[port] = TunnelEnd()

    async def from_tunnel(self, port: int) -> Frame:
        return await self._tunnels[port].outbox.get()

    async def into_tunnel(self, port: int, frame: Frame) -> None:
        self._tunnels[port].write(*frame)

    async def wait_until_idle(self, workspace: Path) -> None:
        """Returns once a cancelled command's processes have gone."""
        async with self._workspace_locks[workspace]:
            pass

    def _with_local_port(self, permissions: Permissions) -> AbstractAsyncContextManager[Permissions]:
        if permissions.port:
            return self._tunnels[permissions.port].on_node(permissions)
        return nullcontext(permissions)

    async def _run(self, request: NodeRequest, workspace: Path, results: Path) -> NodeResult:
        permissions = self._local_permissions(request.permissions, workspace, results)
        workspace.mkdir(parents=True)
        results.mkdir()
        before = await in_thread(lambda: self._fill_workspace(permissions, request.listing))

        def is_wanted(path: str) -> bool:
            return request.keep_new_files or path in before

        with fresh_result(results) as result_file:
            outcome = await self._sandbox.run(
                request.command, permissions, timeout=request.timeout, stdin=request.stdin
            )
            result_writes = result_file.writes()
            if outcome.code:
                _require_room_on_node(self._root)
            if outcome.killed:
                # If the node is being shut down, that must be the news, and not a failed command.
                await asyncio.sleep(SHUTDOWN_GRACE_SECONDS)
            try:
                changes = await in_thread(lambda: files.changes(workspace, before, is_wanted))
                result = await in_thread(lambda: files.changes(results, {}, lambda path: path == NAME))
            except files.TooMuchError as error:
                reason = f"left more than a node sends back: {error}"
                return NodeResult(replace(outcome, stopped=reason, out_of_memory=False))
            return NodeResult(outcome, changes, result, result_writes)

    def _local_permissions(self, permissions: Permissions, workspace: Path, results: Path) -> Permissions:
        """The driver's permissions, with this node's folders and programs, and with Ray's own files denied."""
        path = permissions.env["PATH"] + os.pathsep + os.environ.get("PATH", os.defpath)
        ray_token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", "~/.ray")).expanduser()
        ray_folder = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray")
        local = replace(permissions, workspace=workspace, write=())
        local = local.widened(deny=[ray_token, ray_folder], env={"PATH": path})
        if VARIABLE in local.env:
            result_path = self._sandbox.inside(local, results / NAME)
            local = local.widened(write=[results], env={VARIABLE: str(result_path)})
        return local

    def _fill_workspace(self, permissions: Permissions, listing: dict[str, Entry]) -> dict[str, Stamp]:
        """Makes the driver's files from the cache, and returns the stamp of each path."""
        workspace = permissions.workspace
        self._sandbox.prepare(permissions)
        entries = dict(listing)
        # Whether a large borrowed file is a link or a copy is for this node's sandbox to say.
        for place in permissions.borrowed:
            is_link_on_driver = place in entries and stat.S_ISLNK(entries[place].mode)
            if is_link_on_driver and os.path.lexists(workspace / place):
                del entries[place]
        files.put(workspace, entries, self._copy_from_cache)
        return dict(walk(workspace))

    def _copy_from_cache(self, target: Path, digest: bytes) -> None:
        shutil.copyfile(self._cache_path(digest), target)

    def _cache_path(self, digest: bytes) -> Path:
        return self._root / "cache" / digest.hex()


def _require_room_on_node(folder: Path) -> None:
    try:
        require_room(folder)
    except OutageError as error:
        raise OutageError(f"On a node of the cluster: {error}") from None
