"""The gate's front: it hears of every score, and says what to measure next. It measures nothing itself."""

from sapwood.search.gate.claim import Claim, claim
from sapwood.search.gate.history import Goal, History, Items
from sapwood.search.gate.looks import Look
from sapwood.search.gate.noise import Noise, disagreement, estimate_noise
from sapwood.search.gate.price import Price
from sapwood.search.gate.stats import Spread, pool, same
from sapwood.search.gate.trial import Decision, Outcome, Trial

# In degrees of freedom: with fewer of its own, a split borrows freely; with fewer in all, other signs of noise count.
OWN_REPEATS = 3
FEW_REPEATS = 8
# Two spreads are different if an F-test says so at this level, or if one is so many times the other.
DIFFERENT = 0.03
FAR_APART = 20


class Gate:
    def __init__(self, goal: Goal, items: Items) -> None:
        self.history = History(goal, items)
        self.has_varied = False
        self._drifts = False
        self._noises: dict[str, Noise] = {}

    def observe(self, split: str, code: str, seed: int, score: float, sitting: str = "") -> None:
        """Every measurement of the run comes here once, in order."""
        earlier = self.history.of(code, split)
        if earlier:
            self._noises.pop(split, None)
            self.has_varied = self.has_varied or not same(earlier[0].score, score)
        if score <= 0 and self.history.on_log_scale:
            self._noises.clear()
        self.history.add(split, code, seed, score, sitting)

    def next_step(self, trunk: str, candidate: str, price: Price, sitting: str = "") -> Look | Decision:
        """Call it again after each look, until it decides."""
        noises = {split: self.noise(split) for split in ("dev", self.history.goal.split)}
        return Trial(self.history, noises, trunk, candidate, price, sitting).next_step()

    def would_keep(self, parent: str, code: str, price: Price) -> bool | None:
        """An earlier decision, made again on all that has been measured since. None if that takes a new look."""
        scores = self.history.of(code, self.history.goal.split)
        sitting = next((each.sitting for each in scores if self._is_paired_in(parent, each.sitting)), "")
        step = self.next_step(parent, code, Price(price.share, looks_left=0), sitting)
        if not isinstance(step, Decision) or step.outcome is Outcome.UNAFFORDABLE:
            return None
        return step.keep

    def needs_pairs(self) -> bool:
        """Whether the machine drifts, so that only scores taken side by side count."""
        return self.has_varied and (self.history.goal.is_timing or self._drifts)

    def claim(
        self, split: str, baseline: str, best: str, seeds: list[tuple[int, int]], *, unseen_items: bool = True
    ) -> Claim:
        """`seeds` are each pair's, the baseline's first. They must have served no other purpose.

        With `unseen_items`, the interval allows for kinds of item that are too rare to be in the split.
        """
        before = {each.seed: each for each in self.history.of(baseline, split)}
        after = {each.seed: each for each in self.history.of(best, split)}
        sides = ([before[seed] for seed, _ in seeds], [after[seed] for _, seed in seeds])
        return claim(self.history, self.noise(split), split, *sides, unseen_items=unseen_items)

    def noise(self, split: str) -> Noise:
        """A split's own repeats, helped out by the other splits' where they look alike."""
        own = self._own_noise(split)
        others = [self._own_noise(name) for name in list(self.history.by_split) if name != split]
        # A machine that has changed its speed once will again.
        self._drifts = self._drifts or own.drifts or any(other.drifts for other in others)
        single = own.single
        lent = pool(other.single for other in others)
        if _are_alike(single, lent):
            single = pool([single, lent])
        deciding = self.history.goal.split
        if single.sd and single.df < FEW_REPEATS and deciding != "dev":
            # Splits may also disagree because changes truly differ there, which is no noise.
            apart = disagreement(self.history, deciding)
            if not apart.exceeds(single, DIFFERENT):
                single = pool([single, apart])
        paired = own.paired if own.paired.df else pool(other.paired for other in others)
        return Noise(single, paired, self._drifts, own.seen)

    def seen_noise(self, split: str, code: str) -> Spread:
        """How far this split's repeats have moved, drift included. In the metric's unit, at this code's level."""
        seen = self._own_noise(split).seen
        scores = self.history.of(code, split)
        return seen.times(scores[-1].score) if self.history.on_log_scale and scores else seen

    def _is_paired_in(self, code: str, sitting: str) -> bool:
        return any(each.sitting == sitting for each in self.history.of(code, self.history.goal.split))

    def _own_noise(self, split: str) -> Noise:
        if split not in self._noises:
            self._noises[split] = estimate_noise(self.history, split)
        return self._noises[split]


def _are_alike(own: Spread, other: Spread) -> bool:
    """A few repeats can't show that two spreads differ, unless they differ by far."""
    if own.df < OWN_REPEATS and not (own.sd and other.sd):
        return True
    if max(own.sd, other.sd) > FAR_APART * min(own.sd, other.sd):
        return False
    return not (own.exceeds(other, DIFFERENT) or other.exceeds(own, DIFFERENT))
