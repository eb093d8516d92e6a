"""The CPUs and GPUs that a run holds on a cluster. Ray is slow to grant them again, so they pass from work to work."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sapwood.errors import OutageError
from sapwood.execution.compute.ray.peer import Peer
from sapwood.task.schema import Task

LOOK_EVERY = 5
# Only a task inside a reservation learns which GPUs it holds. By default, each would start a new process.
_gpu_ids = ray.remote(num_cpus=0, max_calls=0)(lambda: ray.get_gpu_ids())


@dataclass(frozen=True, eq=False)
class Place:
    group: Any
    peer: Peer
    gpus: str


class Reservations:
    def __init__(self, task: Task, backend: str) -> None:
        self.wanted = _request(task)
        self._backend = backend
        self._peers: dict[str, Peer] = {}
        self._groups: dict[Any, asyncio.Task[None]] = {}
        self._idle: list[Place] = []
        self._busy: list[Place] = []
        self._demand = 0
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    def peers(self) -> dict[str, Peer]:
        """The live nodes that are large enough for an attempt."""
        self._peers = {
            node["NodeID"]: self._peers.get(node["NodeID"]) or Peer(node, self._backend)
            for node in _nodes()
            if all(node["Resources"].get(name, 0) >= size for name, size in self.wanted.items())
        }
        return self._peers

    def no_room(self) -> str:
        wanted = " and ".join(f"{size:g} {name}" for name, size in self.wanted.items())
        return f"Each attempt asks for {wanted}, but no node of the cluster has that."

    @asynccontextmanager
    async def place(self) -> AsyncIterator[Place]:
        self._demand += 1
        try:
            self._ask()
            async with self._queue:
                place = await self._next()
            self._idle.remove(place)
            self._busy.append(place)
            try:
                yield place
            except RayError:
                # If the node itself lives, it gets a new actor.
                self._peers = {node: peer for node, peer in self._peers.items() if peer is not place.peer}
                self.peers()
                raise
            finally:
                self._busy.remove(place)
                self._idle.append(place)
                self._changed.set()
        finally:
            self._demand -= 1

    def close(self) -> None:
        for group in list(self._groups):
            self._give_back(group)
        self._peers, self._idle = {}, []

    async def _next(self) -> Place:
        while True:
            for lost in [place for place in self._idle if place.peer not in self._peers.values()]:
                self._idle.remove(lost)
                self._give_back(lost.group)
            self._ask()
            if self._idle:
                addresses = [place.peer.address for place in self._busy]
                return min(self._idle, key=lambda place: addresses.count(place.peer.address))
            self._changed.clear()
            try:
                async with asyncio.timeout(LOOK_EVERY):
                    await self._changed.wait()
            except TimeoutError:
                if not self.peers():
                    raise OutageError(f"{self.no_room()} Bring one back.") from None

    def _ask(self) -> None:
        while len(self._groups) < self._demand:
            group = ray.util.placement_group([self.wanted])
            self._groups[group] = asyncio.create_task(self._receive(group))

    async def _receive(self, group: Any) -> None:
        peer, gpus = None, []
        with suppress(RayError):
            await group.ready()
            if "GPU" in self.wanted:
                inside = PlacementGroupSchedulingStrategy(group)
                gpus = await _gpu_ids.options(num_gpus=self.wanted["GPU"], scheduling_strategy=inside).remote()
            node = ray.util.placement_group_table(group)["bundles_to_node_id"][0]
            peer = self._peers.get(node) or self.peers().get(node)
        if peer:
            self._idle.append(Place(group, peer, ",".join(sorted(map(str, gpus)))))
        else:
            self._give_back(group)
        self._changed.set()

    def _give_back(self, group: Any) -> None:
        self._groups.pop(group).cancel()
        ray.util.remove_placement_group(group)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _request(task: Task) -> dict[str, float]:
    """By default, one CPU or the part of one that lets every worker run, and an even share of the GPUs."""
    cpus, gpus, workers = task.resources.cpus, task.resources.gpus, task.search.parallel
    have = [node["Resources"] for node in _nodes() if node["Resources"].get("CPU")]
    if gpus is None:
        counts = [int(each.get("GPU", 0)) for each in have]
        gpus = min(max(counts, default=0), max(1, sum(counts) // workers))
    if cpus is None:
        cpus = 1 / math.ceil(workers / (sum(each["CPU"] for each in have if each.get("GPU", 0) >= gpus) or 1))
    # Ray counts in ten-thousandths.
    return {"CPU": max(math.floor(cpus * 10**4), 1) / 10**4} | ({"GPU": gpus} if gpus else {})
