"""Two trees measured side by side, and the messages that pass between the gate and its caller."""

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from sapwood.search.gate.items import ItemPairs
from sapwood.search.gate.noise import coarse
from sapwood.search.gate.stats import LARGEST, Spread, difference, same, spread, steady

Side = Literal["trunk", "candidate"]

TAIL = 0.025  # each end of a 95% interval


@dataclass(frozen=True)
class Sample:
    """One measurement, as the evaluator gave it."""

    score: float
    items: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Look:
    """A request to measure one side. Both sides of a repeat share a seed."""

    side: Side
    repeat: int


@dataclass(frozen=True)
class Estimate:
    """A gain, positive when better, with its 95% bounds."""

    value: float
    low: float
    high: float
    repeats: int


@dataclass(frozen=True)
class Verdict:
    merge: bool
    gain: Estimate
    note: str


@dataclass(frozen=True)
class Goal:
    """What counts as better."""

    maximize: bool
    min_gain: float
    relative: bool

    def signed(self, score: float) -> float:
        """The score, turned so that more is better."""
        return max(-LARGEST, min(score if self.maximize else -score, LARGEST))

    def surplus(self, gain: float, trunk: float) -> float:
        """By how much a gain passes `min_gain`; 0 if by no more than rounding error."""
        needed = self.min_gain * abs(trunk) if self.relative else self.min_gain
        return difference(trunk + gain, trunk + needed)


@dataclass
class Comparison:
    """The signed scores of both sides so far."""

    goal: Goal
    trunk: list[float] = field(default_factory=list)
    candidate: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)  # one for each repeat that measured both sides
    items: ItemPairs = field(default_factory=ItemPairs)

    def measure(self, both: bool, taken: Sample | None = None) -> Generator[Look, Sample, None]:
        """Take the next repeat. Pairs alternate their order (AB, BA), so that drift cancels."""
        repeat = len(self.candidate)
        trunk = (yield Look("trunk", repeat)) if both and len(self.gaps) % 2 else None
        candidate = taken or (yield Look("candidate", repeat))
        self.candidate.append(self.goal.signed(candidate.score))
        if both:
            trunk = trunk or (yield Look("trunk", repeat))
            self.trunk.append(self.goal.signed(trunk.score))
            self.gaps.append(difference(self.candidate[-1], self.trunk[-1]))
            if trunk.items and candidate.items:
                self.items.add(trunk.items, candidate.items, trunk.score)

    def scatter(self) -> Spread:
        """The spread of the gaps. Coarse scores that vary leave room for one step, even if the gaps tie."""
        found = spread(self.gaps)
        scores = sorted(self.trunk + self.candidate)
        if found.sd or (steady(self.trunk) and steady(self.candidate)) or not all(map(coarse, scores)):
            return found
        # Neighbours can each be within rounding error of the next, while the two ends are not.
        steps = [b - a for a, b in pairwise(scores) if not same(a, b)]
        step = min(steps, default=scores[-1] - scores[0])
        return Spread(step / math.sqrt(len(self.gaps)), found.df)

    def estimate(self, gain: float, error: Spread, low_tail: float = TAIL) -> Estimate:
        return Estimate(gain, gain - error.margin(low_tail), gain + error.margin(TAIL), len(self.candidate))
