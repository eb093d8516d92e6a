"""Bounds for tests that count random events, so that they pass on any seed and fail on a worse rate."""

import math
import os
from functools import cache

# Tests draw from this seed. `TEST_SEED=7 pytest ...` shows whether one passes by luck alone.
SEED = int(os.environ.get("TEST_SEED", "0"))
# The chance that one bound fails although the rate is as stated.
FALSE_ALARM = 1e-4
# The chance that `assert_rare` fails when the rate is the worse one.
POWER = 0.9


def seeds(count):
    """`count` seeds, which no other value of TEST_SEED gives."""
    return range(SEED * count, (SEED + 1) * count)


def at_most(trials, rate):
    """The count of events that is exceeded with a chance of FALSE_ALARM or less, in independent trials."""
    return _quantile(trials, rate, 1 - FALSE_ALARM)


def at_least(trials, rate):
    return trials - at_most(trials, 1 - rate)


def assert_rare(event, *, rate, worse):
    """Check that `event()` is true no more often than `rate`, in enough trials to notice if it is `worse`."""
    trials = trials_to_tell(rate, worse)
    count = sum(bool(event()) for _ in range(trials))
    limit = at_most(trials, rate)
    assert count <= limit, f"{count} times in {trials} trials, where a rate of {rate} gives at most {limit}"


@cache
def trials_to_tell(rate, worse):
    """A number of trials in which events at the `worse` rate exceed the bound for `rate`, with chance POWER."""
    if worse <= rate:
        raise ValueError("the worse rate must be the higher one")
    trials = 10
    while _quantile(trials, worse, 1 - POWER) <= at_most(trials, rate):
        trials += trials // 10
    return trials


def _quantile(trials, rate, level):
    """The least k with P(X ≤ k) ≥ level, where X is binomial."""
    if rate in (0, 1):
        return int(trials * rate)
    total = 0.0
    for count in range(trials):
        # In logarithms, because the number of ways overflows a float.
        log_ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
        total += math.exp(log_ways + count * math.log(rate) + (trials - count) * math.log1p(-rate))
        if total >= level:
            return count
    return trials
