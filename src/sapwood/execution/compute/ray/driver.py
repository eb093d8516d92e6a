"""The driver's side. Nodes keep nothing between commands, so any of them can take the next piece of work."""

import logging
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import ray
from ray.exceptions import RayError

from sapwood.errors import OutageError, UsageError
from sapwood.execution.compute.gpus import VISIBLE_DEVICES, visible_gpus
from sapwood.execution.compute.machine_lock import Activity, MachineLock
from sapwood.execution.compute.machines import Machines
from sapwood.execution.compute.ray import files
from sapwood.execution.compute.ray.connection import connected
from sapwood.execution.compute.ray.node import NodeRequest, NodeResult
from sapwood.execution.compute.ray.reservations import Reservation, Reservations
from sapwood.execution.result_file import VARIABLE
from sapwood.execution.sandbox import Outcome, Permissions, Sandbox, host
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import find_visible_paths
from sapwood.execution.threads import in_thread
from sapwood.task.schema import Task
from sapwood.text import clip

logger = logging.getLogger(__name__)

T = TypeVar("T")

TRIES = 3
MAX_ERROR_CHARACTERS = 1500


class Cluster(Machines):
    """A slot holds no hardware here. One that did could starve a gate that had lost its node, while waiting for it."""

    def __init__(self, task: Task, sandbox: Sandbox, connection: ExitStack) -> None:
        super().__init__(sandbox, visible_gpus())
        self._produce_command = task.evaluate.produce
        self._connection = connection
        self._reservations = Reservations(task, sandbox.name)
        connection.callback(self._reservations.close)
        # By address, since the driver and several nodes can share one machine.
        self._locks: defaultdict[str, MachineLock] = defaultdict(MachineLock)
        self._locks[""] = self._lock
        self._locks[ray.util.get_node_ip_address()] = self._lock
        self._context_reservation: ContextVar[Reservation | None] = ContextVar("reservation", default=None)
        self._listers: dict[Path, files.Lister] = {}
        self._needs_cache: dict[object, dict[str, int]] = {}

    async def check_nodes(self, permissions: Permissions | None) -> None:
        """Refuses a cluster that has no node large enough, or one that can't run commands with these permissions."""
        peers = self._reservations.refresh_peers()
        if not peers:
            raise UsageError(f"{self._reservations.no_room_message()} Lower --cpus or --gpus.")
        for peer in peers.values():
            try:
                needs = self._needs_of(permissions) if permissions else {}
                await peer.check(needs)
            except RayError as error:
                # Ray lists a lost node for some seconds more.
                if peer not in self._reservations.refresh_peers().values():
                    continue
                raise UsageError(
                    f"Sapwood did not start on the node at {peer.address}. "
                    "Every node needs Sapwood, with its ray extra, in Ray's own Python.\n"
                    f"{clip(str(error), MAX_ERROR_CHARACTERS)}"
                ) from None
            except OutageError as error:
                raise UsageError(str(error)) from None

    async def on_one_machine(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._context_reservation.get():
            return await work()
        async with self._lock.aside():
            for _ in range(TRIES):
                try:
                    return await self._on_a_node(work)
                except RayError as error:
                    cause = getattr(error, "cause", None)
                    if isinstance(cause, UsageError):
                        raise cause from None
                    last_error = clip(str(error), MAX_ERROR_CHARACTERS)
                    logger.debug("The cluster lost a piece of work: %s", type(error).__name__)
        raise OutageError(f"The cluster lost the same piece of work {TRIES} times. The last time: {last_error}")

    def place(self) -> str:
        reservation = self._context_reservation.get()
        return reservation.peer.address if reservation else ""

    def shared(self) -> AbstractAsyncContextManager[None]:
        return self._locks[self.place()].take(alone=False)

    def alone(self) -> AbstractAsyncContextManager[None]:
        return self._locks[self.place()].take(alone=True)

    async def run(self, command: str, permissions: Permissions, *, timeout: float, stdin: str = "") -> Outcome:
        """Inside `on_one_machine`, runs on that node. Otherwise it runs on any node if in a slot, and here if not."""
        if reservation := self._context_reservation.get():
            return await self._run_on_node(reservation, command, permissions, timeout, stdin)
        if not self._own_open_slot():
            return await super().run(command, permissions, timeout=timeout, stdin=stdin)

        async def work() -> Outcome:
            async with self.shared():
                return await self.run(command, permissions, timeout=timeout, stdin=stdin)

        return await self.on_one_machine(work)

    def activity(self) -> list[Activity]:
        activities = []
        for lock in set(self._locks.values()):
            activities += lock.activity()
        return activities

    def close(self) -> None:
        self._connection.close()

    async def _on_a_node(self, work: Callable[[], Awaitable[T]]) -> T:
        async with self._reservations.take() as reservation:
            token = self._context_reservation.set(reservation)
            try:
                return await work()
            finally:
                self._context_reservation.reset(token)

    async def _run_on_node(
        self, reservation: Reservation, command: str, permissions: Permissions, timeout: float, stdin: str
    ) -> Outcome:
        peer = reservation.peer
        await peer.check(self._needs_of(permissions))
        env = self._environment_on_node(permissions, reservation)
        lister = self._listers.setdefault(permissions.workspace, files.Lister(permissions.workspace))
        listing = await in_thread(lister.listing)
        # Of an evaluation's new files, only those of `produce` are ever read.
        is_evaluation = VARIABLE in env
        keep_new_files = not is_evaluation or command == self._produce_command
        request = NodeRequest(command, replace(permissions, env=env), timeout, stdin, listing, keep_new_files)

        with ExitStack() as stack:
            if permissions.holdable:
                pause = partial(peer.paused, permissions.workspace)
                stack.enter_context(self._locks[peer.address].pausable(pause))
            reply = await peer.run(request)
        outcome = reply.outcome
        logger.debug(
            "Ran a command on %s: backend %s, exit code %d, %.3f s",
            peer.address,
            self._sandbox.name,
            outcome.code,
            outcome.seconds,
        )
        await _bring_back_files(reply, permissions)
        return outcome

    def _environment_on_node(self, permissions: Permissions, reservation: Reservation) -> dict[str, str]:
        """A command's variables, with the reservation's hardware in place of the driver's."""
        threads = math.ceil(self._reservations.per_attempt["CPU"])
        env = {"OMP_NUM_THREADS": str(threads)}
        for name, value in host.environment(permissions.env).items():
            if "VISIBLE_DEVICES" not in name:
                env[name] = value
        env[VISIBLE_DEVICES] = reservation.gpus
        return env

    def _needs_of(self, permissions: Permissions) -> dict[str, int]:
        key = (permissions.borrowed, permissions.read, permissions.layer)
        if key not in self._needs_cache:
            self._needs_cache[key] = _measure_needs(permissions)
        return self._needs_cache[key]


def _measure_needs(permissions: Permissions) -> dict[str, int]:
    """What a command reads where it lies, so that a node must have it too. Each path comes with its measure."""
    visible = find_visible_paths(permissions, host.environment(permissions.env), supervisor().root)
    paths = set(visible.borrowed_sources)
    paths.update(map(str, permissions.read))
    for place, source in visible.borrowed.items():
        # A borrowed link is needed as well as what it leads to.
        if source not in visible.copied:
            paths.add(str(permissions.checkout / place))

    needs = {}
    for path in sorted(paths - visible.copied):
        if size := files.measure(path):
            needs[path] = size
    return needs


async def _bring_back_files(reply: NodeResult, permissions: Permissions) -> None:
    await in_thread(lambda: files.put(permissions.workspace, reply.changes))
    if not reply.result:
        return
    # Writes to the result are counted by watching its folder, and what matters is whether there was a second.
    writes = 2 if reply.result_writes > 1 else 1
    for _ in range(writes):
        await in_thread(lambda: files.put(permissions.write[0], reply.result))


async def open_cluster(task: Task, sandbox: Sandbox, widest: Permissions | None) -> Cluster:
    assert task.resources.ray
    connection = ExitStack()
    connection.enter_context(connected(task.resources.ray, network=task.sandbox.network))
    try:
        cluster = Cluster(task, sandbox, connection)
        await cluster.check_nodes(widest)
    except BaseException:
        connection.close()
        raise
    return cluster
