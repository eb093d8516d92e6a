"""Sampling error: how much a gain depends on which items happen to be in the split."""

import math
from collections.abc import Mapping

from sapwood.search.gate.stats import LARGEST, Spread, add, difference, mean, pool, spread


class ItemPairs:
    """Candidate minus trunk for each item that both were scored on, averaged over the repeats."""

    def __init__(self) -> None:
        self._changes: dict[str, float] = {}
        self._repeats: dict[str, int] = {}
        self._sizes: dict[str, float] = {}  # the trunk's latest score on each item
        self._jitter = Spread()  # of one item's change, from repeat to repeat
        self._score_total = self._item_total = 0.0

    def __bool__(self) -> bool:
        return len(self._changes) > 1

    def add(self, trunk: Mapping[str, float], candidate: Mapping[str, float], trunk_score: float) -> None:
        surprises = []
        for key, before in trunk.items():
            if (after := candidate.get(key)) is None:
                continue
            count = self._repeats[key] = self._repeats.get(key, 0) + 1
            average = self._changes.get(key, 0.0)
            surprise = difference(after, before) - average
            self._changes[key] = average + surprise / count
            self._sizes[key] = before
            if count > 1:
                surprises.append(surprise * math.sqrt(1 - 1 / count))
        if surprises:
            latest = Spread(math.hypot(*surprises) / math.sqrt(len(surprises)), len(surprises))
            self._jitter = pool([self._jitter, latest])
        self._score_total += abs(trunk_score)
        self._item_total += abs(mean(list(trunk.values())))

    def errors(self, gain: float, run: Spread, *, by_ratio: bool = False) -> tuple[Spread, float]:
        """The whole error of `gain`, given its error from `run` to run, and the part no repeat removes.

        With `by_ratio`, items of very different sizes may prove a gain by all improving in proportion.
        """
        changes = list(self._changes.values())
        change, scatter = mean(changes), spread(changes).sd
        if not scatter:
            return run, 0.0
        error = scatter / math.sqrt(len(changes))
        if abs(change) > error and gain:
            # Whatever makes the score from the items, its gain is as sure as their change is.
            error = abs(gain) * (error / abs(change))
        else:
            error = max(error * self._scale(), abs(gain))
        if by_ratio and gain:
            error = min(error, abs(gain) * self._doubt_of_ratios(change))
        # Unchanged items say nothing of the spread, so a few wins count about as in a sign test.
        total = Spread(min(error, LARGEST), max(len(changes) - changes.count(0.0) - 1, 2))
        jitter = self._jitter.sd * math.sqrt(mean([1 / count for count in self._repeats.values()]))
        luck = min(jitter / scatter, 1.0) if self._jitter.df else 1.0
        lasting = total.times(math.sqrt(1 - luck**2))
        return max(total, add(lasting, run)), lasting.sd

    def lasting_error(self, gain: float, sd: float) -> float:
        """The part of a gain's error that no repeat removes, where one score has this standard deviation."""
        total, lasting = self.errors(gain, Spread(), by_ratio=True)
        if self._jitter.df:
            return lasting
        # With one pair, the items' scatter holds that pair's noise too.
        noise = min(sd * math.sqrt(2) / total.sd, 1.0) if total.sd else 1.0
        return total.sd * math.sqrt(1 - noise**2)

    def unseen(self, gain: float) -> float:
        """How far the score could move on a kind of item too rare to be in the split (the rule of three)."""
        sizes = self._sizes.values()
        reach = (max(sizes) - min(sizes) or abs(max(sizes))) * self._scale()
        return min(3 / len(sizes) * max(reach, abs(gain)), LARGEST)

    def _scale(self) -> float:
        """Units of the score in one unit of the items, such as 100 for a percentage."""
        known = self._score_total and self._item_total
        return min(self._score_total / self._item_total, LARGEST) if known else 1.0

    def _doubt_of_ratios(self, change: float) -> float:
        """Standard error over mean, of the relative changes; infinite unless sizes span a factor of ten."""
        if not 0 < 10 * min(self._sizes.values()) < max(self._sizes.values()):
            return math.inf
        ratios = [step / (self._sizes[key] + abs(self._sizes[key] + step)) for key, step in self._changes.items()]
        agreement = mean(ratios) * math.copysign(1, change)
        return spread(ratios).sd / math.sqrt(len(ratios)) / agreement if agreement > 0 else math.inf
