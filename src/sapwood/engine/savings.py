"""Whether a candidate's claimed saving of time is real, as far as code can tell. `search.timing` has the rule."""

from collections.abc import Generator
from dataclasses import replace

from sapwood.engine.session import Session
from sapwood.engine.side_by_side import compare
from sapwood.execution.threads import in_thread
from sapwood.search.gate.rule import Look, Sample
from sapwood.search.timing import TOO_GOOD_RATIO, Saving, has_excuse, is_rate, saving_of
from sapwood.search.tree import Node
from sapwood.text import number

# Taken only where the evaluations so far leave it open.
MOST_PAIRS = 4
# A gain that deserves a look, whatever the process's time shows.
STARTLING_RATIO = 100
EVALUATOR_FILES = 5


async def measure_saving(session: Session, node: Node, candidate: str, split: str) -> Saving | None:
    """May raise `CandidateFailedError`."""

    def pairs() -> Generator[Look, Sample, None]:
        for repeat in range(MOST_PAIRS):
            saving = _saving(session, candidate, split)
            if saving is None or saving.plainly_shows or not saving.must_show:
                return
            yield Look("candidate", repeat)
            yield Look("trunk", repeat)

    saving = _saving(session, candidate, split)
    if saving is None or saving.plainly_shows or not saving.must_show:
        return saving
    if has_excuse(*await in_thread(lambda: _sources(session, candidate)), saving):
        return replace(saving, excused=True)
    await compare(session, node.id, pairs, split, session.state.trunk, candidate, "saving")
    return _saving(session, candidate, split)


def _sources(session: Session, candidate: str) -> tuple[str, str]:
    """The evaluator's command and files, and the lines that the candidate adds."""
    repository, state = session.repository, session.state
    files = session.pool.settings.rules.scoring[:EVALUATOR_FILES]
    evaluator = [repository.text("cat-file", "blob", f"{state.baseline}:{path}") for path in files]
    added = [text[1:] for text in repository.diff(state.trunk, candidate).splitlines() if text.startswith("+")]
    return "\n".join([session.task.evaluate.dev, *evaluator]), "\n".join(added)


def _saving(session: Session, candidate: str, split: str) -> Saving | None:
    scorer = session.scorer
    behaviour = scorer.behaviour.get(split)
    before, after = scorer.timings(session.state.trunk, split), scorer.timings(candidate, split)
    if not session.task.gate.process_time or session.task.evaluate.timed is False:
        return None
    if not (behaviour and behaviour.took_time and behaviour.form and before and after):
        return None
    return saving_of(session.task.metric, behaviour.form.unit, before, after)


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
    low, high = sorted((trunk_dev, candidate_dev))
    limit = STARTLING_RATIO if saving else TOO_GOOD_RATIO
    task, behaviour = session.task, session.scorer.behaviour.get("dev")
    is_timing = task.evaluate.timed or is_rate(task.metric) or bool(behaviour and behaviour.took_time)
    if is_timing and task.evaluate.timed is not False and low > 0 and high / low >= limit:
        scores = f"from {number(trunk_dev)} to {number(candidate_dev)}"
        return f"Its score on dev went {scores}, by a factor of {high / low:,.0f}."
    return None
