"""After the search, measure the baseline and the best commit afresh. That alone decides what the run claims."""

import math
from functools import partial

from sapwood.engine.scorer import FailedReadingError
from sapwood.engine.session import Session
from sapwood.engine.side_by_side import CandidateFailedError, Sitting, side_by_side
from sapwood.execution.threads import in_thread
from sapwood.search.gate.claim import NO_CHANGE, Claim, pairs_for
from sapwood.search.tree import ROOT
from sapwood.store import events
from sapwood.store.documents import ClaimedGain

FINAL_COMMAND_FAILS = "The final command fails on the baseline too, so it was not used."
BEST_FAILS = "The best commit failed when measured afresh, so no gain is claimed."


async def measure_gain(session: Session) -> None:
    evaluate = session.task.evaluate
    session.scorer.evaluations.finishing = True
    try:
        result = await _measure(session, evaluate.report_split)
    except FailedReadingError as error:
        if not evaluate.final or "final" in session.scorer.behaviour:
            raise
        # The final command stays sealed until now, so a mistake in it could not be found earlier.
        result = await _measure(session, evaluate.gate_split)
        if not result.warning:
            _add_warning(result, FINAL_COMMAND_FAILS, error)
    held_files = session.pool.settings.held_files
    await held_files.require_unchanged(now=True)
    result.changed_since = await in_thread(held_files.changed_in_checkout)
    session.journal.emit(result)


async def _measure(session: Session, split: str) -> events.Measured:
    state = session.state
    claim = NO_CHANGE
    if state.trunk_git_tree != state.baseline_git_tree:
        try:
            claim = await side_by_side(
                session, ROOT, split, state.baseline, state.trunk, partial(_take_pairs, session, split)
            )
        except CandidateFailedError as error:
            failed = events.Measured(split, gain=None, baseline=None, best=None)
            _add_warning(failed, BEST_FAILS, error)
            return failed
    gain = ClaimedGain(value=claim.value, low=claim.low, high=claim.high, repeats=claim.repeats, verdict=claim.verdict)
    return events.Measured(split, gain, claim.baseline, claim.best)


async def _take_pairs(session: Session, split: str, sitting: Sitting) -> Claim:
    """How many never depends on the gain's size. Seeds follow the code, so a resume pays for no pair again."""
    state = session.state
    scorer = session.scorer
    # Each machine has its own seeds, so that no stored score from another is taken for one side.
    label = f"final{session.machines.place()}/{state.trunk_git_tree}"
    seeds: list[tuple[int, int]] = []
    while not seeds or _wants_another_pair(session, split, len(seeds)):
        seed = scorer.seed(f"{label}/{len(seeds)}")
        # The order alternates, so that drift cancels. The baseline begins, as the best is held to its behaviour.
        baseline, best = await sitting.pair(split, seed, trunk_first=len(seeds) % 2 == 0)
        seeds.append((baseline.seed, best.seed))
    return scorer.gate.claim(split, state.baseline_git_tree, state.trunk_git_tree, seeds)


def _wants_another_pair(session: Session, split: str, taken: int) -> bool:
    gate = session.scorer.gate
    has_room = session.scorer.costs.final_pairs_that_fit(split) >= 1
    return has_room and taken < pairs_for(gate.history, gate.has_varied, math.inf)


def _add_warning(result: events.Measured, warning: str, error: FailedReadingError) -> None:
    result.warning = warning
    result.failure_text = error.failure.text
    result.failed_command = error.failure.command
