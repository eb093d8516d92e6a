"""Take the looks that the gate asks for, until it decides."""

import logging
import time

from sapwood.engine.session import Session
from sapwood.engine.side_by_side import Sitting, side_by_side
from sapwood.models.errors import BudgetSpentError
from sapwood.search.gate.failures import Tally, fails_more_often, is_in_question
from sapwood.search.gate.trial import Decision, Outcome
from sapwood.store.documents import Gain, GateEvidence
from sapwood.text import count

logger = logging.getLogger(__name__)

# Between two lines of progress.
PROGRESS_SECONDS = 5.0
# Spent on whether a candidate fails more often than other code.
MOST_PAIRS_ON_FAILURES = 16
SCORES_SHOWN = 20


async def run_trial(session: Session, node: str, trunk: str, candidate: str, *, afresh: bool = False) -> Decision:
    """With `afresh`, it takes a new look even if the old ones would do. May raise `CandidateFailedError`."""
    scorer = session.scorer
    split = session.task.evaluate.gate_split
    git_trees = (session.repository.git_tree_of(trunk), session.repository.git_tree_of(candidate))

    async def look_until_decided(sitting: Sitting) -> Decision:
        # A kill may have come between an earlier look and the check of its items.
        for each in list(scorer.gate.history.of(git_trees[1], split)):
            await sitting.look("candidate", split, each.seed)
        sitting.looks = 0
        if afresh:
            await sitting.look("candidate", split)
        told_at = time.monotonic()
        while not isinstance(step := scorer.gate.next_step(*git_trees, scorer.price(), sitting.name), Decision):
            logger.debug("node %s: the gate looks at the %s on %s", node, step.side, step.split)
            await sitting.look(step.side, step.split, step.seed)
            if time.monotonic() - told_at >= PROGRESS_SECONDS:
                told_at = time.monotonic()
                session.journal.note(f"    {node} is at the gate: {count(sitting.looks, 'evaluation')} so far.")
        return step

    decision = scorer.gate.next_step(*git_trees, scorer.price())
    # A refusal that needs no look need not wait for the machine.
    if afresh or not isinstance(decision, Decision) or decision.keep:
        decision = await side_by_side(session, node, split, trunk, candidate, look_until_decided)
    logger.debug("node %s: the gate decides: %s", node, decision.outcome.value)
    if decision.outcome is Outcome.UNAFFORDABLE:
        looks_left = scorer.costs.looks_left()
        raise BudgetSpentError(min(looks_left, key=looks_left.__getitem__))
    return decision


async def unreliability(session: Session, node: str, candidate: str) -> str | None:
    """How much more often the candidate fails than the run's other code, if by more than chance."""
    split = session.task.evaluate.gate_split
    git_tree = session.repository.git_tree_of(candidate)

    async def look_while_in_question(sitting: Sitting) -> None:
        for _ in range(MOST_PAIRS_ON_FAILURES):
            price = session.scorer.price()
            if not (is_in_question(*_tallies(session, git_tree)) and price.is_cheap and price.looks_left >= 2):
                return
            await sitting.pair(split)

    if is_in_question(*_tallies(session, git_tree)):
        await side_by_side(session, node, split, session.state.trunk, candidate, look_while_in_question)
    own, others = _tallies(session, git_tree)
    if not fails_more_often(own, others):
        return None
    return (
        f"it failed in {own.failures} of {own.runs} evaluations, and other code in {others.failures} of {others.runs}"
    )


def _tallies(session: Session, git_tree: str) -> tuple[Tally, Tally]:
    history = session.scorer.gate.history
    failures = session.state.chance_failures
    scores = sum(len(history.of(git_tree, split)) for split in history.by_split)
    own = Tally(failures[git_tree], failures[git_tree] + scores)
    return own, Tally(failures.total() - own.failures, failures.total() + history.count - own.runs)


def evidence_for(session: Session, decision: Decision, candidate: str) -> GateEvidence:
    split = session.task.evaluate.gate_split
    history = session.scorer.gate.history
    sides = {"trunk": session.state.trunk_git_tree, "candidate": session.repository.git_tree_of(candidate)}
    scores = {
        side: [each.score for each in history.of(git_tree, split)[-SCORES_SHOWN:]] for side, git_tree in sides.items()
    }
    gain = Gain(value=decision.gain, low=decision.low, high=decision.high, repeats=decision.looks)
    return GateEvidence(split=split, merge=decision.keep, gain=gain, note=_in_words(session, decision), scores=scores)


def _in_words(session: Session, decision: Decision) -> str:
    gain = decision.gain
    if decision.keep and gain > 0:
        note = f"better by {gain:.4g}"
    elif decision.keep:
        note = "no clear change here, so it is kept for its gain on dev"
    elif gain < 0 and (decision.high is None or decision.high < 0):
        note = f"worse by {-gain:.4g}"
    elif gain <= 0:
        note = "no better than the trunk"
    elif session.task.gate.min_gain:
        note = f"better by {gain:.4g}, which is not expected to pass min_gain"
    else:
        note = f"better by {gain:.4g}, but chance could well explain it"
    if decision.low is not None:
        note += f" (95% interval of the gain: {decision.low:.4g} to {decision.high:.4g})"
    return note
