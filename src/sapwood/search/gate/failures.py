"""Whether a candidate fails more often than other code, where some failures are the evaluator's own."""

from math import comb
from typing import NamedTuple

# The chance of blaming a candidate that fails no more often than the rest.
FALSE_BLAME = 0.01
# A failure rate under this, or under twice that of other code, needs no further looks.
HARMLESS_RATE = 0.15


class Tally(NamedTuple):
    failures: int
    runs: int

    @property
    def rate(self) -> float:
        return self.failures / self.runs if self.runs else 0.0


def fails_more_often(own: Tally, others: Tally) -> bool:
    """Fisher's exact test: the chance that so many of all the failures would fall among the candidate's runs."""
    if not own.failures:
        return False
    failures = own.failures + others.failures
    ways = sum(
        comb(own.runs, mine) * comb(others.runs, failures - mine)
        for mine in range(own.failures, min(failures, own.runs) + 1)
    )
    return ways / comb(own.runs + others.runs, failures) < FALSE_BLAME


def is_in_question(own: Tally, others: Tally) -> bool:
    """Whether it has failed too often to pass, and too seldom to be blamed."""
    return own.rate > max(HARMLESS_RATE, 2 * others.rate) and not fails_more_often(own, others)
