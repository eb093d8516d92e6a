"""One sequential trial of a candidate against the trunk."""

import math
from collections.abc import Generator
from dataclasses import dataclass

from sapwood.search.gate.comparison import TAIL, Comparison, Goal, Look, Sample, Verdict
from sapwood.search.gate.noise import Noise, coarse
from sapwood.search.gate.stats import Spread, add, difference, mean, pool, spread, steady

MERGE_TAIL = 0.011  # the chance, at any one look, that noise alone passes for a gain
STRICT_TAIL = 0.007  # the same where the record is of no help, since such trials take more looks
CANCELS = 0.003  # the chance that pairs agree so closely by luck
GIVE_UP = 0.8  # the log-likelihood ratio, of no gain over a worthwhile one, that ends a trial
FEW = 3  # so few repeats give luck hardly more than one chance, and tell little of the noise
STALE = 6  # measurements of other trees, after which the trunk is measured again
# In standard errors:
PROMISING = 1.5  # a lead from which the trunk is measured beside the candidate
CONFIRM = 1.0  # the lead that those pairs must show by themselves
OBVIOUS = 3.5  # a lead for which two repeats and one pair are enough
MOVED = 2.0  # a shift of the trunk that voids its earlier scores
ODD = 2.5  # a first score this far behind may be the machine's doing


@dataclass(frozen=True)
class _Evidence:
    gain: float
    error: Spread
    unit: float  # the standard deviation of one score
    lasting: float = 0.0  # the part of the error that comes from the choice of items


class Trial:
    def __init__(self, goal: Goal, noise: Noise, cap: int, worthwhile: float) -> None:
        """The trial goes on while a gain of `worthwhile` standard deviations is plausible."""
        self._goal = goal
        self._noise = noise
        self._cap = cap
        self._worthwhile = worthwhile
        self._scores = Comparison(goal)
        self._given_up = False

    def run(self, first: Sample) -> Generator[Look, Sample, Verdict]:
        """Go on from the candidate's first score until there is a verdict."""
        scores = self._scores
        yield from scores.measure(self._opens_with_pair(first), first)
        while True:
            trunk = self._noise.history + scores.trunk
            exact = len(trunk) > 1 and steady(trunk) and steady(scores.candidate)
            step = self._judge_exact() if exact else self._judge_noisy()
            if isinstance(step, Verdict):
                return step
            yield from scores.measure(both=step)

    def _opens_with_pair(self, first: Sample) -> bool:
        noise = self._noise
        if first.items or len(noise.history) < 2 or noise.age >= STALE or self._cap < FEW:
            return True
        lead = self._goal.signed(first.score) - mean(noise.history)
        if steady(noise.history):
            return self._surplus(lead) > 0
        return noise.wants_pairs or lead < -ODD * noise.single.sd

    def _judge_exact(self) -> Verdict | bool:
        """Neither side's score has varied. Returns a verdict, or whether the next repeat needs both."""
        noise, scores = self._noise, self._scores
        gain = difference(scores.candidate[0], self._trunk())
        error = scores.items.errors(gain, Spread(), by_ratio=True)[0] if scores.items else Spread()
        proved = self._surplus(gain - error.margin(TAIL)) > 0
        # The candidate may have brought randomness of its own, and coarse scores tie by chance.
        needed: float
        if not proved:
            needed = 2 if noise.single.sd and self._surplus(gain) > 0 else 1
        elif not coarse(scores.candidate[0]):
            needed = 2
        elif noise.tie_rate == 1:
            needed = self._cap
        else:
            needed = max(3, 1 + math.log(MERGE_TAIL, noise.tie_rate) if noise.tie_rate else 0)
        if len(scores.candidate) < min(needed, self._cap):
            return bool(noise.tie_rate or (scores.items and noise.single.sd))
        return self._verdict(proved, gain, error, "the choice of items could explain it")

    def _judge_noisy(self) -> Verdict | bool:
        """Returns a verdict, or whether the next repeat needs both sides."""
        scores = self._scores
        repeats, pairs = len(scores.candidate), len(scores.gaps)
        paired = self._pairs_only()
        found = self._weigh(paired)
        surplus, error = self._surplus(found.gain), found.error

        obvious = surplus > OBVIOUS * error.sd and error.df > 2
        # Earlier scores of the trunk may sharpen a merge, but only neighbouring ones rule out drift.
        confirmed = pairs >= min(1 if obvious and not paired else 2, self._cap) and (
            self._surplus(mean(scores.gaps)) > CONFIRM * found.unit * math.sqrt(2 / pairs)
        )
        self._given_up = self._given_up and not self._cancels()
        proved = surplus > error.margin(self._tail(paired, error)) and not self._given_up
        if proved and confirmed and repeats >= min(2 if obvious else 3, self._cap):
            return self._verdict(True, found.gain, error, "")
        if repeats >= self._cap:
            return self._verdict(False, found.gain, error, "the repeats ran out before it was proved")
        if self._given_up or (error.df and self._hopeless(found)):
            # Until two pairs have been seen, the noise may be the seed's alone, and cancel.
            if not (self._noise.paired.df or pairs > 1):
                self._given_up = True
                return True
            return self._verdict(False, found.gain, error, "chance could explain it")
        behind = len(self._noise.history) + pairs <= repeats
        return paired or (behind and not obvious) or (surplus > PROMISING * error.sd and not confirmed)

    def _tail(self, paired: bool, error: Spread) -> float:
        if self._cap <= FEW:
            return TAIL
        helped = not paired and self._noise.single.df > FEW and error.df > len(self._scores.candidate)
        return MERGE_TAIL if helped else STRICT_TAIL

    def _hopeless(self, found: _Evidence) -> bool:
        surplus, error = self._surplus(found.gain), found.error.sd
        if not error:
            return surplus <= 0
        hope = max(self._worthwhile * found.unit, 3 * found.lasting) / error
        return hope * (hope / 2 - surplus / error) > GIVE_UP

    def _pairs_only(self) -> bool:
        """Whether the trunk's earlier scores are left out: pairs are sharper, or the trunk has moved."""
        noise, scores = self._noise, self._scores
        if not scores.gaps:
            return False
        if noise.wants_pairs or scores.items or not noise.history or self._cancels():
            return True
        shift = abs(mean(scores.trunk) - mean(noise.history))
        return shift > MOVED * noise.single.sd * math.sqrt(1 / len(scores.trunk) + 1 / len(noise.history))

    def _cancels(self) -> bool:
        """Whether this trial's own pairs show that the two sides share nearly all their noise."""
        return self._noise.single.exceeds(self._scores.scatter(), CANCELS)

    def _weigh(self, paired: bool) -> _Evidence:
        noise, scores = self._noise, self._scores
        trunk = noise.history + scores.trunk
        single, fresh = noise.single, spread(scores.trunk)
        thin = single.df < min(FEW, len(trunk) - 1)
        if thin or not (single.sd or steady(trunk)):
            single, fresh = spread(trunk), Spread()
        if paired:
            expected = noise.paired if noise.shared else single.times(math.sqrt(2))
            own = scores.scatter()
            scatter = own if self._cancels() else _wider(own, expected) or pool([expected, own])
            gain, unit = mean(scores.gaps), scatter.sd / math.sqrt(2)
            error = scatter.times(len(scores.gaps) ** -0.5)
        else:
            own = spread(scores.candidate)
            usual = pool([single, fresh, own])
            gain, unit = mean(scores.candidate) - mean(trunk), usual.sd
            if wide := _wider(own, single):
                unit = wide.sd
                error = add(wide.times(len(scores.candidate) ** -0.5), single.times(len(trunk) ** -0.5))
            else:
                error = usual.times(math.sqrt(1 / len(scores.candidate) + 1 / len(trunk)))
        if not error.df:  # nothing was ever measured twice, so the whole gain could be noise
            return _Evidence(gain, Spread(abs(gain), 0), unit)
        if not scores.items:
            return _Evidence(gain, error, unit)
        error, lasting = scores.items.errors(gain, error, by_ratio=True)
        return _Evidence(gain, error, unit, lasting)

    def _trunk(self) -> float:
        return mean(self._scores.trunk or self._noise.history)

    def _surplus(self, gain: float) -> float:
        return self._goal.surplus(gain, self._trunk())

    def _verdict(self, merge: bool, gain: float, error: Spread, doubt: str) -> Verdict:
        estimate = self._scores.estimate(gain, error)
        if merge:
            note = f"better by {gain:.4g}"
        elif gain <= 0:
            note = f"worse by {-gain:.4g}" if estimate.high < 0 else "no better than the trunk"
        elif self._surplus(gain) <= 0:
            note = f"better by {gain:.4g}, which does not pass min_gain"
        else:
            note = f"better by {gain:.4g}, but {doubt}"
        if error.sd:
            note += f" (95% interval of the gain: {estimate.low:.4g} to {estimate.high:.4g})"
        return Verdict(merge, estimate, note)


def _wider(own: Spread, expected: Spread) -> Spread | None:
    """The trial's own spread, if the record can't explain it. A near miss keeps some trust in the record."""
    if own.exceeds(expected, 0.0005):
        return own
    return Spread(own.sd, own.df + min(expected.df, 2)) if own.exceeds(expected, 0.05) else None
