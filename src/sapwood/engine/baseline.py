"""Before the search, prove the baseline. After its data has changed, measure again what later scores compare with."""

import asyncio

from sapwood.engine.diagnosis import BaselineFailedError
from sapwood.engine.session import Session
from sapwood.errors import UsageError
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.workspace.held_files import ChangedFilesError
from sapwood.models.errors import BudgetSpentError
from sapwood.search.gate.schedule import FEWEST_FOR_RUN, baseline_repeats
from sapwood.search.tree import ROOT, Node
from sapwood.store import events
from sapwood.store.documents import StoredRound
from sapwood.text import count, duration

UNWATCHED = "what setup makes, or sandbox.read"


async def measure_baseline(session: Session) -> None:
    """Twice on each split that the search uses, which shows whether the score varies. A small budget has fewer."""
    _require_evaluations(session)
    if session.task.evaluate.check:
        await _prove(session, "check", "check")
    first = await _prove(session, "dev", "baseline/dev/0")
    _require_time(session, first)
    for split, label in _plan(session)[1:]:
        await _prove(session, split, label)
    session.scorer.update_noise()
    assert first.score is not None
    session.journal.emit(events.BaselineScored(first.score))


def _plan(session: Session) -> list[tuple[str, str]]:
    """Each evaluation's split, and the label of its seed."""
    repeats = baseline_repeats(session.scorer.costs.evaluations_in_budget())
    plan = []
    for split, times in zip(session.task.evaluate.search_splits, repeats, strict=False):
        plan += [(split, f"baseline/{split}/{number}") for number in range(times)]
    return plan


async def _prove(session: Session, split: str, label: str) -> Reading:
    scorer = session.scorer
    try:
        async with asyncio.timeout(scorer.costs.seconds_left()):
            reading = await scorer.baseline(split, scorer.seed(label))
    except TimeoutError:
        raise UsageError(f"{_too_short(session)}: it ran out while scoring the baseline. Raise budget.time.") from None
    except BudgetSpentError as limit:
        total = session.state.ledger.total
        spent = (
            count(total.evaluations, "evaluation") if limit.args[0] == "evaluations" else count(total.tokens, "token")
        )
        raise UsageError(f"Scoring the baseline used up budget.{limit}, after {spent}. Raise it.") from None
    if reading.failure:
        raise BaselineFailedError(reading, session.pool.settings)
    return reading


def _require_evaluations(session: Session) -> None:
    limit = session.state.ledger.limits.evaluations
    if limit is not None and limit < FEWEST_FOR_RUN:
        raise UsageError(
            f"A budget of {count(limit, 'evaluation')} is too small for one attempt: the baseline, the attempt and "
            f"the final measurement take two each. Raise budget.evaluations (--evaluations) to {FEWEST_FOR_RUN}."
        )


def _require_time(session: Session, first: Reading) -> None:
    left = session.scorer.costs.seconds_left()
    needed = first.seconds * FEWEST_FOR_RUN
    if left is not None and left < needed:
        raise UsageError(
            f"{_too_short(session)}: an evaluation takes {duration(first.seconds)}, and the baseline, the gate "
            f"and the final measurement need {duration(needed)} more. Raise budget.time (--time)."
        )


def _too_short(session: Session) -> str:
    return f"A time budget of {duration(session.state.ledger.limits.time or 0)} is too small for one attempt"


async def bring_scores_up_to_date(session: Session) -> str | None:
    """Before a run goes on. Returns the limit that left no room for that, if one did."""
    task = session.task
    state = session.state
    # Neither what `setup` makes nor a folder outside is watched, so the scores themselves must tell.
    may_differ = task.evaluate.setup or task.sandbox.read
    try:
        if state.scores_outdated:
            async with asyncio.timeout(session.scorer.costs.seconds_left()):
                await _measure_afresh(session)
        elif may_differ and await session.scorer.trunk_has_moved():
            session.journal.record.outdate_measurements()
            session.journal.emit(events.FilesLent(state.lent, [UNWATCHED]))
            raise ChangedFilesError([UNWATCHED])
    except TimeoutError:
        return "time"
    except BudgetSpentError as limit:
        return str(limit)
    return None


async def _measure_afresh(session: Session) -> None:
    scorer = session.scorer
    state = session.state
    if session.task.evaluate.check:
        await scorer.trusted(ROOT, state.baseline, "check", scorer.seed("check"))
    readings = [
        await scorer.trusted(ROOT, state.baseline, split, scorer.seed(label)) for split, label in _plan(session)
    ]
    scorer.update_noise()
    for node in (*state.merged[-1:], *session.tree.running.values()):
        if node.start:
            await _rescore(session, node, node.start)
    assert readings[0].score is not None
    session.journal.emit(events.BaselineScored(readings[0].score))


async def _rescore(session: Session, node: Node, start: str) -> None:
    scorer = session.scorer
    seed = session.state.attempts[node.id].seed
    start_dev = (await scorer.trusted(node.id, start, "dev", seed)).score
    dev = node.dev
    reason = node.reason
    rounds = [StoredRound(commit=each.commit, dev=each.dev, failure=each.failure) for each in node.rounds]
    if node.status == "merged" and node.commit:
        dev = (await scorer.trusted(node.id, node.commit, "dev", seed)).score
    else:
        for each in rounds:
            if not each["commit"]:
                continue
            reading = await scorer.dev(node.id, each["commit"], seed)
            each["dev"] = reading.score
            each["failure"] = reading.failure.text if reading.failure else None
            if each["commit"] == node.commit:
                dev = each["dev"]
                reason = each["failure"]
    session.journal.emit(events.Rescored(node.id, rounds, start_dev, dev, reason))
