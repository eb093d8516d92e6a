"""What a split's measurements say about its evaluator's noise."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

from sapwood.search.gate.history import History, Observation
from sapwood.search.gate.stats import Spread, difference, mean, pool, same, steady

# Measurements looked back on. Noise changes as the code does, and a decision's cost must not grow.
WINDOW = 120
# A score this many standard deviations from its code's others is a stall or a glitch.
OUTLIER = 4.0
# Of a normal variable: the median of its absolute value, in standard deviations.
MEDIAN_DEVIATION = 0.6745
FEWEST_TO_TRIM = 3
# The chance of seeing drift, or noise that follows the seed, where there is none.
FALSE_SIGN = 0.003
# Two scores of one code are neighbours if they are at most this many measurements apart.
NEAR = 4
# In degrees of freedom: from here on, a code's own earlier scores say what is usual for it.
KNOWN_BEFORE = 5
# A candidate is erratic if its spread is, beyond this chance, so many times the trunk's.
ERRATIC = 2
ERRATIC_CHANCE = 0.02


@dataclass(frozen=True)
class Noise:
    """On the scale of `History.merit`."""

    # Of one score.
    single: Spread
    # Of the difference between two codes on one seed.
    paired: Spread
    # Whether the same code scores differently from one stretch of the run to another.
    drifts: bool
    # Of one score, from one stretch to another. It is what agents are told.
    seen: Spread

    @property
    def follows_seed(self) -> bool:
        return self.single.times(math.sqrt(2)).exceeds(self.paired, FALSE_SIGN)


def estimate_noise(history: History, split: str) -> Noise:
    """From the differences between each code's successive scores, which a slow drift hardly touches."""
    by_code: defaultdict[str, list[Observation]] = defaultdict(list)
    for each in history.by_split[split][-WINDOW:]:
        by_code[each.code].append(each)
    repeated = _without_erratic(history, [series for series in by_code.values() if len(series) > 1])
    near: list[float] = []
    far: list[float] = []
    for series in repeated:
        for earlier, later in pairwise(series):
            step = difference(history.merit(later.score), history.merit(earlier.score))
            is_near = later.number - earlier.number <= NEAR and later.sitting == earlier.sitting
            (near if is_near else far).append(step)
    single = spread_of_steps(near + far)
    seen = max(single, spread_of_steps(far)) if len(far) >= FEWEST_TO_TRIM else single
    drifts = (
        len(far) >= FEWEST_TO_TRIM and any(near) and spread_of_steps(far).exceeds(spread_of_steps(near), FALSE_SIGN)
    )
    if drifts:
        single = spread_of_steps(near)
    shifted = any(has_shifted([history.merit(each.score) for each in series], single) for series in repeated)

    return Noise(single, _paired_spread(history, repeated, by_code), drifts or shifted, Spread(seen.sd, single.df))


def _without_erratic(history: History, repeated: list[list[Observation]]) -> list[list[Observation]]:
    """A refused candidate that brought much noise of its own must not hide later gains."""
    spreads = {each[0].code: own_spread([history.merit(one.score) for one in each]) for each in repeated}
    # Code that others were made from has been the trunk.
    of_trunks = pool(spread for code, spread in spreads.items() if code not in history.steps or history.children[code])
    # Coarse scores tie by chance, so it takes a few to show that the trunk never varies.
    if not of_trunks.sd and of_trunks.df < FEWEST_TO_TRIM:
        return repeated

    def is_erratic(code: str) -> bool:
        return not history.children[code] and spreads[code].times(1 / ERRATIC).exceeds(of_trunks, ERRATIC_CHANCE)

    return [series for series in repeated if not is_erratic(series[0].code)]


def _paired_spread(
    history: History, repeated: list[list[Observation]], by_code: dict[str, list[Observation]]
) -> Spread:
    steps = []
    for series in repeated:
        step = history.steps.get(series[0].code)
        if step and step.parent in by_code:
            gaps = gaps_by_seed(history, by_code[step.parent], series)
            steps += [difference(later, earlier) for earlier, later in pairwise(gaps)]
    return spread_of_steps(steps)


def gaps_by_seed(history: History, trunk: Sequence[Observation], candidate: Sequence[Observation]) -> list[float]:
    """Candidate minus trunk, on each seed that both have."""
    on_seed = {each.seed: history.merit(each.score) for each in trunk}
    return [difference(history.merit(each.score), on_seed[each.seed]) for each in candidate if each.seed in on_seed]


def spread_of_steps(steps: Sequence[float]) -> Spread:
    """The standard deviation of a series, from its successive differences: each has twice its variance.

    Differences far beyond the typical one are left out. Successive differences overlap, so n of them tell about as
    much as 2n/3 independent ones.
    """
    sizes = [abs(step) for step in steps]
    if len(sizes) >= FEWEST_TO_TRIM:
        typical = median_low(sizes) / MEDIAN_DEVIATION
        # The median of a few is itself unsure.
        limit = typical * OUTLIER * (1 + 8 / len(sizes))
        sizes = [size for size in sizes if size <= limit or not typical]
    if not sizes:
        return Spread()
    return Spread(math.hypot(*sizes) / math.sqrt(2 * len(sizes)), (2 * len(sizes) + 1) / 3)


def disagreement(history: History, split: str) -> Spread:
    """One score's noise, from how the codes' first scores on dev and on this split differ. It costs no repeat."""
    offsets = []
    for each in history.by_split[split][-WINDOW:]:
        on_dev = history.of(each.code, "dev")
        if on_dev and history.of(each.code, split)[0] is each:
            offsets.append(history.merit(each.score) - history.merit(on_dev[0].score))
    return own_spread(offsets).times(1 / math.sqrt(2))


def own_spread(merits: Sequence[float]) -> Spread:
    return spread_of_steps([difference(later, earlier) for earlier, later in pairwise(merits)])


def _outlier_distance(noise: Spread) -> float:
    return OUTLIER * noise.sd * (1 + 1 / max(noise.df, 1))


def without_outliers(merits: Sequence[float], noise: Spread, *, stalls: bool) -> list[float]:
    """Leave out the scores that are far from the middle one or, of timings, far slower than the quick ones."""
    if not noise.sd or len(merits) < (2 if stalls else 3):
        return list(merits)
    far = _outlier_distance(noise) * math.sqrt(2)
    if stalls:
        quick = sorted(merits, reverse=True)[len(merits) // 4]
        return [merit for merit in merits if merit >= quick - far]
    middle = median_low(merits)
    return [merit for merit in merits if abs(merit - middle) <= far]


def _noise_before(earlier: Sequence[float], noise: Spread) -> Spread:
    """A jump must not hide in the noise that it has itself inflated."""
    own = own_spread(earlier)
    return own if own.df >= KNOWN_BEFORE and 0 < own.sd < noise.sd else noise


def is_startling(merits: Sequence[float], noise: Spread) -> bool:
    """Whether the latest score alone is far from those before it."""
    if len(merits) < 2 or not noise.sd:
        return False
    far = _outlier_distance(_noise_before(merits[:-1], noise))
    return abs(merits[-1] - median(merits[:-1])) > far and abs(merits[-1] - merits[-2]) > far


def has_shifted(merits: Sequence[float], noise: Spread) -> bool:
    """Whether the latest two scores agree with each other, and are far from those before them."""
    if len(merits) < 3 or not noise.sd:
        return False
    far = _outlier_distance(_noise_before(merits[:-2], noise))
    return abs(mean(merits[-2:]) - median(merits[:-2])) > far and abs(merits[-1] - merits[-2]) < far


def is_coarse(score: float) -> bool:
    """Whether a score is short or a simple fraction, so that two noisy runs might both give it."""
    if same(score, float(f"{score:.5g}")):
        return True
    if not 1e-9 < abs(score) < 1e3:
        return False
    return any(abs(math.remainder(score * denominator, 1)) < 1e-9 for denominator in range(1, 2001))


def never_varies(observations: Sequence[Observation]) -> bool:
    """Whether repeats have given one score, to more digits than chance would."""
    scores = [each.score for each in observations]
    return len(scores) > 1 and steady(scores) and not is_coarse(scores[0])
