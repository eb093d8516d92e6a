"""The driver's side. Nodes keep nothing between commands, so any of them can take the next piece of work."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import ray
from ray.exceptions import RayError

from sapwood.errors import OutageError, UsageError
from sapwood.execution.compute.gpus import VISIBLE, visible_gpus
from sapwood.execution.compute.machine_lock import Activity, MachineLock
from sapwood.execution.compute.machines import Machines
from sapwood.execution.compute.ray import files
from sapwood.execution.compute.ray.connection import connected
from sapwood.execution.compute.ray.node import Order
from sapwood.execution.compute.ray.reservations import Place, Reservations
from sapwood.execution.result_file import VARIABLE
from sapwood.execution.sandbox import Outcome, Permissions, Sandbox, host
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import find_visible_paths
from sapwood.execution.threads import in_thread
from sapwood.task.schema import Task
from sapwood.text import clip

T = TypeVar("T")
TRIES = 3


class Cluster(Machines):
    """A slot holds no hardware here. One that did could starve a gate that had lost its node, while waiting for it."""

    def __init__(self, task: Task, sandbox: Sandbox, connection: ExitStack) -> None:
        super().__init__(sandbox, visible_gpus())
        self._produce = task.evaluate.produce
        self._connection = connection
        self._reservations = Reservations(task, sandbox.name)
        connection.callback(self._reservations.close)
        # By address, since the driver and several nodes can share one machine.
        self._turns_at = defaultdict(MachineLock, dict.fromkeys(("", ray.util.get_node_ip_address()), self._turns))
        self._place: ContextVar[Place | None] = ContextVar("place", default=None)
        self._listers: dict[Path, files.Lister] = {}
        self._needs: dict[object, dict[str, int]] = {}

    async def check_nodes(self, permissions: Permissions | None) -> None:
        if not (peers := self._reservations.peers()):
            raise UsageError(f"{self._reservations.no_room()} Lower --cpus or --gpus.")
        for peer in peers.values():
            try:
                await peer.check(self._needs_of(permissions) if permissions else {})
            except RayError as error:
                if peer not in self._reservations.peers().values():  # Ray lists a lost node for some seconds more.
                    continue
                advice = f"Every node needs Sapwood, with its ray extra, in Ray's own Python.\n{clip(str(error), 1500)}"
                raise UsageError(f"Sapwood did not start on the node at {peer.address}. {advice}") from None
            except OutageError as error:
                raise UsageError(str(error)) from None

    async def placed(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._place.get():
            return await work()
        async with self._turns.aside():
            for _ in range(TRIES):
                try:
                    return await self._on_a_node(work)
                except RayError as error:
                    if isinstance(cause := getattr(error, "cause", None), UsageError):
                        raise cause from None
                    loss = clip(str(error), 1500)
        raise OutageError(f"The cluster lost the same piece of work {TRIES} times. The last time: {loss}")

    def place(self) -> str:
        return place.peer.address if (place := self._place.get()) else ""

    def shared(self) -> AbstractAsyncContextManager[None]:
        return self._turns_at[self.place()].take(alone=False)

    def alone(self) -> AbstractAsyncContextManager[None]:
        return self._turns_at[self.place()].take(alone=True)

    async def run(self, command: str, permissions: Permissions, *, timeout: float, stdin: str = "") -> Outcome:
        if place := self._place.get():
            return await self._send(place, command, permissions, timeout, stdin)
        if self._mine.get() not in self._open:
            return await super().run(command, permissions, timeout=timeout, stdin=stdin)

        async def work() -> Outcome:
            async with self.shared():
                return await self.run(command, permissions, timeout=timeout, stdin=stdin)

        return await self.placed(work)

    def activity(self) -> list[Activity]:
        return [each for turns in set(self._turns_at.values()) for each in turns.activity()]

    def close(self) -> None:
        self._connection.close()

    async def _on_a_node(self, work: Callable[[], Awaitable[T]]) -> T:
        async with self._reservations.place() as place:
            token = self._place.set(place)
            try:
                return await work()
            finally:
                self._place.reset(token)

    async def _send(self, place: Place, command: str, permissions: Permissions, timeout: float, stdin: str) -> Outcome:
        await place.peer.check(self._needs_of(permissions))
        env = {
            name: value for name, value in host.environment(permissions.env).items() if "VISIBLE_DEVICES" not in name
        }
        env = {"OMP_NUM_THREADS": str(math.ceil(self._reservations.wanted["CPU"])), **env, VISIBLE: place.gpus}
        listing = await in_thread(
            self._listers.setdefault(permissions.workspace, files.Lister(permissions.workspace)).listing
        )
        # Of an evaluation's new files, only those of `produce` are ever read.
        keep_new_files = VARIABLE not in env or command == self._produce
        order = Order(command, replace(permissions, env=env), timeout, stdin, listing, keep_new_files)
        hold = partial(place.peer.paused, permissions.workspace)
        with self._turns_at[self.place()].holdable(hold) if permissions.holdable else nullcontext():
            reply = await place.peer.run(order)
        await in_thread(lambda: files.put(permissions.workspace, reply.changes))
        # Writes to the result are counted by watching its folder, and what matters is whether there was a second.
        for _ in range(1 + (reply.result_writes > 1)) if reply.result else ():
            await in_thread(lambda: files.put(permissions.write[0], reply.result))
        return reply.outcome

    def _needs_of(self, permissions: Permissions) -> dict[str, int]:
        """What a command reads where it lies, so that a node must have it too."""
        if (key := (permissions.borrowed, permissions.read, permissions.layer)) not in self._needs:
            view = find_visible_paths(permissions, host.environment(permissions.env), supervisor().root)
            # A borrowed link is needed as well as what it leads to.
            places = (
                permissions.checkout / place for place, source in view.borrowed.items() if source not in view.copied
            )
            paths = sorted({*view.lent, *map(str, (*places, *permissions.read))} - view.copied)
            self._needs[key] = {path: size for path in paths if (size := files.measure(path))}
        return self._needs[key]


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
