"""Before the end, all the evidence is in. It may reopen a refusal, or show that a merged step adds nothing."""

import logging
from contextlib import suppress

from sapwood.engine.review import merges_need_approval
from sapwood.engine.session import Session
from sapwood.engine.side_by_side import CandidateFailedError
from sapwood.engine.trial import run_trial
from sapwood.execution.threads import in_thread
from sapwood.models.errors import BudgetSpentError
from sapwood.search.gate.schedule import FEWEST_FOR_ATTEMPT
from sapwood.search.gate.stats import difference
from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.text import one_line

logger = logging.getLogger(__name__)

# How far back each kind of second thought goes, so that its cost is bounded.
REFUSALS_WEIGHED = 30
STEPS_WEIGHED = 30
STEPS_TRIED_WITHOUT = 8
SUBJECT_CHARACTERS = 60


def retry(session: Session, node: Node) -> None:
    """Put an attempt that has ended before the gate again, on new seeds."""
    commit = node.last_commit
    assert commit
    record = session.journal.record
    for git_tree in (session.repository.git_tree_of(commit), session.state.attempts[node.id].candidate_tree):
        if git_tree:
            record.outdate_failures(git_tree)
    session.journal.emit(events.Retried(node.id, session.scorer.new_seed("dev", commit, session.state.trunk)))


def refusal_to_reopen(session: Session) -> Node | None:
    """One that the gate would keep, now that it knows more of the noise and of the trunk that it faced."""
    price = session.scorer.price()
    if not session.scorer.gate.has_varied or not price.is_cheap:
        return None
    for node in session.tree.finished[-REFUSALS_WEIGHED:]:
        attempt = session.state.attempts[node.id]
        evidence = attempt.evidence
        if node.status != "done" or attempt.retries or not (evidence and "gain" in evidence and attempt.candidate_tree):
            continue
        if attempt.against and not attempt.is_unreliable:
            parent = session.repository.git_tree_of(attempt.against)
            if session.scorer.gate.would_keep(parent, attempt.candidate_tree, price):
                return node
    return None


async def drop_idle_steps(session: Session) -> None:
    """With what the budget has left. Code that the user approved merge by merge stays as it is."""
    if merges_need_approval(session):
        return
    newest_first = session.state.merged[::-1][:STEPS_WEIGHED]
    with suppress(BudgetSpentError):
        for age, node in enumerate(newest_first):
            if session.scorer.price().looks_left < FEWEST_FOR_ATTEMPT:
                return
            await _drop_if_idle(session, node, may_be_superseded=0 < age <= STEPS_TRIED_WITHOUT)


async def _drop_if_idle(session: Session, node: Node, *, may_be_superseded: bool) -> None:
    gate = session.scorer.gate
    price = session.scorer.price()
    attempt = session.state.attempts[node.id]
    assert attempt.against and attempt.candidate_tree
    in_doubt = gate.would_keep(session.repository.git_tree_of(attempt.against), attempt.candidate_tree, price) is False
    # Where no score varies, one look at each split tells whether a later step has made this one needless.
    is_cheap_to_tell = may_be_superseded and price.is_cheap and not gate.has_varied
    if not (in_doubt or is_cheap_to_tell):
        return
    leaner = await _trunk_without(session, node)
    if leaner and await _is_no_worse(session, node, leaner, in_doubt=in_doubt):
        logger.debug("node %s adds nothing, and is dropped", node.id)
        session.journal.emit(events.Dropped(node.id, leaner, session.repository.git_tree_of(leaner)))


async def _trunk_without(session: Session, node: Node) -> str | None:
    """None if later steps have built on its lines, or if it took a rival's place."""
    state = session.state
    repository = session.repository
    attempt = state.attempts[node.id]
    before = attempt.against
    after = attempt.candidate
    assert before and after
    if await in_thread(lambda: repository.merge_base(before, after)) != before:
        return None
    if after == state.trunk:
        return before
    git_tree = await in_thread(lambda: repository.graft(after, before, state.trunk))
    if git_tree in (None, state.trunk_git_tree, state.baseline_git_tree):
        return None
    assert git_tree
    subject = f"Take out: {one_line(node.hypothesis, SUBJECT_CHARACTERS)}"
    message = f"{subject}\n\nThe score is as good without it.\n\nSapwood-Node: {node.id}"
    return await in_thread(lambda: repository.commit(git_tree, state.trunk, message, keep_under=state.id))


async def _is_no_worse(session: Session, node: Node, leaner: str, *, in_doubt: bool) -> bool:
    scorer = session.scorer
    trunk = session.state.trunk
    for split in session.task.evaluate.search_splits:
        # After the data has changed, the trunk may have no score on this split yet.
        scored = scorer.gate.history.of(session.state.trunk_git_tree, split)
        seed = scored[0].seed if scored else scorer.new_seed(split, trunk, leaner)
        if split == "dev":
            reading = await scorer.dev(node.id, leaner, seed)
        else:
            reading = await scorer.held_to_items(
                node.id, await scorer.candidate(node.id, leaner, split, seed), trunk, split
            )
        if reading.score is None:
            return False
        trunk_score = (await scorer.trusted(node.id, trunk, split, seed)).score
        assert trunk_score is not None
        if not in_doubt and session.tree.sign * difference(reading.score, trunk_score) < 0:
            return False
    if not in_doubt:
        return True
    # Would the step merge today, into a trunk that lacked it?
    try:
        return not (await run_trial(session, node.id, leaner, trunk)).keep
    except CandidateFailedError:
        return False
