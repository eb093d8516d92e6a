"""Take the measurements that the gate asks for, of the trunk and a candidate."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import nullcontext
from typing import TypeVar

from sapwood.engine.scorer import TRIES, FailedReadingError
from sapwood.engine.session import Session
from sapwood.execution.compute.machine_lock import purpose
from sapwood.search.gate.rule import Look, Sample

T = TypeVar("T")
Scores = dict[str, list[float]]


class CandidateFailedError(FailedReadingError):
    pass


async def compare(
    session: Session,
    node: str,
    plan: Callable[[], Generator[Look, Sample, T]],
    split: str,
    trunk: str,
    candidate: str,
    label: str,
) -> tuple[T, Scores]:
    """Seeds follow the label, so a resume pays for no measurement again."""

    async def on_one_machine() -> tuple[T, Scores]:
        # Each machine has its own seeds, so that no stored score from another is taken for one side.
        seeds = f"{label}{session.machines.place()}/{session.repository.git_tree_of(candidate)}"
        # One turn for the whole comparison, or each look would wait for the workers to drain.
        async with session.machines.alone() if session.scorer.timed else nullcontext():
            return await _take_looks(session, node, plan, split, trunk, candidate, seeds)

    with purpose(f"the comparison on {split} for node {node}"):
        return await session.machines.on_one_machine(on_one_machine)


async def _take_looks(
    session: Session,
    node: str,
    plan: Callable[[], Generator[Look, Sample, T]],
    split: str,
    trunk: str,
    candidate: str,
    seeds: str,
) -> tuple[T, Scores]:
    scorer = session.scorer
    skips: Counter[int] = Counter()

    def seed_of(repeat: int) -> int:
        return scorer.seed(f"{seeds}/{repeat}" + "+" * skips[repeat])

    if split not in scorer.behaviour and trunk != candidate:
        await scorer.trusted(node, session.state.baseline, split, seed_of(0))
    while True:
        scores: Scores = {"trunk": [], "candidate": []}
        looks = plan()
        try:
            look = next(looks)
            while True:
                commit, seed = trunk if look.side == "trunk" else candidate, seed_of(look.repeat)
                reading = await scorer.measure(node, commit, split, seed, keep_failure=commit != trunk)
                if reading.score is None:
                    break
                if commit != trunk and (held := await scorer.held_to_items(node, reading, trunk, split, seed)).failure:
                    raise CandidateFailedError("", held)
                scores[look.side].append(reading.score)
                look = looks.send(Sample(reading.score, reading.items))
        except StopIteration as finished:
            return finished.value, scores
        # An evaluator that fails on the trunk too says nothing of the candidate: both get another seed.
        skips[look.repeat] += 1
        ours = commit == trunk or (await scorer.measure(node, trunk, split, seed, keep_failure=False)).failure
        if skips[look.repeat] >= TRIES and ours:
            raise FailedReadingError(f"The trunk could not be scored in {TRIES} tries.", reading)
        if skips[look.repeat] >= TRIES or not (ours or scorer.flaky):
            raise CandidateFailedError("", reading)
