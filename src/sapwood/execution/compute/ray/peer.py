"""A node, as the driver holds it."""

import asyncio
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sapwood.errors import OutageError
from sapwood.execution.compute.ray.node import NodeActor, NodeRequest, NodeResult
from sapwood.execution.compute.ray.tunnel import Frame, TunnelEnd
from sapwood.execution.threads import in_thread

# Files are sent in batches of about this size.
BATCH_BYTES = 64 * 10**6


class Peer:
    """Starts a `NodeActor` on one of the nodes that `ray.nodes()` lists, and calls it."""

    def __init__(self, node: dict[str, Any], backend: str) -> None:
        self.address: str = node["NodeManagerAddress"]
        on_this_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        # The supervisor must outlive the actor, to clear up after it.
        runtime_env = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}
        actor_class = ray.remote(num_cpus=0, scheduling_strategy=on_this_node, runtime_env=runtime_env)(NodeActor)
        self._actor = actor_class.remote()
        self._set_up = self._actor.set_up.remote(version("sapwood"), backend)
        self._upload_lock = asyncio.Lock()

    async def check(self, needs: dict[str, int]) -> None:
        """Raises unless the node has our release, our sandbox and the paths in `needs`."""
        fault = await self._set_up
        if not fault and needs:
            fault = await self._actor.check.remote(needs)
        if fault:
            raise OutageError(f"The node at {self.address} can't be used. {fault}")

    async def run(self, request: NodeRequest) -> NodeResult:
        await self._upload_files(request)
        port = request.permissions.port
        tunnel = self._tunnel(port) if port else nullcontext()
        async with tunnel:
            reply = self._actor.run.remote(request)
            try:
                return cast(NodeResult, await reply)
            except asyncio.CancelledError:
                with suppress(RayError):
                    ray.cancel(reply)
                    await self._actor.wait_until_idle.remote(request.permissions.workspace)
                raise

    @asynccontextmanager
    async def paused(self, workspace: Path) -> AsyncIterator[None]:
        """Pauses the command that runs in this workspace."""
        try:
            if not await self._actor.pause.remote(workspace):
                raise ProcessLookupError
            yield
        finally:
            with suppress(RayError):
                await self._actor.resume.remote(workspace)

    async def _upload_files(self, request: NodeRequest) -> None:
        """Sends the workspace's files that are not in the node's cache."""
        paths_by_digest = {}
        for path, entry in request.listing.items():
            if stat.S_ISREG(entry.mode):
                paths_by_digest[entry.data] = request.permissions.workspace / path
        async with self._upload_lock:
            digests = await self._actor.not_cached.remote(list(paths_by_digest))
            while digests:
                await self._actor.store.remote(await in_thread(lambda: _pop_batch(digests, paths_by_digest)))

    @asynccontextmanager
    async def _tunnel(self, port: int) -> AsyncIterator[None]:
        async def receive() -> Frame:
            frame = self._actor.from_tunnel.remote(port)
            try:
                return cast(Frame, await frame)
            except asyncio.CancelledError:
                ray.cancel(frame)
                raise

        async def send(frame: Frame) -> None:
            await self._actor.into_tunnel.remote(port, frame)

        await self._actor.open_tunnel.remote(port)
        driver_end = asyncio.create_task(TunnelEnd().on_driver(port, receive, send))
        try:
            yield
        finally:
            driver_end.cancel()
            await asyncio.gather(driver_end, return_exceptions=True)


def _pop_batch(digests: list[bytes], paths_by_digest: dict[bytes, Path]) -> dict[bytes, bytes]:
    """Takes one batch's digests off the list, and returns each with its file's content."""
    batch = {}
    total_bytes = 0
    while digests and total_bytes < BATCH_BYTES:
        digest = digests.pop()
        content = paths_by_digest[digest].read_bytes()
        batch[digest] = content
        total_bytes += len(content)
    return batch
