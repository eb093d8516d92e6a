"""The little statistics that the gate needs: spreads with degrees of freedom, and Student's t."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

DUST = 1e-12  # differences below this share of a score are rounding error
LARGEST_COUNT = 2.0**50  # near 2**53 every float is whole, so being whole says nothing
LARGEST = 1e290  # scores and errors are clamped here, which keeps every sum and bound finite


class Spread(NamedTuple):
    """A standard deviation or standard error, and the degrees of freedom behind it.

    Spreads combine through `hypot`, never as variances, so scores of any size neither overflow nor vanish.
    """

    sd: float = 0.0
    df: float = 0.0

    def times(self, factor: float) -> "Spread":
        return Spread(self.sd * factor, self.df)

    def margin(self, tail: float) -> float:
        """The distance that an error exceeds, in one given direction, with chance `tail`."""
        return self.sd * _t_quantile(tail, min(max(int(self.df + 1e-6), 1), 200))

    def exceeds(self, other: "Spread", chance: float) -> bool:
        """Whether this spread is larger than `other` by more than luck would make it (an F test)."""
        if self.sd <= other.sd or not self.df or not other.df:
            return False
        ratio = (other.sd / self.sd) ** 2 * other.df
        return _beta(other.df / 2, self.df / 2, ratio / (ratio + self.df)) < chance


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def same(a: float, b: float) -> bool:
    """Whether two scores differ by no more than rounding error. A count has none, however large it is."""
    if _is_count(a) and _is_count(b):
        return a == b
    return math.isclose(a, b, rel_tol=DUST)


def _is_count(score: float) -> bool:
    return abs(score) < LARGEST_COUNT and score == round(score)


def difference(a: float, b: float) -> float:
    return 0.0 if same(a, b) else a - b


def steady(values: Sequence[float]) -> bool:
    return not values or same(min(values), max(values))


def spread(values: Sequence[float]) -> Spread:
    df = max(len(values) - 1, 0)
    if steady(values):
        return Spread(0.0, df)
    centre = mean(values)
    return Spread(math.hypot(*(value - centre for value in values)) / math.sqrt(df), df)


def pool(spreads: Iterable[Spread]) -> Spread:
    """One estimate from several of the same spread."""
    parts = [part for part in spreads if part.df]
    df = sum(part.df for part in parts)
    return Spread(math.hypot(*(part.sd * math.sqrt(part.df / df) for part in parts)), df)


def add(*errors: Spread) -> Spread:
    """The error of a sum of independent terms, with Satterthwaite's degrees of freedom."""
    sd = math.hypot(*(error.sd for error in errors))
    if not sd:
        return Spread(0.0, max(error.df for error in errors))
    return Spread(sd, 1 / sum((error.sd / sd) ** 4 / max(error.df, 1) for error in errors))


@lru_cache(maxsize=4096)
def _t_quantile(tail: float, df: int) -> float:
    low, high = 0.0, 1.0
    for _ in range(60):
        x = (low + high) / 2
        low, high = (x, high) if _beta(df / 2, 0.5, x) < 2 * tail else (low, x)
    return math.sqrt(df / high - df)


def _beta(a: float, b: float, x: float) -> float:
    """The regularised incomplete beta function, by its hypergeometric series."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):  # the series converges fast only below this point
        return 1 - _beta(b, a, 1 - x)
    total, term, n = 1.0, 1.0, 0
    while term > 1e-12 * total:
        term *= x * (a + b + n) / (a + 1 + n)
        total += term
        n += 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return total * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a
