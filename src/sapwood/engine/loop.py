"""Hypothesis-tree refinement. Code runs the loop and owns every number; agents propose, edit and explain."""

import asyncio
import logging
from collections.abc import Coroutine
from itertools import islice

from sapwood.engine.attempt import run_attempt
from sapwood.engine.decision import Judge
from sapwood.engine.ideation import Ideation
from sapwood.engine.literature import LiteratureSearch
from sapwood.engine.second_thoughts import refusal_to_reopen, retry
from sapwood.engine.session import Session
from sapwood.engine.steering import take_requests
from sapwood.models.errors import BudgetSpentError
from sapwood.search.budget import Spend
from sapwood.search.gate.schedule import FEWEST_FOR_ATTEMPT
from sapwood.search.policy import Choose, Expand, Move, Outlook, Start, Try
from sapwood.search.tree import Node
from sapwood.store import events

logger = logging.getLogger(__name__)

REFLECTIONS_PER_CALL = 4
MAX_CHOICES = 12
# The latest attempts, whose mean cost the policy expects of the next.
RECENT_ATTEMPTS = 50
POLL_SECONDS = 0.25
ENDINGS_WITH_BUDGET_LEFT = ("attempts", "patience", "exhausted")

Job = asyncio.Task[None]


class Search:
    def __init__(self, session: Session, literature: LiteratureSearch) -> None:
        self.session = session
        self.literature = literature
        self.task = session.task
        self.journal = session.journal
        self.state = session.state
        self.tree = session.tree
        self.policy = session.policy
        self.ideation = Ideation(session)
        self.judge = Judge(session)
        # The jobs that each take up a worker. Among them are the ideations, by parent, and the attempts, by node.
        self._workers: set[Job] = set()
        self._expanding: dict[str, Job] = {}
        self._attempts: dict[str, Job] = {}
        # The job that is revising insights. It takes up a worker only if it is also an ideation or a choice.
        self._reflection: Job | None = None
        # Attempts that have been dispatched and have no job yet.
        self._ready = list(self.tree.running.values())
        # The limit that a job has run into.
        self._spent_limit: str | None = None

    # The six steps.

    def observe(self) -> Outlook:
        """1. What the policy sees beside the tree. What the coordinator sees is made in `agents.context`."""
        ledger = self.state.ledger
        seconds = self.journal.record.seconds
        workers = self.task.search.parallel
        recent = self.tree.finished[-RECENT_ATTEMPTS:]
        ideas = len(self.tree.nodes) - 1
        _, share_left = ledger.scarcest(seconds)
        return Outlook(
            share_left=share_left,
            attempt_cost=sum(node.cost for node in recent) / max(len(recent), 1),
            idea_cost=ledger.cost(ledger.by_role["coordinator"], seconds, workers) / max(ideas, 1),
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
        choices = tuple(self.tree[node_id] for node_id in move.nodes[:MAX_CHOICES])
        reply = await self.ideation.think(reflect_on=reflect_on, choices=choices)
        preferred = (reply.choice, *move.nodes)
        chosen = next((node_id for node_id in preferred if node_id in self.tree.pending), None)
        if chosen and not self._limit_reached() and not self.state.steering.paused:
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
        logger.debug("node %s ends as %s", node.id, node.status)

    # What keeps the workers busy.

    async def run(self) -> str:
        """Search until something ends the run, and name what did."""
        try:
            while True:
                seconds_left = self.session.deadlines.seconds_to_gate()
                if seconds_left is not None and seconds_left <= 0:
                    return "time"
                await self._take_steering()
                self._fill_workers()
                jobs = self._jobs()
                if not jobs and (ending := self._ending()):
                    if ending in ENDINGS_WITH_BUDGET_LEFT and (node := refusal_to_reopen(self.session)):
                        retry(self.session, node)
                        self._ready.append(node)
                        continue
                    return ending
                self.journal.record.set_clock(running=len(jobs) > self._attempts_behind_approval())
                await self._wait_for_any(jobs, seconds_left)
        finally:
            self.journal.record.set_clock(running=True)
            for job in self._jobs():
                job.cancel()
            await asyncio.gather(*self._jobs(), return_exceptions=True)

    def _ending(self) -> str | None:
        """With no job under way: why the search is over, unless it waits for the user."""
        steering = self.state.steering
        if limit := self._limit_reached():
            return limit
        return None if steering.paused or steering.awaiting else "exhausted"

    def _attempts_behind_approval(self) -> int:
        """Attempts that only wait behind a merge's approval are not at work."""
        if "merge" not in self.state.steering.awaiting.values():
            return 0
        return sum(1 for node_id in self._attempts if self.state.attempts[node_id].handed_in)

    async def _wait_for_any(self, jobs: set[Job], seconds_left: float | None) -> None:
        """Only for a moment, since the user may steer meanwhile."""
        if not jobs:
            await asyncio.sleep(POLL_SECONDS)
            return
        timeout = POLL_SECONDS
        if seconds_left is not None:
            timeout = min(timeout, seconds_left)
        finished, _ = await asyncio.wait(jobs, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        for job in finished:
            self._collect(job)

    async def _take_steering(self) -> None:
        if take_requests(self.session):
            self._spent_limit = None
            await self._end_vetoed_attempts()
            # A larger budget lets attempts that were cut short go on.
            self._ready = [node for node in self.tree.running.values() if node.id not in self._attempts]
        self.session.deadlines.update()

    async def _end_vetoed_attempts(self) -> None:
        vetoed = [node for node in self.tree.running.values() if node.id in self.state.steering.vetoed]
        for node in vetoed:
            if job := self._attempts.get(node.id):
                job.cancel()
                await asyncio.wait([job])
                self._collect(job)
            if node.status == "running":
                self.judge.close(node, "pruned", reason="The user vetoed it.")

    def _fill_workers(self) -> None:
        """A lone worker always hears the last lesson first. Several don't wait for it."""
        is_lone_worker = self.task.search.parallel == 1
        # Whether the coordinator can reflect in the same call as it proposes or chooses.
        combines_steps = self.session.team.combines_steps
        while len(self._workers) < self.task.search.parallel:
            if self._ready:
                node = self._ready.pop(0)
                self._attempts[node.id] = self._start_worker(self._dispatch_and_charge_time(node))
                continue
            if is_lone_worker and not combines_steps and self._next_to_reflect_on():
                break
            move = self._next_move()
            if move is None:
                break
            if is_lone_worker and self._would_miss_lesson(move):
                break
            reflect_on = self._next_to_reflect_on() if combines_steps else ()
            self._begin(move, reflect_on)

        if is_lone_worker and self._workers:
            return
        if nodes := self._next_to_reflect_on():
            self._reflection = asyncio.create_task(self.backpropagate(nodes))

    def _would_miss_lesson(self, move: Move) -> bool:
        if self._reflection:
            return True
        # Any other move asks the coordinator, which reflects in the same call.
        return isinstance(move, Try) and bool(self._next_to_reflect_on())

    def _next_move(self) -> Move | None:
        steering = self.state.steering
        if self._limit_reached() or steering.paused or "idea" in steering.awaiting.values():
            return None
        # What is left of the budget goes to the work that has begun.
        if self._workers and self.session.budget_guard.allowance.waiting:
            return None
        steering.first = [node_id for node_id in steering.first if node_id in self.tree.pending]
        if steering.first:
            return Try(steering.first[0], "stack")
        return self.policy.ask(self.observe())

    def _begin(self, move: Move, reflect_on: tuple[Node, ...]) -> None:
        logger.debug("next move: %s", move)
        if isinstance(move, Try):
            self._launch(self.tree[move.node], move.start)
            return
        if isinstance(move, Expand):
            job = self._start_worker(self.ideate(move, reflect_on))
            self._expanding[move.parent] = job
        else:
            job = self._start_worker(self.select(move, reflect_on))
        if reflect_on:
            self._reflection = job

    def _launch(self, node: Node, base: Start) -> None:
        ideas_need_approval = self.task.search.approve in ("ideas", "both")
        if ideas_need_approval and node.id not in self.state.steering.approved_ideas:
            self.journal.emit(events.ApprovalAwaited(node=node.id, what="idea"))
            return
        self.journal.emit(events.Dispatched(node=node.id, seed=self.session.scorer.dev_seed(), base=base))
        self.journal.charge("executor", node.id, Spend(attempts=1))
        self._ready.append(node)

    async def _dispatch_and_charge_time(self, node: Node) -> None:
        started = self.journal.record.seconds
        try:
            async with self.session.machines.slot():
                await self.dispatch(node)
        finally:
            self.journal.charge("executor", node.id, Spend(busy_seconds=self.journal.record.seconds - started))

    def _next_to_reflect_on(self) -> tuple[Node, ...]:
        """One call at a time, or two would overwrite the root's insight."""
        if self._reflection or self._spent_limit or not self.task.search.insights:
            return ()
        most = REFLECTIONS_PER_CALL if self.session.team.combines_steps else 1
        return tuple(islice(self.state.unreflected.values(), most))

    def _limit_reached(self) -> str | None:
        """Why no new work may begin."""
        if self.state.steering.stopping:
            return "stopped"
        if self._has_reached_target():
            return "target"
        if self.state.ledger.out_of_attempts():
            return "attempts"
        patience = self.task.search.patience
        if patience is not None and self.state.since_merge >= patience:
            return "patience"
        seconds_to_work = self.session.deadlines.seconds_to_work()
        if seconds_to_work is not None and seconds_to_work <= 0:
            return "time"
        if self.session.scorer.costs.evaluations_for_rounds() < self._evaluations_for_attempt():
            return "evaluations"
        return self._spent_limit or self.session.budget_guard.short_of("executor")

    def _evaluations_for_attempt(self) -> int:
        """A new attempt's round, look and any graft, and a round for each under way that has had none."""
        without_round = sum(not node.rounds for node in self.tree.running.values())
        pair = 1 if self.session.scorer.gate.needs_pairs() else 0
        graft = 1 if self.tree.running else 0
        return FEWEST_FOR_ATTEMPT + pair + graft + without_round

    def _has_reached_target(self) -> bool:
        target = self.task.search.target
        trunk_dev = self.tree.trunk.dev
        if target is None or trunk_dev is None:
            return False
        return self.tree.sign * (trunk_dev - target) >= 0

    def _start_worker(self, work: Coroutine[None, None, None]) -> Job:
        job = asyncio.create_task(work)
        self._workers.add(job)
        return job

    def _jobs(self) -> set[Job]:
        jobs = set(self._workers)
        if self._reflection:
            jobs.add(self._reflection)
        return jobs

    def _collect(self, job: Job) -> None:
        """Forget a job that has ended, and raise what it raised, unless that was only a spent budget."""
        self._workers.discard(job)
        self._expanding = {parent: other for parent, other in self._expanding.items() if other is not job}
        self._attempts = {node_id: other for node_id, other in self._attempts.items() if other is not job}
        if job is self._reflection:
            self._reflection = None
        if job.cancelled():
            return
        try:
            job.result()
        except BudgetSpentError as spent:
            self._spent_limit = spent.args[0]
            logger.debug("a job ran into a limit: %s", self._spent_limit)
