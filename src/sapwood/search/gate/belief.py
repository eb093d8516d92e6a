"""What to expect of a change, given a noisy estimate of its gain, and what one more look is worth.

All of this is in units of one score's noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

NORMAL = NormalDist()
# Before any evidence, a change's gain is one of these: the chance, and the spread as a multiple of the usual one.
# The first is a change that does nothing. The last lets an obvious gain speak for itself.
KINDS = ((0.35, 0.0), (0.45, 0.8), (0.19, 2.0), (0.01, 30.0))
# The usual spread of gains until the run has shown its own, and how many changes that guess counts as.
FIRST_SPREAD = 2.0
FIRST_WEIGHT = 3
LEAST_SPREAD = 0.6
# Beyond this a gain or loss is plain, and says nothing more about the close calls.
PLAIN_GAIN = 6.0
# The variance that noise adds to a measured gain: one score, and the mean of a few.
NOISE_IN_A_GAIN = 1.7
# The lean starts at none, as if from this many changes, and stays within this share of the spread.
LEAN_WEIGHT = 6
MOST_LEAN = 0.25
ATTEMPT_SHARE = 0.25


@dataclass(frozen=True)
class Belief:
    mean: float
    variance: float
    # The chance that the change does nothing at all.
    idle: float


@dataclass(frozen=True)
class Prior:
    """The run's changes so far: their usual spread, and which way those that do something lean."""

    spread: float
    lean: float


def learn_prior(gains: Sequence[float]) -> Prior:
    """From measured gains. Their mean square is that of the true ones, plus what noise adds."""
    clipped = [max(-PLAIN_GAIN, min(gain, PLAIN_GAIN)) for gain in gains]
    squares = sum(gain * gain - NOISE_IN_A_GAIN for gain in clipped)
    variance = (squares + FIRST_WEIGHT * FIRST_SPREAD**2) / (len(gains) + FIRST_WEIGHT)
    spread = math.sqrt(max(variance, LEAST_SPREAD**2))
    lean = sum(clipped) / (len(gains) + LEAN_WEIGHT)
    return Prior(spread, max(-MOST_LEAN * spread, min(lean, MOST_LEAN * spread)))


def believe(estimate: float, variance: float, prior: Prior) -> Belief:
    """Bayes's rule for a normal estimate, under the mixture of normal priors in `KINDS`."""
    log_weights = []
    means = []
    variances = []
    for chance, multiple in KINDS:
        centre = prior.lean if multiple else 0.0
        width = (multiple * prior.spread) ** 2
        total = width + variance
        surprise = estimate - centre
        log_weights.append(math.log(chance) - math.log(total) / 2 - surprise * surprise / (2 * total))
        means.append(centre + surprise * width / total)
        variances.append(variance * width / total)
    top = max(log_weights)
    weights = [math.exp(each - top) for each in log_weights]
    chances = [weight / sum(weights) for weight in weights]
    mean = sum(chance * each for chance, each in zip(chances, means, strict=True))
    scatter = 0.0
    for chance, each_mean, each_variance in zip(chances, means, variances, strict=True):
        scatter += chance * (each_variance + (each_mean - mean) ** 2)
    return Belief(mean, scatter, chances[0])


def worth_of_looking(belief: Belief, bar: float, information: float) -> float:
    """The gain to expect from deciding after further evidence, in place of now.

    `information` is that evidence's precision, one over its variance. It will move the expected gain by a normal
    amount with standard deviation s, and pays only by carrying it across the bar, at distance d. That is worth
    s·φ(d/s) − d·Φ(−d/s).
    """
    if information <= 0 or belief.variance <= 0:
        return 0.0
    move = belief.variance / math.sqrt(belief.variance + 1 / information)
    distance = abs(belief.mean - bar) / move
    return move * (NORMAL.pdf(distance) - distance * NORMAL.cdf(-distance))


def gain_of_an_attempt(spread: float) -> float:
    """About what an attempt adds to the branch: a share of the usual spread, and less where noise hides it."""
    return ATTEMPT_SHARE * spread * spread / math.hypot(spread, 1)
