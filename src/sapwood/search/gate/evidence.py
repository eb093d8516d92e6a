"""One split's estimate of a candidate's gain on the trunk, on the scale of `History.merit`."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from sapwood.search.gate.history import History, Observation
from sapwood.search.gate.items import ItemPairs
from sapwood.search.gate.noise import Noise, gaps_by_seed, never_varies, own_spread, without_outliers
from sapwood.search.gate.stats import Spread, difference, mean

# How much of the past informs the trunk's level: its own scores, earlier trunks, and changes refused on each.
TRUNK_SCORES = 30
ANCESTORS = 4
SIBLINGS = 12
# Changes may lean one way, by this share of their spread, so no number of them pins the level down.
COMMON_LEAN = 0.15
# The chance of taking a candidate for noisier than the trunk when it is not.
NOISIER = 0.01


@dataclass(frozen=True)
class Evidence:
    gain: float
    # The trunk's level, from which it is a gain.
    level: float
    # Standard errors that more looks would shrink: of the candidate's side, and of the trunk's.
    candidate_error: float = 0.0
    trunk_error: float = 0.0
    # The error that no repeat removes, such as the choice of items.
    luck: float = 0.0
    # Of one score, with what a pair shares left out.
    sd: float = 0.0
    # Whether only pairs count.
    paired: bool = False
    looks: int = 1
    # Whether it compares scores from different times, on a machine that drifts.
    is_hint: bool = False

    @property
    def error(self) -> float:
        return math.hypot(self.candidate_error, self.trunk_error, self.luck)

    @property
    def unit(self) -> float:
        """The size of one score's noise, lasting or not, in which the gate reasons."""
        if self.is_hint:
            return self.sd
        return math.hypot(self.sd, self.luck / math.sqrt(2)) or self.error

    def error_after(self, candidate_looks: int, trunk_looks: int) -> float:
        def sharpened(error: float, looks: int) -> float:
            return error / math.sqrt(1 + looks * (error / self.sd) ** 2) if self.sd else error

        candidate = sharpened(self.candidate_error, candidate_looks)
        return math.hypot(candidate, sharpened(self.trunk_error, trunk_looks), self.luck)


class Weigher:
    """Weighs a candidate against the trunk on one split."""

    def __init__(self, history: History, split: str, trunk: str, candidate: str, noise: Noise) -> None:
        self._history = history
        self.split = split
        self.trunk = trunk
        self.candidate = candidate
        self.noise = noise
        self.trunk_scores = history.of(trunk, split)[-TRUNK_SCORES:]
        self.candidate_scores = history.of(candidate, split)
        self.single = Spread() if never_varies(self.trunk_scores) else noise.single
        self.drifts = bool(self.single.sd) and (noise.drifts or history.goal.is_timing)

    def weigh(self, spread: float, sitting: str | None) -> Evidence | None:
        """None until both sides have a score that counts. Under drift, those are the pairs of this `sitting`.

        `spread` is that of the run's true gains, in units of noise.
        """
        if not (self.trunk_scores and self.candidate_scores):
            return None
        if self.drifts and sitting is not None:
            return self._from_sitting(sitting)
        if self.drifts:
            return self._from_latest()
        gaps = self.gaps()
        if self.single.sd and self.noise.follows_seed and gaps:
            level = mean(self._merits(self.trunk_scores))
            return self._from_gaps(gaps, level, self.noise.paired.sd / math.sqrt(2))
        return self._from_levels(spread)

    def scores_in(self, sitting: str) -> tuple[list[Observation], list[Observation]]:
        """The trunk's and the candidate's scores since the candidate's first in this sitting."""
        candidate = [each for each in self.candidate_scores if each.sitting == sitting]
        if not candidate:
            return [], []
        began = candidate[0].number
        return [each for each in self.trunk_scores if each.sitting == sitting and each.number > began], candidate

    def gaps(self) -> list[float]:
        return gaps_by_seed(self._history, self.trunk_scores, self.candidate_scores)

    def is_trunk_stale(self) -> bool:
        """Whether all the trunk's scores are older than the candidate's."""
        return self.trunk_scores[-1].number < self.candidate_scores[0].number

    def _from_sitting(self, sitting: str) -> Evidence | None:
        trunk, candidate = self.scores_in(sitting)
        pairs = min(len(trunk), len(candidate))
        if not pairs:
            return None
        before = self._merits(trunk[:pairs])
        after = self._merits(candidate[:pairs])
        steady_before = self._cleaned(before)
        steady_after = self._cleaned(after)
        sd = self.noise.paired.sd / math.sqrt(2) if self.noise.follows_seed else self._candidate_sd(steady_after)
        gain = mean(steady_after) - mean(steady_before)
        errors = (sd / math.sqrt(len(steady_after)), sd / math.sqrt(len(steady_before)))
        looks = min(len(steady_before), len(steady_after))
        return Evidence(gain, mean(steady_before), *errors, self._luck(gain, sd), sd, paired=True, looks=looks)

    def _from_latest(self) -> Evidence:
        """Two scores from different times, on a machine that drifts, are only a hint."""
        # The quicker of two is the less likely to have stalled, unless only the last was taken beside the candidate.
        level = max(self._merits(self.trunk_scores[-2:] if self.is_trunk_stale() else self.trunk_scores[-1:]))
        gain = max(self._merits(self.candidate_scores)) - level
        sd = self.single.sd
        return Evidence(gain, level, sd, sd, luck=math.hypot(2 * sd, gain), sd=sd, is_hint=True)

    def _from_gaps(self, gaps: list[float], level: float, sd: float) -> Evidence:
        own = own_spread(gaps)
        if own.exceeds(Spread(sd * math.sqrt(2), self.noise.paired.df), NOISIER):
            sd = own.sd / math.sqrt(2)
        error = sd / math.sqrt(len(gaps))
        gain = mean(gaps) - self._luck_of_choice(sd, len(gaps))
        return Evidence(gain, level, error, error, self._luck(gain, sd), sd, paired=True, looks=len(gaps))

    def _from_levels(self, spread: float) -> Evidence:
        merits = self._merits(self.candidate_scores)
        sd = self._candidate_sd(merits)
        if sd == self.single.sd:
            merits = self._cleaned(merits)
        level, level_error = self._trunk_level(spread)
        gain = difference(mean(merits), level) - self._luck_of_choice(sd, len(merits))
        luck = self._luck(gain, sd)
        return Evidence(gain, level, sd / math.sqrt(len(merits)), level_error, luck, sd, looks=len(merits))

    def _trunk_level(self, spread: float) -> tuple[float, float]:
        """The trunk's true level and its standard error, by a Kalman filter along its line of descent.

        A trunk was chosen partly for its luck, so its own first scores flatter it. Where gains are small beside the
        noise, the trunks before it and the changes refused on it are each a look at nearly the same level. The sums
        are in units of the noise, from the trunk's own mean.
        """
        sd = self.single.sd
        origin = mean(self._cleaned(self._merits(self.trunk_scores)))
        if not sd:
            return origin, 0.0
        line = [self.trunk]
        while len(line) <= ANCESTORS and (step := self._history.steps.get(line[0])):
            line.insert(0, step.parent)
        step_variance = spread**2
        level = 0.0
        precision = 0.0
        for code in line:
            own = self._cleaned(self._history.merits(code, self.split)[-TRUNK_SCORES:])
            if not own:
                precision = 0.0
                continue
            seen = (mean(own) - origin) / sd
            if precision:
                # A step far larger than usual is taken as it is, and not pulled back.
                surprise = seen - level
                precision = 1 / (1 / precision + max(step_variance, surprise * surprise / 2))
            level = _blend(level, precision, seen, len(own))
            precision += len(own)
            refused = self._refused_on(code, line, origin, level, step_variance)
            if refused:
                weight = 1 / ((1 + step_variance) / len(refused) + COMMON_LEAN**2 * step_variance)
                level = _blend(level, precision, mean(refused), weight)
                precision += weight
        return origin + level * sd, sd / math.sqrt(precision)

    def _refused_on(self, code: str, line: list[str], origin: float, level: float, step_variance: float) -> list[float]:
        """The levels of the other changes made on this code, apart from those that plainly did something."""
        reach = 3 * math.sqrt(1 + step_variance)
        found = []
        for child in self._history.children[code][-SIBLINGS:]:
            merits = self._history.merits(child, self.split)
            if merits and child != self.candidate and child not in line:
                seen = (mean(merits) - origin) / self.single.sd
                if abs(seen - level) < reach:
                    found.append(seen)
        return found

    def _candidate_sd(self, merits: list[float]) -> float:
        """The usual noise, unless the candidate has plainly brought more."""
        own = own_spread(merits)
        usual = Spread(self.single.sd, max(self.single.df, 1))
        return own.sd if own.exceeds(usual, NOISIER) else usual.sd

    def _luck_of_choice(self, sd: float, looks: int) -> float:
        """What being the best of several rounds has added to its mean on dev (Blom's expected maximum)."""
        step = self._history.steps.get(self.candidate)
        if self.split != "dev" or not step or step.rounds < 2:
            return 0.0
        return sd * NormalDist().inv_cdf((step.rounds - 0.375) / (step.rounds + 0.25)) / looks

    def _luck(self, gain: float, sd: float) -> float:
        pairs = item_pairs(self._history, self.split, self.trunk_scores, self.candidate_scores)
        if pairs:
            level = mean([each.score for each in self.trunk_scores])
            per_merit = abs(level) if self._history.on_log_scale else 1.0
            return pairs.lasting_error(gain * per_merit, sd * per_merit) / per_merit
        # A candidate that fixes its own seed draws its noise once, for good.
        if self.single.sd and never_varies(self.candidate_scores):
            return self.single.sd
        return 0.0

    def _merits(self, observations: list[Observation]) -> list[float]:
        return [self._history.merit(each.score) for each in observations]

    def _cleaned(self, merits: list[float]) -> list[float]:
        return without_outliers(merits, self.single, stalls=self._history.goal.is_timing)


def item_pairs(history: History, split: str, trunk: list[Observation], candidate: list[Observation]) -> ItemPairs:
    """Over the seeds that both have. Without any, the first of each, since most evaluators' items ignore the seed."""
    pairs = ItemPairs()
    on_seed = {each.seed: each for each in trunk}
    matched = [(on_seed[each.seed], each) for each in candidate if each.seed in on_seed]
    for before, after in matched or [(trunk[0], candidate[0])]:
        old = history.items(before.code, split, before.seed)
        new = history.items(after.code, split, after.seed) if old else None
        if not (old and new):
            break
        pairs.add(old, new, before.score)
    return pairs


def _blend(one: float, one_weight: float, other: float, other_weight: float) -> float:
    return (one * one_weight + other * other_weight) / (one_weight + other_weight)
