"""The final measurement, and what it lets a run claim. See docs/gate.md."""

import math
from dataclasses import dataclass
from typing import Literal

from sapwood.search.gate.evidence import item_pairs
from sapwood.search.gate.history import History, Observation
from sapwood.search.gate.noise import Noise, never_varies, without_outliers
from sapwood.search.gate.stats import Spread, add, difference, mean, pool, spread, steady

Verdict = Literal["proved", "likely", "exact", "none", "worse"]

Pair = tuple[Observation, Observation]

TAIL = 0.025
MOST_PAIRS = 5
# A timing that stalls costs its pair.
MOST_PAIRS_OF_TIMINGS = 6
# The final measurement gets a pair for so many of the evaluations that the budget holds.
EVALUATIONS_PER_PAIR = 50
# With fewer pairs than this, the run's earlier repeats help to judge the noise.
ENOUGH_PAIRS = 4
# It takes two pairs to notice that a timing has stalled.
TWO_TIMED_PAIRS_FROM = 16


@dataclass(frozen=True)
class Claim:
    """The gain in the metric's unit, positive when better, with its 95% bounds where the data support any."""

    verdict: Verdict
    value: float
    low: float | None
    high: float | None
    repeats: int
    baseline: float | None = None
    best: float | None = None


NO_CHANGE = Claim("none", 0.0, 0.0, 0.0, 0)


def pairs_for(history: History, has_varied: bool, evaluations: float) -> int:
    """How many pairs to plan for, in a budget that holds this many evaluations in all."""
    most = MOST_PAIRS_OF_TIMINGS if history.goal.is_timing else MOST_PAIRS
    wanted = min(most if has_varied else 2, history.goal.max_repeats)
    fewest = 2 if history.goal.is_timing and has_varied and evaluations >= TWO_TIMED_PAIRS_FROM else 1
    affordable = evaluations // EVALUATIONS_PER_PAIR if evaluations < math.inf else wanted
    return int(min(wanted, max(fewest, affordable)))


def claim(
    history: History,
    noise: Noise,
    split: str,
    baseline: list[Observation],
    best: list[Observation],
    *,
    unseen_items: bool,
) -> Claim:
    """From pairs on fresh seeds. The scores that chose the best code are left out, since they flatter it."""
    pairs = _without_stalls(history, noise, list(zip(baseline, best, strict=True)))
    sign = 1 if history.goal.maximize else -1
    gaps = [sign * difference(after.score, before.score) for before, after in pairs]
    gain = mean(gaps)
    sides = (mean([before.score for before, _ in pairs]), mean([after.score for _, after in pairs]))
    error = _error(history, noise, split, pairs, gaps)
    low_tail = TAIL
    items = item_pairs(history, split, baseline, best)
    if items:
        error, lasting = items.errors(gain, error or Spread(), by_ratio=True)
        if not error.sd:
            # All items changed alike, so only the kinds that are not among them can differ.
            margin = items.unseen(gain) if unseen_items else 0.0
            return Claim(_verdict(gain, gain - margin), gain, gain - margin, gain + margin, len(baseline), *sides)
        if lasting:
            # Fresh seeds don't refresh the items, so allow for every code that they could have picked.
            low_tail /= max(len({each.code for each in history.by_split[split]}) - 1, 1)

    may_have_stalled = history.goal.is_timing and len(baseline) < 2 and error is not None and error.sd > 0
    if error is None or may_have_stalled:
        return Claim(_verdict(gain, -math.inf), gain, None, None, len(baseline), *sides)
    if not error.sd:
        return Claim("worse" if gain < 0 else "exact", gain, None, None, len(baseline), *sides)
    low = gain - error.margin(low_tail)
    return Claim(_verdict(gain, low), gain, low, gain + error.margin(TAIL), len(baseline), *sides)


def _verdict(gain: float, low: float) -> Verdict:
    if gain < 0:
        return "worse"
    return "proved" if low > 0 else "likely"


def _without_stalls(history: History, noise: Noise, pairs: list[Pair]) -> list[Pair]:
    """Leave out the pairs in which a timing stalled. Where there are enough, those are the ones with an odd gap."""
    if not history.goal.is_timing:
        return pairs
    before = [history.merit(each.score) for each, _ in pairs]
    after = [history.merit(each.score) for _, each in pairs]
    steady_before = without_outliers(before, noise.single, stalls=True)
    steady_after = without_outliers(after, noise.single, stalls=True)
    kept = [
        pair
        for pair, old, new in zip(pairs, before, after, strict=True)
        if old in steady_before and new in steady_after
    ]
    return kept or pairs


def _error(history: History, noise: Noise, split: str, pairs: list[Pair], gaps: list[float]) -> Spread | None:
    """The standard error of the mean gap. It is 0 if neither code has ever varied, and None if nothing can tell."""
    baseline, best = pairs[0]
    series = [
        [each.score for each in history.of(code, name)]
        for code in (baseline.code, best.code)
        for name in history.by_split
    ]
    if all(map(steady, series)):
        return Spread() if any(len(each) > 1 for each in series) else None
    own = spread(gaps)
    if len(gaps) < ENOUGH_PAIRS or not own.sd:
        expected = noise.paired if noise.follows_seed else noise.single.times(math.sqrt(2))
        if history.on_log_scale:
            expected = expected.times(math.hypot(baseline.score, best.score) / math.sqrt(2))
        own = own if own.exceeds(expected, 0.05) else pool([own, expected])
    if not own.sd:
        own = max(spread(each) for each in series).times(math.sqrt(2))
    error = own.times(len(gaps) ** -0.5)
    # A best that fixes its own seed has drawn its noise once, and repeats don't average that away.
    if never_varies(history.of(best.code, split)):
        error = add(error, own)
    return error
