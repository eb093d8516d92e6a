"""Step 4, dispatch: one executor, one hypothesis, one workspace. The harness hands in the best round."""

import logging
import re

from sapwood.agents.interfaces import Report
from sapwood.agents.replies import text_of
from sapwood.engine.attempt_workspace import MAX_LEFT_OUT, RunningAttempt
from sapwood.engine.commits import graft_on_trunk
from sapwood.engine.session import Session
from sapwood.errors import OutageError
from sapwood.models.errors import BudgetSpentError
from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.text import list_some, one_line

logger = logging.getLogger(__name__)

# Like failures in a row that show the executor itself to be at fault.
MAX_BREAKDOWNS = 4
NO_CHANGE = "It changed no editable file."
# Of the list of files that were left out, in a failed attempt's reason.
LEFT_OUT_CHARACTERS = 300


async def run_attempt(session: Session, node: Node) -> None:
    """Raises `BudgetSpentError`, leaving the attempt to a resume, if the budget ends before it has a score."""
    if node.start is None:
        await _record_start(session, node)
    assert node.start

    # Only after a resume is there a report or a last commit already.
    commit = node.last_commit or node.start
    reported = session.state.attempts[node.id].report
    if reported:
        commit = reported.commit
    logger.debug("node %s opens its workspace at %s, after %d rounds", node.id, commit, len(node.rounds))

    async with session.pool.workspace(commit) as workspace:
        attempt = RunningAttempt(session, workspace, node)
        try:
            if reported:
                report = Report(reported.summary, reported.insight)
            else:
                report = await _run_executor(session, attempt)
        except BudgetSpentError as limit:
            logger.debug("node %s is cut short: %s", node.id, limit)
            if not await attempt.salvage():
                raise
            report = Report("The run ended before the executor had finished.")
        else:
            report = await attempt.finish(report)

    if report.failure or not node.rounds:
        await session.scorer.require_working_trunk(node.id)
    _hand_in(session, attempt, report)


def _hand_in(session: Session, attempt: RunningAttempt, report: Report) -> None:
    node = attempt.node
    handed_in = events.HandedIn(
        node=node.id,
        commit=None,
        dev=None,
        reason=None,
        summary=text_of(report.summary),
        insight=text_of(report.insight),
        left_out=sorted({*node.left_out, *attempt.left_out})[:MAX_LEFT_OUT],
        cause=attempt.refusal_cause,
    )
    best = attempt.best()
    if best and not report.failure:
        handed_in.commit = best.commit
        handed_in.dev = best.dev
    else:
        handed_in.reason = _why_it_failed(attempt, report)
    logger.debug("node %s hands in commit %s, dev %s", node.id, handed_in.commit, handed_in.dev)
    session.journal.emit(handed_in)


def _why_it_failed(attempt: RunningAttempt, report: Report) -> str | None:
    if report.failure:
        return report.failure
    if attempt.node.rounds:
        return attempt.node.rounds[-1].failure
    if attempt.left_out:
        return f"{NO_CHANGE} Left out: {one_line(list_some(attempt.left_out), LEFT_OUT_CHARACTERS)}."
    return NO_CHANGE


async def _run_executor(session: Session, attempt: RunningAttempt) -> Report:
    async with session.deadlines.for_agent():
        report = await session.team.executor.attempt(attempt)
        if report.killed:
            # The kernel does that when memory runs short, which says nothing of the hypothesis.
            logger.debug("the executor of node %s was killed, and runs again", attempt.node.id)
            await attempt.restore_best()
            report = await session.team.executor.attempt(attempt)
    _require_working_executor(session, report)
    return report


def _require_working_executor(session: Session, report: Report) -> None:
    """One that breaks down in the same way at every hypothesis, as when its own model is down, is itself at fault."""
    breakdowns = session.breakdowns
    # Numbers, such as times and ids, differ between failures of one kind.
    kind = re.sub(r"\d+", "", report.failure or "")
    if kind not in breakdowns:
        breakdowns.clear()
    if kind:
        breakdowns.append(kind)
    if len(breakdowns) >= MAX_BREAKDOWNS:
        raise OutageError(f"The executor has failed in the same way {len(breakdowns)} times in a row. {report.failure}")


async def _record_start(session: Session, node: Node) -> None:
    """It starts where the policy asked, or from the trunk if that code can't be scored."""
    seed = session.state.attempts[node.id].seed
    trunk = session.state.trunk
    start = await _wanted_start(session, node) or trunk

    reading = None
    if start != trunk:
        reading = await session.scorer.dev(node.id, start, seed)
    if reading is None or reading.failure:
        start = trunk
        reading = await session.scorer.trusted(node.id, trunk, "dev", seed)

    assert reading.score is not None
    stacked = start != trunk
    logger.debug("node %s starts from %s (dev %s, stacked: %s)", node.id, start, reading.score, stacked)
    session.journal.emit(
        events.Started(node=node.id, start=start, start_dev=reading.score, stacked=stacked, trunk=trunk)
    )


async def _wanted_start(session: Session, node: Node) -> str | None:
    """None stands for the trunk."""
    tree = session.tree
    parent = tree[node.parent or node.id]
    base = session.state.attempts[node.id].base
    if base == "parent":
        return next(ancestor.commit for ancestor in reversed(tree.path(parent)) if ancestor.commit)
    parent_is_unmerged = parent.status == "done" and parent is not tree.root
    if base == "stack" and parent_is_unmerged:
        return await graft_on_trunk(session, parent)
    return None
