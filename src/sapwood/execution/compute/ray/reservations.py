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

# While work waits, this is how often we check that a node which could take it is still alive.
NODE_CHECK_SECONDS = 5
UNITS_PER_CPU = 10**4  # Ray counts in ten-thousandths.

# Only a task inside a reservation learns which GPUs it holds. By default, each would start a new process.
_gpu_ids = ray.remote(num_cpus=0, max_calls=0)(lambda: ray.get_gpu_ids())


@dataclass(frozen=True, eq=False)
class Reservation:
    """The hardware for one attempt, on one node."""

    group: Any  # Ray's placement group
    peer: Peer
    gpus: str  # as CUDA_VISIBLE_DEVICES lists them


class Reservations:
    def __init__(self, task: Task, backend: str) -> None:
        self.per_attempt = _resources_per_attempt(task)
        self._backend = backend
        self._peers: dict[str, Peer] = {}
        # Every placement group that we have asked for, with the asyncio task that waits for Ray to grant it.
        self._groups: dict[Any, asyncio.Task[None]] = {}
        self._idle: list[Reservation] = []
        self._busy: list[Reservation] = []
        # How many pieces of work hold a reservation or wait for one.
        self._demand = 0
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    def refresh_peers(self) -> dict[str, Peer]:
        """The live nodes that are large enough for an attempt, by id. A new one gets an actor."""
        peers = {}
        for node in _live_nodes():
            if self._is_large_enough(node):
                node_id = node["NodeID"]
                peers[node_id] = self._peers.get(node_id) or Peer(node, self._backend)
        self._peers = peers
        return peers

    def no_room_message(self) -> str:
        wanted = " and ".join(f"{size:g} {name}" for name, size in self.per_attempt.items())
        return f"Each attempt asks for {wanted}, but no node of the cluster has that."

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Reservation]:
        """Waits for a reservation, in the order asked for, and holds it inside."""
        self._demand += 1
        try:
            self._request_groups()
            async with self._queue:
                reservation = await self._wait_for_idle()
            self._idle.remove(reservation)
            self._busy.append(reservation)
            try:
                yield reservation
            except RayError:
                self._replace_peer(reservation.peer)
                raise
            finally:
                self._busy.remove(reservation)
                self._idle.append(reservation)
                self._changed.set()
        finally:
            self._demand -= 1

    def close(self) -> None:
        for group in list(self._groups):
            self._give_back(group)
        self._peers = {}
        self._idle = []

    def _is_large_enough(self, node: dict[str, Any]) -> bool:
        return all(node["Resources"].get(name, 0) >= size for name, size in self.per_attempt.items())

    def _replace_peer(self, failed: Peer) -> None:
        """If the node itself lives, it gets a new actor."""
        self._peers = {node_id: peer for node_id, peer in self._peers.items() if peer is not failed}
        self.refresh_peers()

    async def _wait_for_idle(self) -> Reservation:
        """An idle reservation, on the machine that has the fewest busy ones."""
        while True:
            self._drop_lost_reservations()
            self._request_groups()
            if self._idle:
                return min(self._idle, key=self._busy_on_same_machine)
            self._changed.clear()
            try:
                async with asyncio.timeout(NODE_CHECK_SECONDS):
                    await self._changed.wait()
            except TimeoutError:
                if not self.refresh_peers():
                    raise OutageError(f"{self.no_room_message()} Bring one back.") from None

    def _busy_on_same_machine(self, reservation: Reservation) -> int:
        addresses = [busy.peer.address for busy in self._busy]
        return addresses.count(reservation.peer.address)

    def _drop_lost_reservations(self) -> None:
        for reservation in list(self._idle):
            if reservation.peer not in self._peers.values():
                self._idle.remove(reservation)
                self._give_back(reservation.group)

    def _request_groups(self) -> None:
        while len(self._groups) < self._demand:
            group = ray.util.placement_group([self.per_attempt])
            self._groups[group] = asyncio.create_task(self._receive(group))

    async def _receive(self, group: Any) -> None:
        """Makes an idle reservation of a group once Ray grants it, unless its node is lost by then."""
        reservation = None
        with suppress(RayError):
            reservation = await self._reservation_of(group)
        if reservation:
            self._idle.append(reservation)
        else:
            self._give_back(group)
        self._changed.set()

    async def _reservation_of(self, group: Any) -> Reservation | None:
        await group.ready()
        gpus = []
        if "GPU" in self.per_attempt:
            in_group = PlacementGroupSchedulingStrategy(group)
            gpus = await _gpu_ids.options(num_gpus=self.per_attempt["GPU"], scheduling_strategy=in_group).remote()
        node_id = ray.util.placement_group_table(group)["bundles_to_node_id"][0]
        peer = self._peers.get(node_id) or self.refresh_peers().get(node_id)
        if not peer:
            return None
        return Reservation(group, peer, ",".join(sorted(map(str, gpus))))

    def _give_back(self, group: Any) -> None:
        self._groups.pop(group).cancel()
        ray.util.remove_placement_group(group)


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _resources_per_attempt(task: Task) -> dict[str, float]:
    """What the task asks for, with defaults for the rest, under Ray's names."""
    workers = task.search.parallel
    nodes = [node["Resources"] for node in _live_nodes() if node["Resources"].get("CPU")]
    gpus = task.resources.gpus
    if gpus is None:
        gpus = _default_gpus(nodes, workers)
    cpus = task.resources.cpus
    if cpus is None:
        cpus = _default_cpus(nodes, workers, gpus)

    cpu_units = max(math.floor(cpus * UNITS_PER_CPU), 1)
    resources = {"CPU": cpu_units / UNITS_PER_CPU}
    if gpus:
        resources["GPU"] = gpus
    return resources


def _default_gpus(nodes: list[dict[str, float]], workers: int) -> int:
    """An even share of the GPUs: at least one, but no more than any one node has."""
    counts = [int(node.get("GPU", 0)) for node in nodes]
    even_share = max(1, sum(counts) // workers)
    return min(max(counts, default=0), even_share)


def _default_cpus(nodes: list[dict[str, float]], workers: int, gpus: int) -> float:
    """One CPU, or the part of one that lets every worker run on the nodes that have enough GPUs."""
    usable_cpus = sum(node["CPU"] for node in nodes if node.get("GPU", 0) >= gpus)
    workers_per_cpu = math.ceil(workers / (usable_cpus or 1))
    return 1 / workers_per_cpu
