"""The executor's workspace, and its rounds: each is a commit of the workspace, scored on dev."""

import errno
import logging
import os
from dataclasses import replace
from statistics import mean

from sapwood.agents.interfaces import NO_ROUNDS_LEFT, Feedback, Report
from sapwood.agents.replies import text_of
from sapwood.engine.agent_workspace import SandboxedWorkspace, evidence_of
from sapwood.engine.commits import commit_for_node
from sapwood.engine.session import Session
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.folder import RefusedChangeError
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.snapshot import ForbiddenChangeError, cause_of, snapshot_of
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Cause, Failure
from sapwood.models.errors import RefusedError
from sapwood.search.tree import Node, Round
from sapwood.store import events
from sapwood.text import clip, count, list_some, number, one_line

logger = logging.getLogger(__name__)

# In a round's feedback: of the dev log, and of the list of files that were left out.
LOG_CHARACTERS = 3_000
LEFT_OUT_CHARACTERS = 400
# Of the log's last line, in a failed round's reason.
LAST_LINE_CHARACTERS = 200
# Left-out paths that one event stores.
MAX_LEFT_OUT = 100
# With fewer degrees of freedom, the noise may be off by a factor of two or more.
KNOWN_NOISE = 4


class RunningAttempt(SandboxedWorkspace):
    """Implements `agents.interfaces.AttemptWorkspace`. `best`, `finish` and `salvage` are for the harness."""

    def __init__(self, session: Session, workspace: Workspace, node: Node) -> None:
        super().__init__(session, workspace, session.task.executor.timeout, f"node {node.id}")
        self.tree = session.tree
        self.node = node
        # Changed files that the latest commit does not hold, as they are ignored or not editable.
        self.left_out: list[str] = []
        # Set if it ends on a change that is refused.
        self.refusal_cause: Cause | None = None
        self._has_seen_start = False

    @property
    def rounds_left(self) -> int:
        if self._has_solved_episode():
            return 0
        session = self._session
        gains = [self._gain(each) for each in self.node.rounds]
        allowed = session.policy.rounds_left(gains, session.task.search.rounds, session.scorer.noise)
        return int(max(0, min(allowed, session.scorer.costs.evaluations_for_rounds())))

    def best(self) -> Round | None:
        """Of code that was measured more than once, the last round counts. It holds the mean."""
        latest = {each.commit: each for each in self.node.rounds}
        scored = [each for each in latest.values() if each.dev is not None]
        return max(scored, key=self._gain_or_zero, default=None)

    def write(self, path: str, text: str) -> None:
        located = self._locate(path)
        rules = self._settings.rules
        if not rules.editable(located) and os.path.exists(self._workspace.root / located):
            self._session.journal.emit(events.WriteRefused(self.node.id))
            raise RefusedError(f"{rules.explain(located)}.")
        try:
            self._workspace.write(located, text.encode(errors="replace"))
        except OSError as error:
            # A full disk is not the executor's to mend.
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise RefusedError(f"{path} can't be written: {error.strerror}.") from None

    async def evaluate(self) -> Feedback:
        node = self.node
        best_before = self.best()
        try:
            commit = await self._commit()
        except RefusedChangeError as refusal:
            return await self._refuse(refusal)

        if commit == node.start:
            return await self._evaluate_start(commit)
        is_repeat = any(each.commit == commit for each in node.rounds)
        reading = await (self._score_again(commit) if is_repeat else self._score(commit))
        scores = self._scores_of(commit) if is_repeat else []
        if reading.failure or len(scores) < 2:
            this_round = self._record_round(commit, reading)
        else:
            this_round = self._record_round(commit, replace(reading, score=mean(scores)))
        improved = self.best() is this_round and self._gain_or_zero(this_round) > 0
        if best_before and best_before.commit != commit:
            improved = improved and self._gain_or_zero(this_round) > self._gain_or_zero(best_before)
        if reading.failure:
            return Feedback(this_round, improved, self._feedback_text(reading.failure.text, reading))
        headline = self._describe_score(this_round, improved=improved)
        if len(scores) > 1:
            headline = f"Measured again: {number(reading.score)}. As the mean of {len(scores)} scores, {headline}"
        return Feedback(this_round, improved, self._feedback_text(headline, reading))

    async def _evaluate_start(self, commit: str) -> Feedback:
        """Looking at the log before the first edit is good practice, and costs no round."""
        start_dev = self.node.start_dev
        headline = f"Unchanged from the start, which scores {number(start_dev)}."
        if self._has_seen_start and self._session.scorer.costs.evaluations_for_rounds() > 1:
            reading = await self._score_again(commit)
            headline += f" Measured again: {reading.failure or number(reading.score)}."
        else:
            reading = await self._score(commit)
            headline += " That was measured earlier; evaluate again for a new measurement."
        self._has_seen_start = True
        return Feedback(Round(commit, start_dev), False, self._feedback_text(headline, reading))

    async def restore_best(self) -> None:
        best = self.best()
        commit = self.node.start
        if best and self._gain_or_zero(best) > 0:
            commit = best.commit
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
        rounds = self.node.rounds
        # A round with no commit was refused.
        if rounds and not rounds[-1].commit:
            return Report(report.summary, report.insight, rounds[-1].failure)
        return report

    async def salvage(self) -> bool:
        """Whether an attempt that was cut short has a score to hand in."""
        try:
            await self._score_last_edits(None)
        except RefusedChangeError:
            return False
        return self.best() is not None

    def _has_solved_episode(self) -> bool:
        search = self._session.task.search
        if not search.episode or search.target is None:
            return False
        best = self.best()
        if best is None or best.dev is None:
            return False
        return self.tree.sign * (best.dev - search.target) >= 0

    async def _refuse(self, refusal: RefusedChangeError) -> Feedback:
        """A refused change costs a round."""
        failure = Failure(str(refusal), cause_of(refusal))
        this_round = self._record_round(None, Reading(failure=failure))
        headline = f"Refused. {refusal}"
        if isinstance(refusal, ForbiddenChangeError):
            paths = refusal.paths
            await in_thread(lambda: self._workspace.put_back(paths))
            headline += " That has been undone."
        return Feedback(this_round, False, f"{headline}\n{self._describe_rounds_left()}")

    async def _score_last_edits(self, report: Report | None) -> None:
        """Without a report the edits may be half done, so their failure is not recorded."""
        node = self.node
        commit = await self._commit()
        if commit == node.start or any(commit == each.commit for each in node.rounds):
            return
        # What is left of the evaluations is for gating the rounds that it has.
        if self.best() and self._session.scorer.costs.evaluations_for_rounds() < 1:
            return
        if report:
            self._session.journal.emit(
                events.Reported(node.id, commit, summary=text_of(report.summary), insight=text_of(report.insight))
            )
        reading = await self._score(commit)
        if report or not reading.failure:
            self._record_round(commit, reading)

    async def _commit(self) -> str:
        """A commit of the workspace as it stands: one that the attempt has already, if the files are the same."""
        workspace = self._workspace
        node = self.node
        assert node.start and workspace.commit
        git_tree, left_out = await in_thread(lambda: snapshot_of(workspace))
        self.left_out = [self._settings.secrets.redact(path) for path in left_out]
        round_commits = [each.commit for each in node.rounds]
        for commit in (node.start, workspace.commit, *round_commits):
            if commit and self._settings.repository.git_tree_of(commit) == git_tree:
                return commit
        return await commit_for_node(self._session, git_tree, node.start, node)

    async def _score(self, commit: str) -> Reading:
        seed = self._session.state.attempts[self.node.id].seed
        return await self._session.scorer.dev(self.node.id, commit, seed)

    async def _score_again(self, commit: str) -> Reading:
        scorer = self._session.scorer
        return await scorer.dev(self.node.id, commit, scorer.new_seed("dev", commit))

    def _scores_of(self, commit: str) -> list[float]:
        git_tree = self._settings.repository.git_tree_of(commit)
        return [each.score for each in self._session.scorer.gate.history.of(git_tree, "dev")]

    def _record_round(self, commit: str | None, reading: Reading) -> Round:
        node = self.node
        failure = None
        cause = None
        if reading.failure:
            failure = reading.failure.text
            cause = reading.failure.cause
        last_line = reading.log.strip().rpartition("\n")[2]
        if failure and last_line:
            failure += f" Its last line: {one_line(last_line, LAST_LINE_CHARACTERS)}"
        self._session.journal.emit(
            events.RoundScored(
                node=node.id,
                commit=commit,
                dev=reading.score,
                failure=failure,
                cause=cause,
                left_out=self.left_out[:MAX_LEFT_OUT],
            )
        )
        logger.debug(
            "node %s, round %d: commit %s, dev %s, failure %s", node.id, len(node.rounds), commit, reading.score, cause
        )
        return node.rounds[-1]

    def _gain(self, scored_round: Round) -> float | None:
        assert self.node.start_dev is not None
        if scored_round.dev is None:
            return None
        return self.tree.sign * (scored_round.dev - self.node.start_dev)

    def _gain_or_zero(self, scored_round: Round | None) -> float:
        if scored_round is None:
            return 0.0
        return self._gain(scored_round) or 0.0

    def _describe_score(self, scored_round: Round, *, improved: bool) -> str:
        gain = number(self._gain(scored_round), signed=True)
        text = f"{self._session.task.metric} {number(scored_round.dev)}; gain on the start {gain}"
        session = self._session
        noise = session.scorer.gate.seen_noise("dev", session.state.trunk_git_tree)
        if noise.sd and noise.df < KNOWN_NOISE:
            text += f" (noise roughly ±{noise.sd:.1g}, from few repeats)"
        elif noise.sd:
            text += f" (noise ±{noise.sd:.2g})"
        if improved:
            return f"{text}, the best so far."
        return f"{text}, not the best so far."

    def _feedback_text(self, headline: str, reading: Reading) -> str:
        parts = [headline, clip(evidence_of(reading), LOG_CHARACTERS)]
        if self.left_out:
            paths = one_line(list_some(self.left_out), LEFT_OUT_CHARACTERS)
            parts.append(f"Not editable or ignored, so left out: {paths}.")
        parts.append(self._describe_rounds_left())
        return "\n".join(part for part in parts if part)

    def _describe_rounds_left(self) -> str:
        if rounds_left := self.rounds_left:
            return f"{count(rounds_left, 'round')} left."
        return NO_ROUNDS_LEFT
