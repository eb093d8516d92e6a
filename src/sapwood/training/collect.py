"""Drive episodes side by side, under one budget."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial

from sapwood.commands.compare.runner import start_or_resume
from sapwood.errors import UsageError
from sapwood.models.allowance import RESOURCES, Allowance, Amounts, Ticket
from sapwood.models.errors import BudgetSpentError
from sapwood.search.budget import Limits, Spend
from sapwood.store import events
from sapwood.store.documents import Json
from sapwood.store.runs import batch
from sapwood.store.state import RunState
from sapwood.task.schema import BudgetSection
from sapwood.text import number, one_line
from sapwood.training.episodes import Episode

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1
MODEL_CHARACTERS = 40


class _SharedBudget(Allowance):
    """When it runs out, the episode that found so waits to be interrupted with the rest, and can be resumed."""

    def __init__(self, left: Callable[[str], Amounts], workers: int, on_spent: Callable[[str], None]) -> None:
        super().__init__(left, workers)
        self._on_spent = on_spent

    @asynccontextmanager
    async def admit(self, ticket: Ticket) -> AsyncIterator[int | None]:
        async with AsyncExitStack() as stack:
            try:
                limit = await stack.enter_async_context(super().admit(ticket))
            except BudgetSpentError as spent:
                self._on_spent(spent.args[0])
                # Nothing completes this future, so only a cancellation ends the wait.
                await asyncio.Future()
            yield limit


class Collection:
    """Each episode runs in a thread of its own, with its own event loop. The calling thread watches the budget."""

    def __init__(self, episodes: Sequence[Episode], total: BudgetSection, tell: Callable[[str], None]) -> None:
        self._episodes = episodes
        self._limits = Limits(**total.model_dump())
        self._tell = tell
        self._started = time.monotonic()
        # The name of the limit that was reached, or "interrupted".
        self.stop_reason: str | None = None

    def spent(self) -> Spend:
        total = Spend()
        for episode in self._episodes:
            total.add(episode.spend)
        return total

    def run(self, parallel: int) -> None:
        unfinished = [episode for episode in self._episodes if episode.row["state"] != "finished"]
        self._tell(f"{len(self._episodes):,} episodes in all, {len(unfinished):,} to do.")
        untimed = [episode for episode in unfinished if not episode.admission["timed"]]
        timed = [episode for episode in unfinished if episode.admission["timed"]]
        roots = (episode.cell.project.repository.root for episode in self._episodes)
        with batch(roots) as batch_name, ExitStack() as stack:
            _keep_baselines(stack, unfinished, batch_name)
            _connect_to_cluster(stack, unfinished)
            self._run_side_by_side(untimed, parallel)
            # Runs don't take turns with each other, so a timed episode needs the machine to itself.
            self._run_side_by_side(timed, 1)

    def _run_side_by_side(self, episodes: list[Episode], parallel: int) -> None:
        logger.debug("Running %d episodes, %d at a time", len(episodes), parallel)
        budget = _SharedBudget(self._budget_left, parallel, self._stop_for)
        with ThreadPoolExecutor(parallel) as pool:
            pending = {pool.submit(self._run_episode, episode, budget) for episode in episodes}
            while pending:
                try:
                    done, pending = wait(pending, POLL_SECONDS)
                    for job in done:
                        job.result()
                    if self._must_stop():
                        self._cancel_live_episodes()
                except KeyboardInterrupt:
                    self.stop_reason = "interrupted"

    def _budget_left(self, role: str) -> Amounts:
        """It is the same for every role."""
        left = dict.fromkeys(RESOURCES, math.inf)
        if self._limits.tokens or self._limits.usd:
            spent = self.spent()
            for resource in RESOURCES:
                limit = getattr(self._limits, resource) or math.inf
                left[resource] = limit - getattr(spent, resource)
        return left

    def _stop_for(self, limit: str) -> None:
        """The first reason stands."""
        if not self.stop_reason:
            self.stop_reason = limit

    def _must_stop(self) -> bool:
        if not self.stop_reason:
            shares = self._limits.shares(self.spent(), time.monotonic() - self._started)
            reached = [limit for limit, share in shares.items() if share >= 1]
            if reached:
                self.stop_reason = reached[0]
        return bool(self.stop_reason)

    def _cancel_live_episodes(self) -> None:
        for episode in self._episodes:
            # Read once, since the episode's own thread clears it.
            if cancel := episode.cancel:
                # Its loop may have closed meanwhile.
                with suppress(RuntimeError):
                    cancel()

    def _run_episode(self, episode: Episode, budget: Allowance) -> None:
        if self._must_stop():
            return
        listener = partial(self._on_event, episode)
        try:
            run = start_or_resume(episode.cell, listener, episode.admission["commit"], budget)
            episode.update_from(run)
        except UsageError as error:
            episode.row.update(state="failed", refused=True, error=str(error))
        except Exception as error:  # Whatever it was, the other episodes go on.
            episode.row.update(state="failed", refused=False, error=repr(error))
        episode.cancel = None
        self._tell(f"{_title(episode.row)}: {_outcome(episode.row)}")

    def _on_event(self, episode: Episode, state: RunState, event: events.Event | events.Notice) -> None:
        if isinstance(event, events.SessionBegan):
            if task := asyncio.current_task():
                episode.spend = state.ledger.total
                episode.cancel = partial(task.get_loop().call_soon_threadsafe, _cancel_once, task)
        elif isinstance(event, events.RoundScored):
            rounds = len(state.tree[event.node].rounds)
            self._tell(f"  {_title(episode.row)}: round {rounds}, dev {number(event.dev)}")
        elif isinstance(event, events.Notice):
            self._tell(f"  {_title(episode.row)}: {event.message}")


def _keep_baselines(stack: ExitStack, episodes: list[Episode], batch_name: str) -> None:
    """Have their commits outlast a `git gc`."""
    repositories = {episode.admission["commit"]: episode.cell.project.repository for episode in episodes}
    for commit, repository in repositories.items():
        stack.enter_context(repository.keeping(batch_name, commit))


def _connect_to_cluster(stack: ExitStack, episodes: list[Episode]) -> None:
    """One connection for all, or the first episode to end would close it on the others."""
    tasks = [episode.cell.project.task for episode in episodes]
    addresses = [task.resources.ray for task in tasks if task.resources.ray]
    if not addresses:
        return
    from sapwood.execution.compute.ray.connection import connected

    needs_network = any(task.sandbox.network for task in tasks)
    stack.enter_context(connected(addresses[0], network=needs_network))


def _cancel_once(task: asyncio.Task[object]) -> None:
    """A second cancellation would cut its tidying short."""
    if not task.cancelling():
        task.cancel()


def _title(row: Json) -> str:
    return f"{row['environment']}, {one_line(row['model'], MODEL_CHARACTERS)}, seed {row['seed']}"


def _outcome(row: Json) -> str:
    if row["state"] == "finished":
        return f"{number(row['baseline'])} to {number(row['final'])}, reference {number(row['reference'])}"
    return str(row["error"] or row["state"])
