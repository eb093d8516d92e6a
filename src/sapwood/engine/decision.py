"""Step 6, decide: a change merges only if the very tree that would be the trunk clears the gate and a review."""

import asyncio
import math
import posixpath
from dataclasses import asdict
from functools import partial
from typing import cast

from sapwood.agents.interfaces import Change
from sapwood.engine import savings
from sapwood.engine.agent_workspace import SandboxedWorkspace, evidence_of
from sapwood.engine.commits import commit_for_node, graft_on_trunk, move_branch
from sapwood.engine.item_check import doubt_of_items
from sapwood.engine.session import Session
from sapwood.engine.side_by_side import CandidateFailedError, compare
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.threads import in_thread
from sapwood.failure import Cause, Failure
from sapwood.models.errors import BudgetSpentError
from sapwood.search.tree import Node, Status
from sapwood.store import events
from sapwood.store.documents import GateEvidence, StoredReview
from sapwood.text import clip, one_line

# All that an agent ever learns from a trial that went badly, whatever the cause.
NOT_CONFIRMED = "The gate did not confirm the gain."
UNDER_MIN_GAIN = "Its gain on dev is under gate.min_gain."
UNDER_MEAN = "No better on dev than the trunk's mean."
CONFLICT = "It conflicts with a change that merged meanwhile."
REDO = "Queued to be redone on the new trunk."
REDO_PRIOR = 0.8


class Judge:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._one_at_a_time = asyncio.Lock()

    async def decide(self, node: Node) -> None:
        session, gain = self._session, self._session.tree.gain(node)
        if gain is None or node.dev is None or node.start_dev is None:
            return self.close(node, "failed")
        # A stacked change may trail an overfit parent and still beat the trunk, so it always goes on.
        if (
            not session.state.attempts[node.id].stacked
            and gain <= 0
            and not session.scorer.gate.screen(node.dev, node.start_dev)
        ):
            return self.close(node, "done", reason="No better on dev than the code that it started from.")
        async with self._one_at_a_time:
            await self._challenge_trunk(node)
            if node.status == "merged":
                await move_branch(session)
        return None

    async def _challenge_trunk(self, node: Node) -> None:
        session, state, scorer = self._session, self._session.state, self._session.scorer
        attempt = state.attempts[node.id]
        candidate = node.commit if attempt.base == "parent" else await graft_on_trunk(session, node)
        if conflicts := candidate is None:
            if not self._may_replace_trunk(node):
                return self._redo(node, CONFLICT)
            candidate = node.commit
        assert candidate
        if attempt.base == "stack" and attempt.stacked and not conflicts:
            candidate = await self._with_or_without_parent(node, candidate)
        tree = session.repository.git_tree_of(candidate)
        if tree in (state.trunk_git_tree, state.baseline_git_tree) or tree in state.judged:
            twin = state.judged.get(tree, "the baseline")
            return self.close(node, "done", reason=f"The same code as {twin}, so it gets no second chance.")
        session.journal.emit(events.Challenged(node=node.id, commit=candidate, tree=tree))
        reading = await scorer.dev(node.id, candidate, attempt.seed)
        if reading.score is None:
            return self._redo(node, "It fails together with a change that merged meanwhile.")
        trunk_reading = await scorer.trusted(node.id, state.trunk, "dev", attempt.seed)
        trunk = trunk_reading.score
        assert trunk is not None
        if not scorer.gate.screen(reading.score, trunk):
            if conflicts:
                return self._redo(node, CONFLICT)
            reason = "No better on dev than the trunk."
            if session.tree.sign * (reading.score - trunk) > 0:
                reason = UNDER_MIN_GAIN if session.task.gate.min_gain else UNDER_MEAN
            return self.close(node, "done", reason=reason)
        if refusal := await self._check_claim(node, candidate, trunk_reading, reading):
            return self.close(node, "pruned", reason=refusal.text, cause=refusal.cause, candidate_tree=tree)
        if not await self._trial(node, candidate):
            return self.close(node, "done", reason=NOT_CONFIRMED, candidate_tree=tree)
        if not attempt.review or attempt.review["tree"] != tree:
            await self._review(node, candidate, trunk, reading)
        if attempt.review and not attempt.review["approved"]:
            reason = f"The review refused it: {attempt.review['reason']}"
            return self.close(node, "pruned", reason=reason, candidate_tree=tree)
        if session.task.search.approve in ("merges", "both"):
            await self._wait_for_approval(node, tree)
        await session.pool.settings.held_files.require_unchanged(now=True)
        merged = events.Judged(
            node.id, "merged", self._cost(node), candidate_tree=tree, commit=candidate, dev=reading.score
        )
        if candidate != node.commit:
            merged.start = state.trunk
            merged.start_dev = trunk
        return self._record(merged)

    async def _wait_for_approval(self, node: Node, tree: str) -> None:
        steering = self._session.state.steering
        if not steering.allows_merge(node.id, tree):
            self._session.journal.emit(events.ApprovalAwaited(node=node.id, what="merge"))
        while not steering.allows_merge(node.id, tree):
            if steering.stopping:
                raise BudgetSpentError("stopped")
            await asyncio.sleep(0.1)

    async def _with_or_without_parent(self, node: Node, stacked: str) -> str:
        """A gain made on a parent that did harm may be worth more alone."""
        session, tree, trunk = self._session, self._session.tree, self._session.state.trunk
        start, change, seed = node.start, node.commit, session.state.attempts[node.id].seed
        assert start and change and node.start_dev is not None
        if (tree.gain(node) or 0) <= 0:
            return stacked
        if tree.sign * (node.start_dev - ((await session.scorer.trusted(node.id, trunk, "dev", seed)).score or 0)) >= 0:
            return stacked
        if not (grafted := await in_thread(lambda: session.repository.graft(start, change, trunk))):
            return stacked
        options = (stacked, await commit_for_node(session, grafted, trunk, node))
        scores = {each: (await session.scorer.dev(node.id, each, seed)).score for each in options}
        return max(options, key=lambda each: -math.inf if (score := scores[each]) is None else tree.sign * score)

    def _may_replace_trunk(self, node: Node) -> bool:
        """Whether a change that can't be grafted stands alone: against its one rival, or with no redo to come."""
        state = self._session.state
        began = state.attempts[node.id].started_at
        rivals = sum((state.attempts[each.id].judged_at or 0) > began for each in state.merged)
        return rivals == 1 or state.steering.stopping or state.ledger.out_of_attempts()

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
            session.journal.emit(events.Doubted(node=node.id, doubt=doubt, refused=refused))
        if saving and refused:
            text = f"{savings.explain(saving)}, so it may be forged: work that moves past the clock is no gain."
            return Failure(text, Cause.FORGED)
        return None

    async def _trial(self, node: Node, candidate: str) -> bool:
        session, state, split = self._session, self._session.state, self._session.task.evaluate.gate_split
        looks = partial(
            session.scorer.gate.trial, split, state.trunk_git_tree, session.repository.git_tree_of(candidate)
        )
        try:
            verdict, scores = await compare(session, node.id, looks, split, state.trunk, candidate, "trial")
            evidence = cast(GateEvidence, {"split": split, **asdict(verdict), "scores": scores})
            saving = await savings.measure_saving(session, node, candidate, split) if verdict.merge else None
            if saving and savings.is_false(saving):
                evidence |= {"merge": False, "note": f"{savings.explain(saving)}. gate.process_time turns this off."}
        except CandidateFailedError as error:
            evidence = GateEvidence(split=split, merge=False, note=error.failure.text, log=clip(error.log, 3000))
        session.journal.emit(events.Gated(node=node.id, evidence=evidence))
        return bool(evidence["merge"])

    async def _review(self, node: Node, candidate: str, trunk_dev: float, reading: Reading) -> None:
        session, state, repository = self._session, self._session.state, self._session.repository
        if not (reviewer := session.team.reviewer):
            return
        nodes = [node]
        while state.attempts[nodes[0].id].stacked and nodes[0].parent in state.attempts:
            nodes.insert(0, session.tree[nodes[0].parent])
        settings = session.pool.settings
        assert reading.score is not None
        change = Change(
            nodes=nodes,
            diff=settings.secrets.redact(await in_thread(lambda: repository.diff(state.trunk, candidate))),
            replaces_trunk=await in_thread(lambda: repository.merge_base(state.trunk, candidate)) != state.trunk,
            trunk_dev=trunk_dev,
            dev=reading.score,
            dev_log=evidence_of(reading),
            evaluator=[posixpath.relpath(f"/{path}", f"/{settings.rules.folder}") for path in settings.rules.scoring],
            doubt=state.attempts[node.id].doubt,
        )
        async with session.pool.workspace(candidate) as workspace:
            desk = SandboxedWorkspace(
                session, workspace, session.task.coordinator.timeout, f"the reviewer of {node.id}"
            )
            review = await reviewer.review(desk, session.tree, change)
        if review:
            session.journal.emit(
                events.Reviewed(
                    node=node.id,
                    review=StoredReview(
                        approved=review.approved, reason=review.reason, tree=repository.git_tree_of(candidate)
                    ),
                )
            )

    def _redo(self, node: Node, why: str) -> None:
        self.close(node, "done", reason=f"{why} {REDO}")
        self._session.journal.emit(
            events.Proposed(
                parent=node.id,
                hypothesis=node.hypothesis,
                prior=REDO_PRIOR,
                plan=node.plan,
                rationale=f"{node.id} gained on an older trunk. {one_line(node.summary, 400)}".strip(),
            )
        )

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

    def _cost(self, node: Node) -> float:
        session = self._session
        ledger = session.state.ledger
        return ledger.cost(ledger.by_node[node.id], session.journal.record.seconds, session.task.search.parallel)

    def _record(self, judged: events.Judged) -> None:
        session = self._session
        session.journal.emit(judged)
        session.scorer.update_noise()
        for prune in session.policy.tell(session.tree[judged.node]):
            session.journal.emit(events.Pruned(prune.node, prune.reason))
