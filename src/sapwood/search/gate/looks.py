"""Which side to measure next, and on which seed."""

from dataclasses import dataclass
from typing import Literal

from sapwood.search.gate.evidence import Weigher
from sapwood.search.gate.history import History
from sapwood.search.gate.price import Price

Side = Literal["trunk", "candidate"]


@dataclass(frozen=True)
class Look:
    """A request to measure one side. `seed` is one that the other side has had, or None for a new one."""

    side: Side
    split: str
    seed: int | None = None


class Looks:
    """The looks that one comparison can take on the deciding split."""

    def __init__(self, history: History, weigher: Weigher, price: Price, sitting: str) -> None:
        self._history = history
        self._weigher = weigher
        self._price = price
        self._sitting = sitting
        self._split = history.goal.split

    def at(self, side: Side) -> Look:
        """On a seed that the other side has had, if there is one. That makes a pair at the cost of one look."""
        others = self._weigher.candidate_scores if side == "trunk" else self._weigher.trunk_scores
        return self._on_one_of(side, [each.seed for each in reversed(others)])

    def toward_a_pair(self) -> Look:
        """Under drift, pairs alternate their order (AB, BA), so that a steady change of speed cancels."""
        if not self._weigher.drifts:
            at_trunk = self.at("trunk")
            return self.at("candidate") if at_trunk.seed is None else at_trunk
        trunk, candidate = self._weigher.scores_in(self._sitting)
        if len(trunk) < len(candidate):
            return self._on_one_of("trunk", [candidate[-1].seed])
        if len(trunk) > len(candidate):
            return self._on_one_of("candidate", [trunk[-1].seed])
        return Look("trunk" if len(trunk) % 2 else "candidate", self._split)

    def first(self) -> Look:
        """What it takes for the deciding split to say anything."""
        if self._weigher.drifts or not self._weigher.trunk_scores:
            return self.toward_a_pair()
        return self.at("candidate")

    def allows(self, side: Side) -> bool:
        return self._price.looks_left >= 1 and self._taken(side) < self._history.goal.max_repeats

    def allows_pair(self) -> bool:
        return self._price.looks_left >= 2 and self.allows("candidate")

    def _taken(self, side: Side) -> int:
        """The trunk's scores from before this candidate don't count."""
        if self._weigher.drifts:
            return len(self._weigher.scores_in(self._sitting)[1])
        candidate = self._weigher.candidate_scores
        if side == "candidate" or not candidate:
            return len(candidate)
        return sum(each.number > candidate[0].number for each in self._weigher.trunk_scores)

    def _on_one_of(self, side: Side, seeds: list[int]) -> Look:
        code = self._weigher.trunk if side == "trunk" else self._weigher.candidate
        used = self._history.seeds_used(code, self._split)
        return Look(side, self._split, next((seed for seed in seeds if seed not in used), None))
