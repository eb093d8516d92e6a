"""Measure two commits in turn, on one machine."""

import uuid
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TypeVar

from sapwood.engine.scorer import FailedReadingError
from sapwood.engine.session import Session
from sapwood.execution.compute.machine_lock import purpose
from sapwood.execution.evaluation.reading import Reading
from sapwood.search.gate.looks import Side

T = TypeVar("T")


class CandidateFailedError(FailedReadingError):
    def __init__(self, reading: Reading) -> None:
        super().__init__("", reading)


class Sitting:
    """One stretch of a comparison. Its looks may raise `CandidateFailedError`."""

    def __init__(self, session: Session, node: str, trunk: str, candidate: str) -> None:
        self._scorer = session.scorer
        self._node = node
        self.trunk = trunk
        self.candidate = candidate
        self.name = uuid.uuid4().hex[:8]
        self.looks = 0

    async def look(self, side: Side, split: str, seed: int | None = None) -> Reading:
        scorer = self._scorer
        if seed is None:
            seed = scorer.new_seed(split, self.trunk, self.candidate)
        self.looks += 1
        if side == "trunk":
            return await scorer.trusted(self._node, self.trunk, split, seed, self.name)
        reading = await scorer.candidate(self._node, self.candidate, split, seed, self.name)
        reading = await scorer.held_to_items(self._node, reading, self.trunk, split)
        if reading.failure:
            raise CandidateFailedError(reading)
        return reading

    async def pair(self, split: str, seed: int | None = None, *, trunk_first: bool = True) -> tuple[Reading, Reading]:
        """The trunk's reading and the candidate's, on one seed unless the second fails there by chance."""
        if trunk_first:
            trunk = await self.look("trunk", split, seed)
            return trunk, await self.look("candidate", split, trunk.seed)
        candidate = await self.look("candidate", split, seed)
        return await self.look("trunk", split, candidate.seed), candidate


async def side_by_side(
    session: Session, node: str, split: str, trunk: str, candidate: str, work: Callable[[Sitting], Awaitable[T]]
) -> T:
    """If the machine is lost, `work` starts over on another, in a new sitting."""

    async def on_one_machine() -> T:
        # One turn for the whole comparison, or each look would wait for the workers to drain.
        async with session.machines.alone() if session.scorer.timed else nullcontext():
            return await work(Sitting(session, node, trunk, candidate))

    with purpose(f"the comparison on {split} for node {node}"):
        return await session.machines.on_one_machine(on_one_machine)
