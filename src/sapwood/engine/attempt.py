"""Step 4, dispatch: one executor, one hypothesis, one workspace. The harness hands in the best round."""

import errno
import os
import re

from sapwood.agents.interfaces import Feedback, Report
from sapwood.agents.replies import text_of
from sapwood.engine.agent_workspace import SandboxedWorkspace, evidence_of
from sapwood.engine.session import Session
from sapwood.errors import OutageError
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.folder import RefusedChangeError
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.snapshot import ForbiddenChangeError, cause_of, snapshot_of
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Cause, Failure
from sapwood.models.errors import BudgetSpentError, RefusedError
from sapwood.search.tree import Node, Round
from sapwood.store import events
from sapwood.text import clip, count, list_some, number, one_line

FEEDBACK_CHARACTERS = 3_000
MAX_LEFT_OUT = 100
MAX_BREAKDOWNS = 4
NO_CHANGE = "It changed no editable file."


async def run_attempt(session: Session, node: Node) -> None:
    """Raises `BudgetSpentError`, leaving the attempt to a resume, if the budget ends before it has a score."""
    if node.start is None:
        await _choose_start(session, node)
    assert node.start
    reported = session.state.attempts[node.id].report
    async with session.pool.workspace(reported.commit if reported else node.last_commit or node.start) as workspace:
        bench = RunningAttempt(session, workspace, node)
        try:
            if reported:
                report = Report(reported.summary, reported.insight)
            else:
                report = await _execute(session, bench)
        except BudgetSpentError:
            if not await bench.salvage():
                raise
            report = Report("The run ended before the executor had finished.")
        else:
            report = await bench.finish(report)
    best = None if report.failure else bench.best()
    if report.failure or not node.rounds:
        await session.scorer.require_working_trunk(node.id)
    unchanged = NO_CHANGE + f" Left out: {one_line(list_some(bench.left_out), 300)}." * bool(bench.left_out)
    failure = report.failure or (node.rounds[-1].failure if node.rounds else unchanged)
    session.journal.emit(
        events.HandedIn(
            node=node.id,
            commit=best.commit if best else None,
            dev=best.dev if best else None,
            reason=None if best else failure,
            summary=text_of(report.summary),
            insight=text_of(report.insight),
            left_out=sorted({*node.left_out, *bench.left_out})[:MAX_LEFT_OUT],
            cause=bench.refusal_cause,
        )
    )


async def _execute(session: Session, bench: "RunningAttempt") -> Report:
    async with session.agents_time():
        report = await session.team.executor.attempt(bench)
        if report.killed:
            # The kernel does that when memory runs short, which says nothing of the hypothesis.
            await bench.restore_best()
            report = await session.team.executor.attempt(bench)
    _require_working_executor(session, report)
    return report


def _require_working_executor(session: Session, report: Report) -> None:
    """One that breaks down in the same way at every hypothesis, as when its own model is down, is itself at fault."""
    breakdowns = session.breakdowns
    kind = report.failure and re.sub(r"\d+", "", report.failure)
    if not kind or kind not in breakdowns:
        breakdowns.clear()
    if kind:
        breakdowns.append(kind)
    if len(breakdowns) >= MAX_BREAKDOWNS:
        raise OutageError(f"The executor has failed in the same way {len(breakdowns)} times in a row. {report.failure}")


async def _choose_start(session: Session, node: Node) -> None:
    attempt, tree, trunk = session.state.attempts[node.id], session.tree, session.state.trunk
    parent, start = tree[node.parent or node.id], trunk
    if attempt.base == "parent":
        start = next(each.commit for each in reversed(tree.path(parent)) if each.commit)
    elif attempt.base == "stack" and parent.status == "done" and parent is not tree.root:
        start = await session.on_trunk(parent) or trunk
    reading = None if start == trunk else await session.scorer.dev(node.id, start, attempt.seed)
    if reading is None or reading.failure:
        start, reading = trunk, await session.scorer.trusted(node.id, trunk, "dev", attempt.seed)
    start_dev = reading.score
    assert start_dev is not None
    session.journal.emit(
        events.Started(node=node.id, start=start, start_dev=start_dev, stacked=start != trunk, trunk=trunk)
    )


class RunningAttempt(SandboxedWorkspace):
    def __init__(self, session: Session, workspace: Workspace, node: Node) -> None:
        super().__init__(session, workspace, session.task.executor.timeout, f"node {node.id}")
        self.tree = session.tree
        self.node = node
        self.left_out: list[str] = []
        # Set if it ends on a change that is refused.
        self.refusal_cause: Cause | None = None

    @property
    def rounds_left(self) -> int:
        search, best = self._session.task.search, self.best()
        aims = search.episode and search.target is not None
        if aims and best and self.tree.sign * ((best.dev or 0) - (search.target or 0)) >= 0:
            return 0
        gains = [self._gain(each) for each in self.node.rounds]
        return max(
            0,
            self._session.policy.rounds_left(gains, self._session.task.search.rounds, self._session.scorer.noise),
        )

    def best(self) -> Round | None:
        scored = [each for each in self.node.rounds if each.dev is not None]
        return max(scored, key=lambda each: self._gain(each) or 0.0, default=None)

    def write(self, path: str, text: str) -> None:
        located = self._locate(path)
        if not self._settings.rules.editable(located) and os.path.exists(self._workspace.root / located):
            self._session.journal.emit(events.WriteRefused(self.node.id))
            raise RefusedError(f"{self._settings.rules.explain(located)}.")
        try:
            self._workspace.write(located, text.encode(errors="replace"))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise RefusedError(f"{path} can't be written: {error.strerror}.") from None

    async def evaluate(self) -> Feedback:
        node, before = self.node, self.best()
        try:
            commit = await self._commit()
        except RefusedChangeError as refusal:
            result, text = (
                self._record(None, Reading(failure=Failure(str(refusal), cause_of(refusal)))),
                f"Refused. {refusal}",
            )
            if isinstance(refusal, ForbiddenChangeError):
                paths = refusal.paths
                await in_thread(lambda: self._workspace.put_back(paths))
                text += " That has been undone."
            return Feedback(result, False, f"{text}\n{self._allowance()}")
        reading = await self._session.scorer.dev(node.id, commit, self._session.state.attempts[node.id].seed)
        if commit == node.start:
            # Looking at the log before the first edit is good practice, and costs no round.
            text = f"Unchanged from the start, which scores {number(node.start_dev)}."
            return Feedback(Round(commit, node.start_dev), False, self._with_log(text, reading))
        result = self._record(commit, reading)
        gain = self._gain(result)
        improved = gain is not None and gain > max(0.0, (before and self._gain(before)) or 0.0)
        text = (
            reading.failure.text
            if reading.failure
            else (
                f"{self._session.task.metric} {number(result.dev)}; gain on the start {number(gain, signed=True)}"
                + (f" (noise ±{self._session.scorer.noise:.2g})" if self._session.scorer.noise else "")
                + (", the best so far." if improved else ", not the best so far.")
            )
        )
        return Feedback(result, improved, self._with_log(text, reading))

    async def restore_best(self) -> None:
        best = self.best()
        commit = best.commit if best and (self._gain(best) or 0) > 0 else self.node.start
        assert commit
        await in_thread(lambda: self._workspace.reset(commit))

    async def finish(self, report: Report) -> Report:
        """Score edits that were never evaluated, and fail an attempt that ends on a forbidden change."""
        if report.failure:
            return report
        try:
            await self._score_last_edits(report)
        except RefusedChangeError as refusal:
            if isinstance(refusal, ForbiddenChangeError) or not self.best():
                self.refusal_cause = cause_of(refusal)
                return Report(report.summary, report.insight, str(refusal))
        last = self.node.rounds[-1] if self.node.rounds else None
        return Report(report.summary, report.insight, last.failure) if last and not last.commit else report

    async def salvage(self) -> bool:
        """Whether an attempt that was cut short has a score to hand in."""
        try:
            await self._score_last_edits(None)
        except RefusedChangeError:
            return False
        return self.best() is not None

    async def _score_last_edits(self, report: Report | None) -> None:
        """Without a report the edits may be half done, so their failure is not recorded."""
        node, commit = self.node, await self._commit()
        if commit != node.start and all(commit != each.commit for each in node.rounds):
            if report:
                words = {"summary": text_of(report.summary), "insight": text_of(report.insight)}
                self._session.journal.emit(events.Reported(node=node.id, commit=commit, **words))
            reading = await self._session.scorer.dev(node.id, commit, self._session.state.attempts[node.id].seed)
            if report or not reading.failure:
                self._record(commit, reading)

    async def _commit(self) -> str:
        workspace, node, git_tree_of = self._workspace, self.node, self._settings.repository.git_tree_of
        assert node.start and workspace.commit
        tree, left_out = await in_thread(lambda: snapshot_of(workspace))
        self.left_out = [self._settings.secrets.redact(path) for path in left_out]
        known = (node.start, workspace.commit, *(each.commit for each in node.rounds))
        commit = next((each for each in known if each and git_tree_of(each) == tree), None)
        return commit or await self._session.commit(tree, node.start, node)

    def _record(self, commit: str | None, reading: Reading) -> Round:
        failure = reading.failure.text if reading.failure else None
        if failure and (last_words := reading.log.strip().rpartition("\n")[2]):
            failure += f" Its last line: {one_line(last_words, 200)}"
        self._session.journal.emit(
            events.RoundScored(
                node=self.node.id,
                commit=commit,
                dev=reading.score,
                failure=failure,
                cause=reading.failure.cause if reading.failure else None,
                left_out=self.left_out[:MAX_LEFT_OUT],
            )
        )
        return self.node.rounds[-1]

    def _gain(self, result: Round) -> float | None:
        assert self.node.start_dev is not None
        return None if result.dev is None else self.tree.sign * (result.dev - self.node.start_dev)

    def _with_log(self, text: str, reading: Reading) -> str:
        left_out = self.left_out and f"Not editable or ignored, so left out: {one_line(list_some(self.left_out), 400)}."
        log = clip(evidence_of(reading), FEEDBACK_CHARACTERS)
        return "\n".join(filter(None, (text, log, left_out or "", self._allowance())))

    def _allowance(self) -> str:
        left = self.rounds_left
        return f"{count(left, 'round')} left." if left else "No rounds are left. Give your report."
