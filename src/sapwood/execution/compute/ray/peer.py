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
from sapwood.execution.compute.ray.node import NodeActor, NodeResult, Order
from sapwood.execution.compute.ray.tunnel import Frame, TunnelEnd
from sapwood.execution.threads import in_thread

BATCH_BYTES = 64 * 10**6


class Peer:
    def __init__(self, node: dict[str, Any], backend: str) -> None:
        self.address: str = node["NodeManagerAddress"]
        pinned = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        # The warden must outlive the actor, to clear up after it.
        spare = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}
        self._actor = ray.remote(num_cpus=0, scheduling_strategy=pinned, runtime_env=spare)(NodeActor).remote()
        self._sealed = self._actor.seal.remote(version("sapwood"), backend)
        self._sending = asyncio.Lock()

    async def check(self, needs: dict[str, int]) -> None:
        if fault := await self._sealed or (needs and await self._actor.check.remote(needs)):
            raise OutageError(f"The node at {self.address} can't be used. {fault}")

    async def run(self, order: Order) -> NodeResult:
        root = order.permissions.workspace
        paths = {entry.data: root / path for path, entry in order.listing.items() if stat.S_ISREG(entry.mode)}
        async with self._sending:
            lacking = await self._actor.lacking.remote(list(paths))
            while lacking:
                await self._actor.store.remote(await in_thread(lambda: _batch(lacking, paths)))
        async with self._tunnel(order.permissions.port) if order.permissions.port else nullcontext():
            reply = self._actor.run.remote(order)
            try:
                return cast(NodeResult, await reply)
            except asyncio.CancelledError:
                with suppress(RayError):
                    ray.cancel(reply)
                    await self._actor.settle.remote(root)
                raise

    @asynccontextmanager
    async def paused(self, workspace: Path) -> AsyncIterator[None]:
        """Holds still the command that runs in this workspace."""
        try:
            if not await self._actor.pause.remote(workspace):
                raise ProcessLookupError
            yield
        finally:
            with suppress(RayError):
                await self._actor.go_on.remote(workspace)

    @asynccontextmanager
    async def _tunnel(self, port: int) -> AsyncIterator[None]:
        async def receive() -> Frame:
            frame = self._actor.from_tunnel.remote(port)
            try:
                return cast(Frame, await frame)
            except asyncio.CancelledError:
                ray.cancel(frame)
                raise

        await self._actor.open_tunnel.remote(port)
        carrying = asyncio.create_task(
            TunnelEnd().on_driver(port, receive, lambda frame: self._actor.into_tunnel.remote(port, frame))
        )
        try:
            yield
        finally:
            carrying.cancel()
            await asyncio.gather(carrying, return_exceptions=True)


def _batch(digests: list[bytes], paths: dict[bytes, Path]) -> dict[bytes, bytes]:
    batch, size = {}, 0
    while digests and size < BATCH_BYTES:
        digest = digests.pop()
        batch[digest] = paths[digest].read_bytes()
        size += len(batch[digest])
    return batch
