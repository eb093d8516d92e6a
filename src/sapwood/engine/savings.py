"""Whether a candidate's claimed saving of time is real, as far as code can tell. `search.timing` has the rule."""

from dataclasses import replace
from typing import TypeGuard

from sapwood.engine.session import Session
from sapwood.engine.side_by_side import Sitting, side_by_side
from sapwood.execution.threads import in_thread
from sapwood.search.timing import TOO_GOOD_RATIO, Saving, has_excuse, is_rate, saving_of
from sapwood.search.tree import Node
from sapwood.text import number

# Taken only where the evaluations so far leave it open.
MOST_PAIRS = 4
# A gain that deserves a look, whatever the process's time shows.
STARTLING_RATIO = 100
# How many of the evaluator's files are searched for an excuse.
EVALUATOR_FILES = 5


async def measure_saving(session: Session, node: Node, candidate: str, split: str) -> Saving | None:
    """May raise `CandidateFailedError`."""

    async def take_pairs(sitting: Sitting) -> None:
        for _ in range(MOST_PAIRS):
            # One look is left for the gate.
            has_room = session.scorer.price().looks_left >= 3
            if not has_room or not _is_undecided(_saving_so_far(session, candidate, split)):
                return
            await sitting.pair(split, trunk_first=False)

    saving = _saving_so_far(session, candidate, split)
    if not _is_undecided(saving):
        return saving
    evaluator_source, added_source = await in_thread(lambda: _sources(session, candidate))
    if has_excuse(evaluator_source, added_source, saving):
        return replace(saving, excused=True)
    await side_by_side(session, node.id, split, session.state.trunk, candidate, take_pairs)
    return _saving_so_far(session, candidate, split)


def _is_undecided(saving: Saving | None) -> TypeGuard[Saving]:
    return saving is not None and not saving.plainly_shows and saving.must_show


def _sources(session: Session, candidate: str) -> tuple[str, str]:
    """The evaluator's command and files, and the lines that the candidate adds."""
    repository = session.repository
    state = session.state
    evaluator = [session.task.evaluate.dev]
    for path in session.pool.settings.rules.scoring[:EVALUATOR_FILES]:
        evaluator.append(repository.text("cat-file", "blob", f"{state.baseline}:{path}"))
    diff = repository.diff(state.trunk, candidate)
    added = [line.removeprefix("+") for line in diff.splitlines() if line.startswith("+")]
    return "\n".join(evaluator), "\n".join(added)


def _saving_so_far(session: Session, candidate: str, split: str) -> Saving | None:
    """By the evaluations that have been made. None if the score is no timing, or either side has none."""
    task = session.task
    if not task.gate.process_time or task.evaluate.timed is False:
        return None
    behaviour = session.scorer.behaviour.get(split)
    if not behaviour or not behaviour.took_time or not behaviour.form:
        return None
    before = session.scorer.timings(session.state.trunk, split)
    after = session.scorer.timings(candidate, split)
    if not before or not after:
        return None
    return saving_of(task.metric, behaviour.form.unit, before, after)


def is_false(saving: Saving | None) -> bool:
    return saving is not None and saving.must_show and not saving.shows


def explain(saving: Saving) -> str:
    return (
        f"It claims to save {saving.claimed:.3g} s, but its whole process, of {saving.process:.3g} s, "
        f"was only {max(saving.shown, 0.0):.3g} s quicker"
    )


def doubt_of(session: Session, saving: Saving | None, trunk_dev: float, candidate_dev: float) -> str | None:
    """Why a gain in a timing, which code can't refuse, may still be too good to be true."""
    if saving and not saving.shows:
        return f"{explain(saving)}."
    if not _score_is_timing(session):
        return None
    low, high = sorted((trunk_dev, candidate_dev))
    doubtful_ratio = STARTLING_RATIO if saving else TOO_GOOD_RATIO
    if low > 0 and high / low >= doubtful_ratio:
        scores = f"from {number(trunk_dev)} to {number(candidate_dev)}"
        return f"Its score on dev went {scores}, by a factor of {high / low:,.0f}."
    return None


def _score_is_timing(session: Session) -> bool:
    task = session.task
    if task.evaluate.timed is not None:
        return task.evaluate.timed
    if is_rate(task.metric):
        return True
    behaviour = session.scorer.behaviour.get("dev")
    return bool(behaviour and behaviour.took_time)
