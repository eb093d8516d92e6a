"""Before the search, prove the baseline. After it, measure the gain afresh."""

import asyncio
import math
from collections.abc import Generator
from dataclasses import asdict
from statistics import mean

from sapwood.agents.roles import BudgetSpentError
from sapwood.engine.diagnosis import explain_baseline
from sapwood.engine.scorer import CandidateFailedError, FailedReadingError
from sapwood.engine.session import Session
from sapwood.errors import UsageError
from sapwood.search.gate import Estimate, Look, Sample
from sapwood.search.tree import ROOT
from sapwood.text import count, duration

# The rest of the baseline, one round, the shortest trial and the final pair.
FEWEST_EVALUATIONS = 6


async def measure_baseline(session: Session) -> None:
    """Twice on each split that the search uses, which shows whether the score varies."""
    task, scorer, state = session.task, session.scorer, session.state
    plan = [("check", "check")] * bool(task.evaluate.check)
    plan += [(split, f"baseline/{split}/{n}") for split in task.evaluate.search_splits for n in (0, 1)]
    too_small = f"A time budget of {duration(state.ledger.limits.time or 0)} is too small for one attempt"
    for split, label in plan:
        try:
            async with asyncio.timeout(session.seconds_left()):
                reading = await scorer.measure(ROOT, state.baseline, split, scorer.seed(label), keep_failure=False)
        except TimeoutError:
            raise UsageError(f"{too_small}: it ran out while scoring the baseline. Raise budget.time.") from None
        except BudgetSpentError as limit:
            spent = count(state.ledger.total.tokens, "token")
            raise UsageError(f"Scoring the baseline used up budget.{limit}, after {spent}. Raise it.") from None
        if reading.failure:
            raise UsageError(explain_baseline(reading, session.pool.site))
        if label == "baseline/dev/0":
            dev, left = reading.score, session.seconds_left()
            if left is not None and left < (needed := reading.seconds * FEWEST_EVALUATIONS):
                raise UsageError(
                    f"{too_small}: an evaluation takes {duration(reading.seconds)}, and the baseline, the gate "
                    f"and the final measurement need {duration(needed)} more. Raise budget.time (--time)."
                )
    scorer.update_noise()
    session.journal.emit("baseline", dev=dev)


async def measure_gain(session: Session) -> None:
    evaluate = session.task.evaluate
    session.scorer.finishing = True
    try:
        await _measure_gain(session, evaluate.report_split, None)
    except FailedReadingError as error:
        if not evaluate.final:
            raise
        # The final command stays sealed until now, so a mistake in it could not be found earlier.
        warning = f"The final command fails on the baseline too, so it was not used. {error.reading.failure}"
        await _measure_gain(session, evaluate.gate_split, warning)


async def _measure_gain(session: Session, split: str, warning: str | None) -> None:
    state, scorer = session.state, session.scorer

    def looks() -> Generator[Look, Sample, Estimate]:
        # By now the split has run once, so its time is known.
        seconds = session.seconds_left()
        costs = [] if seconds is None else [(seconds, scorer.seconds(split))]
        costs += [(state.ledger.left(name), each) for name, each in scorer.dearest.items() if each]
        repeats = min((int(left / (2.2 * each)) for left, each in costs if left < math.inf), default=None)
        return scorer.gate.final(split, state.baseline_tree, state.trunk_tree, repeats)

    gain, means = None, {}
    try:
        estimate, scores = await scorer.compare(ROOT, looks, split, state.baseline, state.trunk, "final")
        gain, means = asdict(estimate), {side: mean(values) for side, values in scores.items() if values}
    except CandidateFailedError as error:
        warning = f"The best commit failed when measured afresh, so no gain is claimed. {error.reading.failure}"
    session.journal.emit(
        "measured",
        split=split,
        gain=gain,
        baseline=means.get("trunk"),
        best=means.get("candidate"),
        warning=warning,
    )
