"""What a split's earlier measurements say about its evaluator's noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from sapwood.search.gate.stats import Spread, mean, pool, same, spread, steady

MAX_DF = 40  # a long record must not drown a trial's own evidence
HISTORY = 20  # earlier scores of the trunk that a trial may use
SIGN = 0.03  # the chance of seeing drift, or noise that follows the seed, where there is none


class Observation(NamedTuple):
    code: str
    seed: int
    score: float


class _Group(NamedTuple):
    code: str
    level: float
    spread: Spread


@dataclass(frozen=True)
class Noise:
    """The noise to expect of one tree and of trees like it."""

    single: Spread  # of one score
    paired: Spread  # of the difference of two scores on one seed
    history: list[float]  # the tree's latest scores
    age: int  # measurements since the last of them
    tie_rate: float  # how often a tree whose score varies repeats it
    drifts: bool

    @property
    def shared(self) -> bool:
        """Whether two scores on one seed share much of their noise."""
        return self.single.times(math.sqrt(2)).exceeds(self.paired, SIGN)

    @property
    def wants_pairs(self) -> bool:
        return self.drifts or self.shared


def fit(readings: Sequence[Observation], code: str) -> Noise:
    scores: dict[str, list[float]] = {}
    times: dict[str, list[int]] = {}
    first_on_seed: dict[int, Observation] = {}
    gaps: dict[tuple[str, str], list[float]] = {}
    for time, reading in enumerate(readings):
        scores.setdefault(reading.code, []).append(reading.score)
        times.setdefault(reading.code, []).append(time)
        other = first_on_seed.setdefault(reading.seed, reading)
        if other.code != reading.code:
            a, b = sorted((other, reading))
            gaps.setdefault((a.code, b.code), []).append(a.score - b.score)

    levels = {name: mean(values) for name, values in scores.items()}
    level = abs(levels.get(code, 0.0))
    singles = [_Group(name, abs(levels[name]), spread(values)) for name, values in scores.items() if values[1:]]
    pairs = [
        _Group(code if code in (a, b) else a, max(abs(levels[a]), abs(levels[b])), spread(values))
        for (a, b), values in gaps.items()
        if values[1:]
    ]
    scaled = code in levels and _scales_with_score(singles)
    ties = [same(a, b) for values in scores.values() if not steady(values) for a, b in pairwise(values)]
    return Noise(
        single=_expected(singles, code, level, scaled),
        paired=_expected(pairs, code, level, scaled),
        history=scores.get(code, [])[-HISTORY:],
        age=len(readings) - 1 - times.get(code, [-1])[-1],
        tie_rate=sum(ties) / len(ties) if ties else 0.0,
        drifts=_drifts([(times[name], values) for name, values in scores.items() if len(values) > 3]),
    )


def _scales_with_score(groups: list[_Group]) -> bool:
    """Whether noise in proportion to the score, as in timings, is far likelier than constant noise."""
    groups = [group for group in groups if group.spread.sd]
    if not groups or not all(group.level > group.spread.sd for group in groups):
        return False
    constant = pool(group.spread for group in groups)
    share = pool(group.spread.times(1 / group.level) for group in groups)
    log_levels = sum(group.spread.df * math.log(group.level) for group in groups)
    return constant.df * (math.log(constant.sd) - math.log(share.sd)) - log_levels > 2


def _expected(groups: list[_Group], code: str, level: float, scaled: bool) -> Spread:
    """Pool the tree's own spread with that of other trees, as far as they resemble it."""
    own = pool(group.spread for group in groups if group.code == code)
    others = sorted(
        group.spread.times(level / group.level if scaled and group.level else 1)
        for group in groups
        if group.code != code
    )
    # One erratic candidate, long since rejected, must not hide later gains.
    while others and others[-1].times(1 / 3).exceeds(pool([own, *others[:-1]]), 0.01):
        others.pop()
    rest = pool(others)
    unlike = own.exceeds(rest, 0.005) or (own.sd > 0 and rest.exceeds(own, 0.005))
    found = own if unlike else pool([own, rest])
    return Spread(found.sd, min(found.df, MAX_DF))


def _drifts(series: list[tuple[list[int], list[float]]]) -> bool:
    """Whether a straight line through each tree's scores over time explains more than luck would."""
    trends, residuals = [], []
    for times, scores in series:
        if (found := spread(scores)).sd:
            centre = mean(scores)
            explained = statistics.correlation(times, [(score - centre) / found.sd for score in scores]) ** 2
            trends.append(Spread(math.sqrt(explained * found.df), 1))
            residuals.append(Spread(math.sqrt(max(1 - explained, 0) * found.df / (found.df - 1)), found.df - 1))
    return pool(trends).exceeds(pool(residuals), SIGN)


def coarse(score: float) -> bool:
    """Whether a score is short or a simple fraction, so that two noisy runs might both give it."""
    return same(score, float(f"{score:.5g}")) or (
        abs(score) < 1e3 and any(abs(math.remainder(score * n, 1)) < 1e-9 < abs(score) for n in range(1, 2001))
    )
