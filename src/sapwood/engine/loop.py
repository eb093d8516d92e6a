"""Hypothesis-tree refinement. Code runs the loop and owns every number; agents propose, edit and explain."""

import asyncio
from collections.abc import Coroutine
from itertools import islice

from sapwood.engine.attempt import run_attempt
from sapwood.engine.decision import Judge
from sapwood.engine.ideation import Ideation
from sapwood.engine.literature import LiteratureSearch
from sapwood.engine.session import Session
from sapwood.engine.steering import take_requests
from sapwood.models.errors import BudgetSpentError
from sapwood.search.budget import Spend
from sapwood.search.policy import Choose, Expand, Move, Outlook, Start, Try
from sapwood.search.tree import Node
from sapwood.store import events

REFLECTIONS_PER_CALL = 4
MAX_CHOICES = 12
POLL_SECONDS = 0.25


class Search:
    # The six steps.

    def observe(self) -> Outlook:
        """1. What the policy sees beside the tree. The coordinator's view is `agents.briefs.tree_view`."""
        ledger, seconds, workers = self.state.ledger, self.journal.record.seconds, self.task.search.parallel
        recent = self.tree.finished[-50:]
        return Outlook(
            share_left=ledger.scarcest(seconds)[1],
            attempt_cost=sum(node.cost for node in recent) / max(len(recent), 1),
            idea_cost=ledger.cost(ledger.by_role["coordinator"], seconds, workers) / max(len(self.tree.nodes) - 1, 1),
            noise=self.session.scorer.noise,
            workers=workers,
            expanding=frozenset(self._expanding),
        )

    async def ideate(self, move: Expand, reflect_on: tuple[Node, ...]) -> None:
        """2. Children that refine, replace or correct a parent, given the evidence."""
        await self.literature.catch_up(before_ideas=True)
        await self.ideation.think(reflect_on=reflect_on, parent=self.tree[move.parent], count=move.count)

    async def select(self, move: Choose, reflect_on: tuple[Node, ...]) -> None:
        """3. The policy picks what to run, or, as here, leaves that to the coordinator."""
        choices = tuple(self.tree[node] for node in move.nodes[:MAX_CHOICES])
        thoughts = await self.ideation.think(reflect_on=reflect_on, choices=choices)
        chosen = next((node for node in (thoughts.choice, *move.nodes) if node in self.tree.pending), None)
        if chosen and not (self._limit_reached() or self.state.steering.paused):
            self._launch(self.tree[chosen], move.start)

    async def dispatch(self, node: Node) -> None:
        """4. An executor tests the hypothesis in a workspace of its own."""
        if not self.state.attempts[node.id].handed_in:
            await run_attempt(self.session, node)
        await self.decide(node)

    async def backpropagate(self, nodes: tuple[Node, ...]) -> None:
        """5. The coordinator revises each insight from these leaves up to the root."""
        await self.ideation.think(reflect_on=nodes)

    async def decide(self, node: Node) -> None:
        """6. Merge or not, on held-out evidence. The policy then prunes, and `_limit_reached` stops."""
        await self.judge.decide(node)

    # What keeps the workers busy.

    def __init__(self, session: Session, literature: LiteratureSearch) -> None:
        self.session, self.literature = session, literature
        self.task, self.journal, self.state, self.tree = (
            session.task,
            session.journal,
            session.state,
            session.tree,
        )
        self.policy, self.ideation, self.judge = session.policy, Ideation(session), Judge(session)
        self._workers: set[asyncio.Task[None]] = set()
        self._reflection: asyncio.Task[None] | None = None
        self._expanding: dict[str, asyncio.Task[None]] = {}
        self._attempts: dict[str, asyncio.Task[None]] = {}
        self._ready = list(self.tree.running.values())
        self._stop: str | None = None

    async def run(self) -> str:
        """Search until something ends the run, and name what did."""
        steering = self.state.steering
        try:
            while (left := self.session.seconds_to_gate()) is None or left > 0:
                await self._take_steering()
                self._fill_workers()
                jobs = self._jobs()
                if not jobs and (self._limit_reached() or not (steering.paused or steering.awaiting)):
                    return self._limit_reached() or "exhausted"
                # Attempts that only wait behind a merge's approval are not at work.
                held = "merge" in steering.awaiting.values()
                waiting = sum(held and self.state.attempts[node].handed_in for node in self._attempts)
                self.journal.record.set_clock(running=len(jobs) > waiting)
                if jobs:
                    pause = min(POLL_SECONDS, left or POLL_SECONDS)
                    for job in (await asyncio.wait(jobs, timeout=pause, return_when=asyncio.FIRST_COMPLETED))[0]:
                        self._collect(job)
                else:
                    await asyncio.sleep(POLL_SECONDS)
            return "time"
        finally:
            self.journal.record.set_clock(running=True)
            for job in self._jobs():
                job.cancel()
            await asyncio.gather(*self._jobs(), return_exceptions=True)

    async def _take_steering(self) -> None:
        if take_requests(self.session):
            self._stop = None
            for node in [node for node in self.tree.running.values() if node.id in self.state.steering.vetoed]:
                if job := self._attempts.get(node.id):
                    job.cancel()
                    await asyncio.wait([job])
                    self._collect(job)
                if node.status == "running":
                    self.judge.close(node, "pruned", reason="The user vetoed it.")
            # A larger budget lets attempts that were cut short go on.
            self._ready = [node for node in self.tree.running.values() if node.id not in self._attempts]
        self.session.move_deadlines()

    def _fill_workers(self) -> None:
        alone, combines = self.task.search.parallel == 1, self.session.team.combines_steps
        while len(self._workers) < self.task.search.parallel:
            if self._ready:
                node = self._ready.pop(0)
                self._attempts[node.id] = self._work(self._timed(node))
                continue
            # A lone worker always hears the last lesson first. Several don't wait for it.
            if alone and not combines and self._unreflected():
                break
            move = self._next_move()
            if move is None or (alone and (self._reflection or (isinstance(move, Try) and self._unreflected()))):
                break
            self._begin(move, self._unreflected() if combines else ())
        if (nodes := self._unreflected()) and not (alone and self._workers):
            self._reflection = asyncio.create_task(self.backpropagate(nodes))

    def _next_move(self) -> Move | None:
        steering = self.state.steering
        if self._limit_reached() or steering.paused or "idea" in steering.awaiting.values():
            return None
        # What is left of the budget goes to the work that has begun.
        if self._workers and self.session.budget_guard.allowance.waiting:
            return None
        steering.first = [node for node in steering.first if node in self.tree.pending]
        return Try(steering.first[0], "stack") if steering.first else self.policy.ask(self.observe())

    def _begin(self, move: Move, reflect_on: tuple[Node, ...]) -> None:
        if isinstance(move, Try):
            self._launch(self.tree[move.node], move.start)
            return
        if isinstance(move, Expand):
            job = self._expanding[move.parent] = self._work(self.ideate(move, reflect_on))
        else:
            job = self._work(self.select(move, reflect_on))
        if reflect_on:
            self._reflection = job

    def _launch(self, node: Node, base: Start) -> None:
        if self.task.search.approve in ("ideas", "both") and node.id not in self.state.steering.approved_ideas:
            self.journal.emit(events.ApprovalAwaited(node=node.id, what="idea"))
            return
        self.journal.emit(events.Dispatched(node=node.id, seed=self.session.scorer.dev_seed(), base=base))
        self.journal.charge("executor", node.id, Spend(attempts=1))
        self._ready.append(node)

    async def _timed(self, node: Node) -> None:
        started = self.journal.record.seconds
        try:
            async with self.session.machines.slot():
                await self.dispatch(node)
        finally:
            self.journal.charge("executor", node.id, Spend(busy_seconds=self.journal.record.seconds - started))

    def _unreflected(self) -> tuple[Node, ...]:
        """The next attempts to reflect on. One call at a time, or two would overwrite the root's insight."""
        if self._reflection or self._stop or not self.task.search.insights:
            return ()
        return tuple(
            islice(
                self.state.unreflected.values(),
                REFLECTIONS_PER_CALL if self.session.team.combines_steps else 1,
            )
        )

    def _limit_reached(self) -> str | None:
        search, ledger, seconds = self.task.search, self.state.ledger, self.session.seconds_to_work()
        trunk = self.tree.trunk.dev
        reached = {
            "stopped": self.state.steering.stopping,
            "target": search.target is not None and trunk is not None and self.tree.sign * (trunk - search.target) >= 0,
            "attempts": ledger.out_of_attempts(),
            "patience": search.patience is not None and self.state.since_merge >= search.patience,
            "time": seconds is not None and seconds <= 0,
        }
        limit = next((name for name, is_reached in reached.items() if is_reached), None)
        return limit or self._stop or self.session.budget_guard.short_of("executor")

    def _work(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        job = asyncio.create_task(work)
        self._workers.add(job)
        return job

    def _jobs(self) -> set[asyncio.Task[None]]:
        return self._workers | ({self._reflection} if self._reflection else set())

    def _collect(self, job: asyncio.Task[None]) -> None:
        self._workers.discard(job)
        self._expanding = {parent: each for parent, each in self._expanding.items() if each is not job}
        self._attempts = {node: each for node, each in self._attempts.items() if each is not job}
        if job is self._reflection:
            self._reflection = None
        try:
            if not job.cancelled():
                job.result()
        except BudgetSpentError as spent:
            self._stop = spent.args[0]
