"""Step 6, decide: a change merges only if the very code that would be the trunk clears the gate and a review."""

import asyncio

from sapwood.engine import savings
from sapwood.engine.commits import commit_for_node, graft_on_trunk, move_branch
from sapwood.engine.item_check import doubt_of_items
from sapwood.engine.review import merges_need_approval, refusal_by_review, wait_for_approval
from sapwood.engine.session import Session
from sapwood.engine.side_by_side import CandidateFailedError
from sapwood.engine.trial import evidence_for, run_trial, unreliability
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.threads import in_thread
from sapwood.failure import Cause, Failure
from sapwood.search.gate.trial import Decision, Outcome
from sapwood.search.tree import Node, Status
from sapwood.store import events
from sapwood.store.documents import GateEvidence
from sapwood.text import clip, one_line

# All that an agent ever learns from a trial that went badly, whatever the cause.
NOT_CONFIRMED = "The gate did not confirm the gain."
NO_BETTER_THAN_START = "No better on dev than the code that it started from."
REASONS_ON_DEV = {
    Outcome.NO_BETTER_ON_DEV: "No better on dev than the trunk.",
    Outcome.UNDER_MIN_GAIN: "Its gain on dev is under gate.min_gain.",
}
WITHIN_NOISE = "Its gain on dev is too small to tell from the noise."
CONFLICT = "It conflicts with a change that merged meanwhile."
FAILS_ON_TRUNK = "It fails together with a change that merged meanwhile."
REDO = "Queued to be redone on the new trunk."
REDO_PRIOR = 0.8
SUMMARY_CHARACTERS = 400
LOG_CHARACTERS = 3000


class Judge:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._one_at_a_time = asyncio.Lock()

    async def decide(self, node: Node) -> None:
        if not self._session.state.attempts[node.id].retries:
            if self._session.tree.gain(node) is None:
                self.close(node, "failed")
                return
            if self._is_no_better_than_start(node):
                self.close(node, "done", NO_BETTER_THAN_START)
                return
        async with self._one_at_a_time:
            await self._challenge_trunk(node)
            if node.status == "merged":
                await move_branch(self._session)

    def close(
        self,
        node: Node,
        status: Status,
        reason: str | None = None,
        cause: Cause | None = None,
        candidate_tree: str | None = None,
    ) -> None:
        """End an attempt that does not merge."""
        self._record(events.Judged(node.id, status, self._cost(node), reason, cause, candidate_tree))

    def _is_no_better_than_start(self, node: Node) -> bool:
        """A stacked change may trail an overfit parent and still beat the trunk, so it always goes on."""
        session = self._session
        assert node.commit and node.start
        if session.state.attempts[node.id].stacked or self._has_gained(node):
            return False
        git_tree = session.repository.git_tree_of(node.commit)
        start = session.repository.git_tree_of(node.start)
        if git_tree == start:
            return True
        session.scorer.link(node, git_tree, node.start)
        step = session.scorer.gate.next_step(start, git_tree, session.scorer.price())
        return isinstance(step, Decision) and step.outcome in REASONS_ON_DEV

    def _has_gained(self, node: Node) -> bool:
        return (self._session.tree.gain(node) or 0) > 0

    async def _challenge_trunk(self, node: Node) -> None:
        session = self._session
        state = session.state
        attempt = state.attempts[node.id]
        candidate = await self._on_trunk(node)
        conflicts = candidate is None
        if candidate is None:
            if not self._may_replace_trunk(node):
                return self._redo(node, CONFLICT)
            candidate = node.last_commit
        assert candidate
        git_tree = session.repository.git_tree_of(candidate)
        was_judged = git_tree in state.judged and not attempt.retries
        if was_judged or git_tree in (state.trunk_git_tree, state.baseline_git_tree):
            twin = state.judged.get(git_tree, "the baseline" if git_tree == state.baseline_git_tree else "the trunk")
            return self.close(node, "done", f"The same code as {twin}, so it gets no second chance.")
        session.journal.emit(events.Challenged(node.id, candidate, git_tree))
        reading = await session.scorer.dev(node.id, candidate, attempt.seed)
        if reading.failure and attempt.retries:
            return self.close(node, "failed", reading.failure.text, reading.failure.cause)
        if reading.failure:
            return self._redo(node, FAILS_ON_TRUNK)
        trunk_reading = await session.scorer.trusted(node.id, state.trunk, "dev", attempt.seed)
        session.scorer.link(node, git_tree, state.trunk)
        step = session.scorer.gate.next_step(state.trunk_git_tree, git_tree, session.scorer.price())
        if isinstance(step, Decision) and step.outcome in REASONS_ON_DEV:
            return self._redo(node, CONFLICT) if conflicts else self._refuse_on_dev(node, step)
        return await self._examine(node, candidate, trunk_reading, reading)

    async def _examine(self, node: Node, candidate: str, trunk_reading: Reading, reading: Reading) -> None:
        """The checks, cheapest first, and then the merge."""
        session = self._session
        git_tree = session.repository.git_tree_of(candidate)
        assert trunk_reading.score is not None
        if refusal := await self._check_claim(node, candidate, trunk_reading, reading):
            return self.close(node, "pruned", refusal.text, refusal.cause, git_tree)
        outcome = await self._trial(node, candidate)
        if isinstance(outcome, Decision):
            return self._refuse_on_dev(node, outcome)
        session.journal.emit(events.Gated(node.id, outcome))
        if not outcome["merge"]:
            return self.close(node, "done", NOT_CONFIRMED, candidate_tree=git_tree)
        objection = await refusal_by_review(session, node, candidate, trunk_reading.score, reading)
        if objection is not None:
            return self.close(node, "pruned", f"The review refused it: {objection}", candidate_tree=git_tree)
        if merges_need_approval(session):
            await wait_for_approval(session, node, git_tree)
        await session.pool.settings.held_files.require_unchanged(now=True)
        merged = events.Judged(node.id, "merged", self._cost(node), candidate_tree=git_tree, commit=candidate)
        merged.dev = reading.score
        if candidate != node.commit or session.state.attempts[node.id].retries:
            merged.start = session.state.trunk
            merged.start_dev = trunk_reading.score
        return self._record(merged)

    async def _on_trunk(self, node: Node) -> str | None:
        """The commit that would take the trunk's place, or None if the change conflicts with it."""
        attempt = self._session.state.attempts[node.id]
        if attempt.retries and attempt.against and attempt.candidate:
            return await self._graft_again(node, attempt.against, attempt.candidate)
        if attempt.base == "parent" and not attempt.retries:
            return node.last_commit
        grafted = await graft_on_trunk(self._session, node)
        if grafted and attempt.base == "stack" and attempt.stacked and self._has_gained(node):
            return await self._with_or_without_parent(node, grafted)
        return grafted

    async def _graft_again(self, node: Node, before: str, after: str) -> str | None:
        """Its own change alone, since a node that was dropped is among the trunk's ancestors."""
        session = self._session
        trunk = session.state.trunk
        if before == trunk:
            return after
        git_tree = await in_thread(lambda: session.repository.graft(before, after, trunk))
        return await commit_for_node(session, git_tree, trunk, node) if git_tree else None

    async def _with_or_without_parent(self, node: Node, stacked: str) -> str:
        """A gain made on a parent that did harm may be worth more alone."""
        session = self._session
        sign = session.tree.sign
        trunk = session.state.trunk
        seed = session.state.attempts[node.id].seed
        start = node.start
        change = node.commit
        trunk_dev = (await session.scorer.trusted(node.id, trunk, "dev", seed)).score
        assert start and change and node.start_dev is not None and trunk_dev is not None
        if sign * (node.start_dev - trunk_dev) >= 0:
            return stacked
        git_tree = await in_thread(lambda: session.repository.graft(start, change, trunk))
        if not git_tree:
            return stacked
        alone = await commit_for_node(session, git_tree, trunk, node)
        with_parent = (await session.scorer.dev(node.id, stacked, seed)).score
        without_parent = (await session.scorer.dev(node.id, alone, seed)).score
        if without_parent is None:
            return stacked
        return alone if with_parent is None or sign * (without_parent - with_parent) > 0 else stacked

    def _may_replace_trunk(self, node: Node) -> bool:
        """Whether a change that can't be grafted stands alone: against its one rival, or with no redo to come."""
        state = self._session.state
        attempt = state.attempts[node.id]
        rivals = sum((state.attempts[each.id].judged_at or 0) > attempt.started_at for each in state.merged)
        return rivals == 1 or bool(attempt.retries) or state.steering.stopping or state.ledger.out_of_attempts()

    async def _check_claim(self, node: Node, candidate: str, before: Reading, after: Reading) -> Failure | None:
        """Records any doubt of its gain, and says why it is refused. This uses dev alone, so agents may be told."""
        assert before.score is not None and after.score is not None
        session = self._session
        try:
            saving = await savings.measure_saving(session, node, candidate, "dev")
        except CandidateFailedError as error:
            return error.failure
        refused = savings.is_false(saving)
        doubt = savings.doubt_of(session, saving, before.score, after.score) or doubt_of_items(before, after)
        if doubt != session.state.attempts[node.id].doubt or refused:
            session.journal.emit(events.Doubted(node.id, doubt, refused))
        if saving and refused:
            text = f"{savings.explain(saving)}, so it may be forged: work that moves past the clock is no gain."
            return Failure(text, Cause.FORGED)
        return None

    async def _trial(self, node: Node, candidate: str) -> GateEvidence | Decision:
        """The evidence or, if more looks at dev alone were enough to refuse it, that decision."""
        session = self._session
        split = session.task.evaluate.gate_split
        afresh = bool(session.state.attempts[node.id].retries)
        try:
            decision = await run_trial(session, node.id, session.state.trunk, candidate, afresh=afresh)
            if decision.outcome in REASONS_ON_DEV:
                return decision
            evidence = evidence_for(session, decision, candidate)
            if decision.keep and (fault := await self._fault_of_winner(node, candidate)):
                evidence["merge"] = False
                evidence["note"] = fault
        except CandidateFailedError as error:
            return GateEvidence(split=split, merge=False, note=error.failure.text, log=clip(error.log, LOG_CHARACTERS))
        return evidence

    async def _fault_of_winner(self, node: Node, candidate: str) -> str | None:
        session = self._session
        saving = await savings.measure_saving(session, node, candidate, session.task.evaluate.gate_split)
        if saving and savings.is_false(saving):
            return f"{savings.explain(saving)}. gate.process_time turns this off."
        failures = await unreliability(session, node.id, candidate)
        if failures:
            session.journal.emit(events.FoundUnreliable(node.id))
        return failures

    def _refuse_on_dev(self, node: Node, decision: Decision) -> None:
        reason = REASONS_ON_DEV[decision.outcome]
        if decision.outcome is Outcome.NO_BETTER_ON_DEV and decision.gain > 0:
            reason = WITHIN_NOISE
        self.close(node, "done", reason)

    def _redo(self, node: Node, why: str) -> None:
        if not self._has_gained(node) and not self._session.state.attempts[node.id].stacked:
            self.close(node, "done", NO_BETTER_THAN_START)
            return
        self.close(node, "done", f"{why} {REDO}")
        rationale = f"{node.id} gained on an older trunk. {one_line(node.summary, SUMMARY_CHARACTERS)}".strip()
        self._session.journal.emit(events.Proposed(node.id, node.hypothesis, REDO_PRIOR, node.plan, rationale))

    def _cost(self, node: Node) -> float:
        session = self._session
        ledger = session.state.ledger
        return ledger.cost(ledger.by_node[node.id], session.journal.record.seconds, session.task.search.parallel)

    def _record(self, judged: events.Judged) -> None:
        session = self._session
        session.journal.emit(judged)
        session.scorer.update_noise()
        # The policy has heard of a retried node once, and only a merge is news.
        if session.state.attempts[judged.node].retries and judged.status != "merged":
            return
        for prune in session.policy.tell(session.tree[judged.node]):
            session.journal.emit(events.Pruned(prune.node, prune.reason))
