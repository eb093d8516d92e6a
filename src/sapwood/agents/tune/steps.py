"""A line search on one number: steps that grow until the score turns, then bisection. Ints stay ints."""

import math
from collections.abc import Mapping, Sequence

# The two sides of a value. Each is the sign of a move to that side.
UP = 1
DOWN = -1
BOTH_SIDES = (UP, DOWN)
# The score of a value that failed, or that only bounds the search.
WORST = -math.inf

# From here up to 1, a value is taken for a fraction such as a momentum, where the distance from 1 is what matters.
NEAR_ONE = 0.9
# A gap is halved on that scale if it starts here or above.
GAP_NEAR_ONE = 0.8
SMALLEST_DISTANCE_FROM_ONE = 1e-12
FIRST_STEP_FROM_ZERO = 0.5
# A step's factor doubles with each value on its side, this many times at most.
MAX_DOUBLINGS = 6
# Counts and sizes cost time and memory, so they grow more slowly.
MAX_INTEGER_FACTOR = 4


def step(value: float, side: int, factor: float = 2.0, *, fraction: bool = False) -> float:
    """Move on a log scale, keeping the sign. A `fraction` moves by its odds, v / (1 - v), and so stays below 1."""
    if value == 0:
        return side if isinstance(value, int) else side * FIRST_STEP_FROM_ZERO
    sign = 1 if value > 0 else -1
    scale = factor ** (side * sign)
    if fraction:
        return _rounded(value * scale / (value * scale + 1 - value))
    if isinstance(value, float):
        return _rounded(value * scale)
    moved = round(value * min(scale, MAX_INTEGER_FACTOR))
    if moved == 0:
        moved = sign
    if moved == value:
        return value + side
    return moved


def between(a: float, b: float) -> float | None:
    """A new value between two others, if there is room for one.

    It is their geometric mean or, near 1, that of their distances from 1. A gap that reaches zero has no such mean,
    and gets half the arithmetic one, which leans towards zero as a log scale would.
    """
    low, high = sorted((a, b))
    if low >= GAP_NEAR_ONE and high < 1 and isinstance(a, float):
        middle = 1 - math.sqrt((1 - low) * (1 - high))
    elif low * high > 0:
        middle = math.copysign(math.sqrt(low * high), low)
    else:
        middle = (low + high) / 4
    middle = round(middle) if isinstance(a, int) else _rounded(middle)
    return middle if low < middle < high else None


def next_value(origin: float, scores: Mapping[float, float], sides: Sequence[int]) -> float | None:
    """The value to try next, given the scores so far (higher is better), which include the origin's."""
    # Of equal scores, the one nearest the origin wins.
    best = max(scores, key=lambda value: (scores[value], -abs(value - origin)))
    value = _step_outward(origin, best, scores, sides)
    if value is None:
        return _bisect_beside(best, sorted(scores))
    return value


def _step_outward(origin: float, best: float, scores: Mapping[float, float], sides: Sequence[int]) -> float | None:
    """A step past the furthest value on a side where the score has not turned, the least explored side first."""
    tried = {}
    for side in sides:
        on_side = [value for value in scores if side * (value - origin) >= 0]
        tried[side] = sorted(on_side, reverse=side == DOWN)
    for side in sorted(tried, key=lambda side: len(tried[side])):
        furthest = tried[side][-1]
        is_flat = scores[furthest] == scores[origin] == scores[best]
        if furthest != best and not is_flat:
            continue
        # A count that has come down to zero has nowhere left to go.
        if furthest == 0 and origin != 0:
            continue
        factor = 2.0 ** min(len(tried[side]), MAX_DOUBLINGS)
        value = step(furthest, side, factor, fraction=NEAR_ONE <= origin < 1)
        if math.isfinite(value) and value not in scores:
            return value
    return None


def _bisect_beside(best: float, ordered: list[float]) -> float | None:
    """A value in a gap next to the best, the relatively wider gap first."""
    index = ordered.index(best)
    neighbours = [ordered[other] for other in (index - 1, index + 1) if 0 <= other < len(ordered)]
    neighbours.sort(key=lambda value: -abs(value - best) / (abs(value) + abs(best)))
    for neighbour in neighbours:
        middle = between(best, neighbour)
        if middle is not None:
            return middle
    return None


def _rounded(value: float) -> float:
    """Two significant digits: finer differences rarely show, and the search comes to an end."""
    if NEAR_ONE < value < 1:
        distance = max(float(f"{1 - value:.2g}"), SMALLEST_DISTANCE_FROM_ONE)
        # Rounding takes away the error of the subtraction.
        return round(1 - distance, 15)
    return float(f"{value:.2g}")
