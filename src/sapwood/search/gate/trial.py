"""What to do next about one candidate: look again, keep it or refuse it. See docs/gate.md."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from itertools import islice

from sapwood.search.gate.belief import Belief, Prior, believe, gain_of_an_attempt, learn_prior, worth_of_looking
from sapwood.search.gate.evidence import Evidence, Weigher
from sapwood.search.gate.history import History
from sapwood.search.gate.looks import Look, Looks
from sapwood.search.gate.noise import Noise, gaps_by_seed, is_coarse, is_startling
from sapwood.search.gate.price import Price
from sapwood.search.gate.stats import Spread, difference, mean

# What it costs to carry a change that does nothing, in units of one score's noise. It is lower where looks are dear,
# and where repeats tell nothing, since most small true gains would otherwise go with those changes.
IDLE_COST_CHEAP = 1.3
IDLE_COST_DEAR = 0.1
IDLE_COST_UNREPEATABLE = 0.4
# Under drift no old score screens a change, so twice as many idle ones reach a trial.
IDLE_FACTOR_UNDER_DRIFT = 2.0
# Agents have worked against dev, so it is given this much error more, in the same units.
DEV_FIT = 0.3
# In standard errors: a lead of dev over the deciding split that sets dev aside as overfitted, a loss on that split
# which no gain on dev makes up for, and how close two measurements must be to bear each other out.
OVERFITTED = 3.0
PLAINLY_AGAINST = 1.0
BORNE_OUT = 3.0
# In standard deviations: a gain or loss that is checked against a fresh score of the trunk.
LARGE = 4.0
# With fewer degrees of freedom than this behind the noise, a decision must pass a t-test with this tail.
KNOWN_NOISE = 10
UNKNOWN_NOISE_TAIL = 0.002
# The same, to judge by dev at all, and to tell whether the noise follows the seed.
KNOWN_ON_DEV = 2.3
KNOWN_PAIRS = 3
# A look at the trunk also serves the candidates that come after.
TRUNK_REUSE = 2.0
# One look seldom changes a decision where a few would.
BATCHES = (1, 3, 8)
STEPS_REMEMBERED = 30
SCORES_REMEMBERED = 10
# Estimates are clamped here, in units of noise, which keeps their squares finite.
HUGE = 1e6
TAIL = 0.025


class Outcome(Enum):
    KEEP = "keep"
    # These two rest on dev alone.
    NO_BETTER_ON_DEV = "no better on dev"
    UNDER_MIN_GAIN = "under min_gain"
    NOT_CONFIRMED = "not confirmed"
    # It needs a look that the budget has no room for.
    UNAFFORDABLE = "unaffordable"


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    # What the deciding split measured, in the metric's unit, with 95% bounds if it has any error.
    gain: float = 0.0
    low: float | None = None
    high: float | None = None
    looks: int = 0

    @property
    def keep(self) -> bool:
        return self.outcome is Outcome.KEEP


@dataclass(frozen=True)
class _Stakes:
    """One decision in units of noise: what is expected of the change, what it must pass, and what a look costs."""

    unit: float
    belief: Belief
    bar: float
    look_cost: float

    def pay_for(self, looks: float, error_before: float, error_after: float) -> bool:
        information = (self.unit / error_after) ** 2 - (self.unit / error_before) ** 2
        return worth_of_looking(self.belief, self.bar, information) > self.look_cost * looks


class Trial:
    """Made afresh for each step, from the history as it then stands. So a resume, or later evidence, needs no care."""

    def __init__(
        self, history: History, noises: dict[str, Noise], trunk: str, candidate: str, price: Price, sitting: str
    ) -> None:
        self._history = history
        self._split = history.goal.split
        self._price = price
        self._sitting = sitting
        self._main = Weigher(history, self._split, trunk, candidate, noises[self._split])
        self._dev = Weigher(history, "dev", trunk, candidate, noises["dev"])
        self._looks = Looks(history, self._main, price, sitting)
        self._recent_gains: list[float] | None = None

    def next_step(self) -> Look | Decision:
        step = self._weigh()
        if isinstance(step, Decision) and self._rests_on_old_timing(step):
            return Look("trunk", "dev")
        return step

    def _rests_on_old_timing(self, decision: Decision) -> bool:
        """However dear a look, no change is refused for a machine that has slowed down since the trunk was timed."""
        if decision.outcome in (Outcome.KEEP, Outcome.UNAFFORDABLE) or self._price.looks_left < 1:
            return False
        if not (self._dev.trunk_scores and self._dev.candidate_scores and self._dev.is_trunk_stale()):
            return False
        if self._dev.drifts:
            return decision.outcome is not Outcome.NOT_CONFIRMED
        return self._history.goal.is_timing and not self._dev.noise.single.df

    def _weigh(self) -> Look | Decision:
        dev, main = self._evidence()
        if look := self._recheck_trunk(dev):
            return look
        leading = main or dev
        if leading is None:
            return self._first_look()
        if not leading.error:
            return self._decide_exactly(dev, main)
        if dev and not dev.sd and dev.gain < 0:
            return self._refusal_on_dev(dev)
        if main is None:
            return self._screen(leading)
        return self._decide_by_expectation(dev, main)

    def _evidence(self) -> tuple[Evidence | None, Evidence | None]:
        """Dev's, and the deciding split's. With nothing held out they are one, apart from an old score under drift."""
        spread = self._prior(self._dev.single.sd).spread
        main = self._main.weigh(spread, self._sitting)
        if self._split == "dev" and not self._main.drifts:
            return None, main
        return self._dev.weigh(spread, None), main

    def _decide_exactly(self, dev: Evidence | None, main: Evidence | None) -> Look | Decision:
        """No score varies, and nothing measures luck. So a gain must show on both splits."""
        if dev and not dev.error and self._surplus(dev) <= 0:
            return self._refusal_on_dev(dev)
        if main is None:
            return self._first_look()
        if self._surplus(main) <= 0:
            return self._refusal(main)
        # It may have brought randomness of its own, and coarse scores tie by chance.
        may_tie = bool(self._dev.single.sd) and is_coarse(self._main.candidate_scores[0].score)
        wanted = 3 if may_tie else 2
        if self._price.is_cheap and len(self._main.candidate_scores) < wanted and self._looks.allows("candidate"):
            return self._looks.at("candidate")
        return self._decision(Outcome.KEEP, main)

    def _screen(self, dev: Evidence) -> Look | Decision:
        """Whether a first look at held-out data is worth its cost. Each is taken to tell as much as dev has."""
        stakes = self._stakes(dev, None)
        is_promising = stakes.belief.mean > stakes.bar
        is_unsure = any(stakes.pay_for(looks, dev.error, dev.error / math.sqrt(1 + looks)) for looks in BATCHES)
        # Under drift an old score tells little. So does the trunk's mean, if the noise may follow the seed.
        may_follow_seed = (
            bool(dev.sd) and self._main.noise.paired.df < KNOWN_PAIRS and max(self._dev.gaps(), default=0) > 0
        )
        if is_promising or is_unsure or (self._price.is_cheap and (self._dev.drifts or may_follow_seed)):
            return self._first_look()
        return self._refusal_on_dev(dev)

    def _decide_by_expectation(self, dev: Evidence | None, main: Evidence) -> Look | Decision:
        if self._main.drifts and (look := self._look_against_stalls(dev, main)):
            return look
        stakes = self._stakes(dev, main)
        keep = stakes.belief.mean > stakes.bar
        repeat_error = math.hypot(main.candidate_error, main.trunk_error)
        if keep and self._surplus(main) < -PLAINLY_AGAINST * repeat_error:
            # Dev speaks for it and the deciding split against, so only that split can settle it.
            keep = False
            stakes = self._stakes(None, main)
        if look := self._look_worth_taking(main, stakes):
            return look
        if self._price.is_cheap and main.sd and (look := self._precaution(main, keep=keep)):
            return look
        return self._decision(Outcome.KEEP, main) if keep else self._refusal(main)

    def _stakes(self, dev: Evidence | None, main: Evidence | None) -> _Stakes:
        leading = main or dev
        assert leading
        unit = leading.unit
        prior = self._prior(dev.unit if dev and not self._dev.drifts else unit)
        if dev and main and main.sd > self._main.single.sd and not main.paired:
            # Noise that the candidate has brought was in its dev score too.
            dev = replace(dev, candidate_error=max(dev.candidate_error, main.sd))
        belief = believe(*_pooled(dev, main, unit), prior)
        bar = self._history.needed(leading.level) / unit + self._idle_cost(leading, prior) * belief.idle
        return _Stakes(unit, belief, bar, self._price.share * gain_of_an_attempt(prior.spread))

    def _idle_cost(self, evidence: Evidence, prior: Prior) -> float:
        if not evidence.sd:
            return IDLE_COST_UNREPEATABLE / max(prior.spread, 1)
        cheap = IDLE_COST_CHEAP * IDLE_FACTOR_UNDER_DRIFT if self._main.drifts else IDLE_COST_CHEAP
        return IDLE_COST_DEAR + (cheap - IDLE_COST_DEAR) * self._price.cheapness**2

    def _look_worth_taking(self, main: Evidence, stakes: _Stakes) -> Look | None:
        """The look that sharpens the estimate most, if it or a few like it are worth their cost."""
        if not main.sd:
            return None
        look = self._sharpest_look(main)
        if look is None:
            return None
        trunk_weight = 1 if self._main.drifts else 1 / TRUNK_REUSE
        mixes = [(1, 1)] if main.paired else [(1, 0), (0, 1), (1, 1)]
        for at_candidate, at_trunk in mixes:
            for batch in BATCHES:
                error_after = main.error_after(at_candidate * batch, at_trunk * batch)
                if stakes.pay_for(batch * (at_candidate + at_trunk * trunk_weight), main.error, error_after):
                    return look
        return None

    def _sharpest_look(self, main: Evidence) -> Look | None:
        if main.paired:
            return self._looks.toward_a_pair() if self._looks.allows_pair() else None
        # As shares of the variance, which may be too large or too small to square.
        by_trunk = 1 - (main.error_after(0, 1) / main.error) ** 2
        by_candidate = 1 - (main.error_after(1, 0) / main.error) ** 2
        if by_trunk * TRUNK_REUSE > by_candidate and self._looks.allows("trunk"):
            return self._looks.at("trunk")
        return self._looks.at("candidate") if self._looks.allows("candidate") else None

    def _look_against_stalls(self, dev: Evidence | None, main: Evidence) -> Look | None:
        """A pair is finished once begun, and no decision rests on one timing, which may have stalled."""
        trunk, candidate = self._main.scores_in(self._sitting)
        if len(trunk) != len(candidate):
            return self._looks.toward_a_pair() if self._price.looks_left >= 1 else None
        wanted = 2
        if not (dev and abs(dev.gain - main.gain) < max(BORNE_OUT * main.error, abs(main.gain) / 2)):
            wanted += 1
        if not self._price.is_cheap:
            wanted -= 1
        if len(candidate) < wanted and self._looks.allows_pair():
            return self._looks.toward_a_pair()
        return None

    def _precaution(self, main: Evidence, *, keep: bool) -> Look | None:
        """Looks that seldom change a decision, and so are taken only where they are cheap."""
        # A few repeats may show far too little noise or too much, by chance. An obvious result need not wait.
        known = self._main.single.df
        is_obvious = abs(main.gain) > Spread(main.error, max(known, 1)).margin(UNKNOWN_NOISE_TAIL)
        if known < KNOWN_NOISE and not is_obvious and (look := self._sharpest_look(main)):
            return look
        # A second score shows whether it has brought noise of its own, and whether the noise follows the seed.
        needs_second = keep or (self._main.noise.paired.df < KNOWN_PAIRS and not is_obvious)
        is_single = len(self._main.candidate_scores) < 2
        if needs_second and is_single and not self._main.drifts and self._looks.allows("candidate"):
            return self._looks.at("candidate")
        # The machine may have changed since the trunk's last score.
        if keep and self._main.is_trunk_stale() and self._looks.allows("trunk"):
            return self._looks.at("trunk")
        return None

    def _recheck_trunk(self, dev: Evidence | None) -> Look | None:
        """Notice a machine that has changed its speed, where the metric's name gives no warning of that."""
        if not self._price.is_cheap or self._price.looks_left < 1 or self._main.drifts:
            return None
        knows_dev = self._dev.noise.seen.df >= KNOWN_ON_DEV or not self._dev.single.sd
        if not knows_dev and len(self._dev.trunk_scores) <= self._history.goal.max_repeats:
            return Look("trunk", "dev")
        # One odd score is a glitch, or the first of many. The next tells which.
        for weigher in (self._dev, self._main):
            merits = [self._history.merit(each.score) for each in weigher.trunk_scores]
            if is_startling(merits, weigher.single) and not is_startling(merits[:-1], weigher.single):
                return Look("trunk", weigher.split)
        if dev and dev.sd and abs(dev.gain) > LARGE * dev.sd and self._dev.is_trunk_stale():
            return Look("trunk", "dev")
        return None

    def _first_look(self) -> Look | Decision:
        return self._looks.first() if self._price.looks_left >= 1 else Decision(Outcome.UNAFFORDABLE)

    def _prior(self, unit: float) -> Prior:
        if not unit:
            return learn_prior([])
        if self._recent_gains is None:
            self._recent_gains = self._measured_gains()
        return learn_prior([gain / unit for gain in self._recent_gains])

    def _measured_gains(self) -> list[float]:
        """What the latest other changes gained at first sight: on dev or, under drift, in their first pairs."""
        history = self._history
        gains = []
        for code, step in islice(reversed(history.steps.items()), STEPS_REMEMBERED):
            if code == self._main.candidate:
                continue
            if self._main.drifts:
                gaps = gaps_by_seed(history, history.of(step.parent, self._split), history.of(code, self._split)[:3])
                # The smallest is the least likely to hold a stall.
                gains += sorted(gaps, key=abs)[:1]
                continue
            after = history.of(code, "dev")
            before = [history.merit(each.score) for each in history.of(step.parent, "dev")[-SCORES_REMEMBERED:]]
            if after and before:
                gains.append(history.merit(after[0].score) - mean(before))
        return gains

    def _surplus(self, evidence: Evidence) -> float:
        """By how much the gain passes `min_gain`; 0 if by no more than rounding error."""
        return difference(evidence.level + evidence.gain, evidence.level + self._history.needed(evidence.level))

    def _refusal(self, main: Evidence) -> Decision:
        if self._split == "dev" and main.looks == 1 and not main.paired:
            return self._refusal_on_dev(main)
        return self._decision(Outcome.NOT_CONFIRMED, main)

    def _refusal_on_dev(self, dev: Evidence) -> Decision:
        is_small = dev.gain > 0 and self._surplus(dev) <= 0
        outcome = Outcome.UNDER_MIN_GAIN if is_small else Outcome.NO_BETTER_ON_DEV
        return Decision(outcome, self._history.in_metric(dev.gain, dev.level))

    def _decision(self, outcome: Outcome, main: Evidence) -> Decision:
        def in_metric(gain: float) -> float:
            return self._history.in_metric(gain, main.level)

        looks = len(self._main.candidate_scores)
        if not main.error:
            return Decision(outcome, in_metric(main.gain), looks=looks)
        degrees = max(self._main.single.df, 1) if main.sd else math.inf
        margin = Spread(main.error, min(degrees, HUGE)).margin(TAIL)
        return Decision(
            outcome, in_metric(main.gain), in_metric(main.gain - margin), in_metric(main.gain + margin), looks
        )


def _pooled(dev: Evidence | None, main: Evidence | None, unit: float) -> tuple[float, float]:
    """The splits' estimates, weighted by their precision, and the variance of that. In units of noise."""

    def scaled(value: float) -> float:
        return max(-HUGE, min(value / unit, HUGE))

    parts = []
    if main:
        parts.append((scaled(main.gain), max(scaled(main.error), 1 / HUGE) ** 2))
    if dev:
        gain = scaled(dev.gain)
        variance = scaled(dev.error or (main.error if main else unit)) ** 2 + DEV_FIT**2
        is_overfitted = bool(main) and gain - parts[0][0] > OVERFITTED * math.sqrt(variance + parts[0][1])
        if not is_overfitted:
            parts.append((gain, variance))
    precision = sum(1 / variance for _, variance in parts)
    return sum(gain / variance for gain, variance in parts) / precision, 1 / precision
