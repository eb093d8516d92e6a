"""Every score of a run, and which code was made from which. The gate's decisions are functions of this alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sapwood.search.gate.stats import LARGEST

# A measurement's per-item scores, by code, split and seed. They can be large, so the caller keeps them.
Items = Callable[[str, str, int], Mapping[str, float] | None]


@dataclass(frozen=True)
class Goal:
    """What counts as better, and where that is judged."""

    maximize: bool
    # Where merges are decided: test, or dev for a task with nothing held out.
    split: str = "test"
    min_gain: float = 0.0
    # Whether `min_gain` is a share of the trunk's score.
    relative: bool = False
    # A time or a rate. It moves with the machine, stalls now and then, and changes by factors.
    is_timing: bool = False
    # For each side of a comparison.
    max_repeats: int = 20


class Observation(NamedTuple):
    code: str
    seed: int
    score: float
    # Its place among all the run's measurements.
    number: int
    # Measurements share a sitting if they followed each other on one machine, with no long pause.
    sitting: str


class Step(NamedTuple):
    parent: str
    # How many versions its first dev score was the best of.
    rounds: int


class History:
    """`code` is any name for a version of the files. Sapwood uses its git tree."""

    def __init__(self, goal: Goal, items: Items) -> None:
        self.goal = goal
        self.items = items
        self.count = 0
        self.steps: dict[str, Step] = {}
        self.children: defaultdict[str, list[str]] = defaultdict(list)
        self.by_split: defaultdict[str, list[Observation]] = defaultdict(list)
        self._by_code: dict[tuple[str, str], list[Observation]] = {}
        self._failed_seeds: dict[tuple[str, str], set[int]] = {}
        self.on_log_scale = goal.is_timing

    def add(self, split: str, code: str, seed: int, score: float, sitting: str) -> None:
        observation = Observation(code, seed, score, self.count, sitting)
        self.count += 1
        self.by_split[split].append(observation)
        self._by_code.setdefault((code, split), []).append(observation)
        if score <= 0:
            self.on_log_scale = False

    def add_failure(self, split: str, code: str, seed: int) -> None:
        self._failed_seeds.setdefault((code, split), set()).add(seed)

    def link(self, code: str, parent: str, rounds: int) -> None:
        if code not in self.steps and code != parent:
            self.steps[code] = Step(parent, rounds)
            self.children[parent].append(code)

    def of(self, code: str, split: str) -> list[Observation]:
        return self._by_code.get((code, split), [])

    def seeds_used(self, code: str, split: str) -> set[int]:
        scored = {each.seed for each in self.of(code, split)}
        return scored | self._failed_seeds.get((code, split), set())

    def merit(self, score: float) -> float:
        """A score on the scale that the gate reasons on: more is better, and a timing's is its logarithm."""
        value = math.log(score) if self.on_log_scale else max(-LARGEST, min(score, LARGEST))
        return value if self.goal.maximize else -value

    def score(self, merit: float) -> float:
        value = merit if self.goal.maximize else -merit
        return math.exp(min(value, math.log(LARGEST))) if self.on_log_scale else value

    def merits(self, code: str, split: str) -> list[float]:
        return [self.merit(each.score) for each in self.of(code, split)]

    def in_metric(self, gain: float, level: float) -> float:
        """A gain in merit from this level, in the metric's own unit."""
        if not self.on_log_scale:
            return gain
        change = self.score(level + gain) - self.score(level)
        return change if self.goal.maximize else -change

    def needed(self, level: float) -> float:
        """`min_gain` as a gain in merit from this level."""
        score = self.score(level)
        wanted = self.goal.min_gain * abs(score) if self.goal.relative else self.goal.min_gain
        if not self.on_log_scale or not wanted:
            return wanted
        target = score + wanted if self.goal.maximize else score - wanted
        return self.merit(target) - level if target > 0 else LARGEST
