"""Before the search, prove the baseline. After it, measure the gain afresh."""

import asyncio
import math
from collections.abc import Generator
from dataclasses import asdict
from statistics import mean
from typing import cast

from sapwood.engine.diagnosis import BaselineFailedError
from sapwood.engine.scorer import FailedReadingError
from sapwood.engine.session import Session
from sapwood.engine.side_by_side import CandidateFailedError, compare
from sapwood.errors import UsageError
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.held_files import ChangedFilesError
from sapwood.failure import Failure
from sapwood.models.errors import BudgetSpentError
from sapwood.search.gate.rule import Estimate, Look, Sample
from sapwood.search.tree import ROOT, Node
from sapwood.store import events
from sapwood.store.documents import Gain, StoredRound
from sapwood.text import count, duration

# The rest of the baseline, one round, the shortest trial and the final pair.
FEWEST_EVALUATIONS = 6
UNWATCHED = "what setup makes, or sandbox.read"


async def measure_baseline(session: Session) -> None:
    """Twice on each split that the search uses, which shows whether the score varies."""
    task, scorer, state = session.task, session.scorer, session.state
    plan = [("check", "check")] * bool(task.evaluate.check)
    plan += [(split, f"baseline/{split}/{n}") for split in task.evaluate.search_splits for n in (0, 1)]
    too_small = f"A time budget of {duration(state.ledger.limits.time or 0)} is too small for one attempt"
    for split, label in plan:
        try:
            async with asyncio.timeout(session.deadlines.seconds_left()):
                reading = await scorer.measure(ROOT, state.baseline, split, scorer.seed(label), keep_failure=False)
        except TimeoutError:
            raise UsageError(f"{too_small}: it ran out while scoring the baseline. Raise budget.time.") from None
        except BudgetSpentError as limit:
            spent = count(state.ledger.total.tokens, "token")
            raise UsageError(f"Scoring the baseline used up budget.{limit}, after {spent}. Raise it.") from None
        if reading.failure:
            raise BaselineFailedError(reading, session.pool.settings)
        if label == "baseline/dev/0":
            dev, left = reading.score, session.deadlines.seconds_left()
            if left is not None and left < (needed := reading.seconds * FEWEST_EVALUATIONS):
                raise UsageError(
                    f"{too_small}: an evaluation takes {duration(reading.seconds)}, and the baseline, the gate "
                    f"and the final measurement need {duration(needed)} more. Raise budget.time (--time)."
                )
    scorer.update_noise()
    assert dev is not None
    session.journal.emit(events.BaselineScored(dev))


async def bring_scores_up_to_date(session: Session) -> str | None:
    """Before a run goes on. Returns the limit that left no room for that, if one did."""
    task, state = session.task, session.state
    try:
        async with asyncio.timeout(session.deadlines.seconds_left() if state.scores_outdated else None):
            # Neither what `setup` makes nor a folder outside is watched, so the scores themselves must tell.
            may_differ = task.evaluate.setup or task.sandbox.read
            if may_differ and not state.scores_outdated and await session.scorer.trunk_has_moved():
                session.journal.record.outdate_measurements()
                session.journal.emit(events.FilesLent(digests=state.lent, changed=[UNWATCHED]))
                raise ChangedFilesError([UNWATCHED])
            if state.scores_outdated:
                await _measure_afresh(session)
    except TimeoutError:
        return "time"
    except BudgetSpentError as limit:
        return str(limit)
    return None


async def _measure_afresh(session: Session) -> None:
    """After the data has changed: each score that later ones will be compared with."""
    scorer, state = session.scorer, session.state
    if session.task.evaluate.check:
        await scorer.trusted(ROOT, state.baseline, "check", scorer.seed("check"))
    readings = [
        await scorer.trusted(ROOT, state.baseline, split, scorer.seed(f"baseline/{split}/{repeat}"))
        for split in session.task.evaluate.search_splits
        for repeat in (0, 1)
    ]
    scorer.update_noise()
    for node in (*state.merged[-1:], *session.tree.running.values()):
        if node.start:
            await _rescore(session, node, node.start)
    assert readings[0].score is not None
    session.journal.emit(events.BaselineScored(readings[0].score))


async def _rescore(session: Session, node: Node, start: str) -> None:
    scorer, seed = session.scorer, session.state.attempts[node.id].seed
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


async def measure_gain(session: Session) -> None:
    evaluate = session.task.evaluate
    session.scorer.finishing = True
    try:
        await _measure_gain(session, evaluate.report_split)
    except FailedReadingError as error:
        if not evaluate.final or "final" in session.scorer.behaviour:
            raise
        # The final command stays sealed until now, so a mistake in it could not be found earlier.
        warning = "The final command fails on the baseline too, so it was not used."
        await _measure_gain(session, evaluate.gate_split, warning, error.failure)


async def _measure_gain(
    session: Session, split: str, warning: str | None = None, failure: Failure | None = None
) -> None:
    state, scorer = session.state, session.scorer

    def looks() -> Generator[Look, Sample, Estimate]:
        # By now the split has run once, so its time is known.
        seconds = session.deadlines.seconds_left()
        costs = [] if seconds is None else [(seconds, scorer.seconds(split))]
        costs += [(state.ledger.left(name), each) for name, each in scorer.dearest.items() if each]
        repeats = min((int(left / (2.2 * each)) for left, each in costs if left < math.inf), default=None)
        return scorer.gate.final(split, state.baseline_git_tree, state.trunk_git_tree, repeats)

    gain, means = None, {}
    try:
        estimate, scores = await compare(session, ROOT, looks, split, state.baseline, state.trunk, "final")
        gain, means = cast(Gain, asdict(estimate)), {side: mean(values) for side, values in scores.items() if values}
    except CandidateFailedError as error:
        warning = "The best commit failed when measured afresh, so no gain is claimed."
        failure = error.failure
    held_files = session.pool.settings.held_files
    await held_files.require_unchanged(now=True)
    changed_since = await in_thread(held_files.changed_in_checkout)
    session.journal.emit(
        events.Measured(
            split=split,
            gain=gain,
            baseline=means.get("trunk"),
            best=means.get("candidate"),
            warning=warning,
            failure_text=failure.text if failure else None,
            failed_command=failure.command if failure else None,
            changed_since=changed_since,
        )
    )
