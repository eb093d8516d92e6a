"""Many runs of a policy in the simulated world, averaged."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from sapwood.search.policies import NAMES, make_policy
from sapwood.search.policies.mcts import Mcts
from testbed.search_world import Build, Family, Scale, World

BATCHES = 20


class UnmappedMcts(Mcts):
    """Shows what the mapping to 0..1 does: this world's scores are about in that range already."""

    def reward(self, score: float) -> float:
        return score


@dataclass(frozen=True)
class Setup:
    build: Build
    linear_ideas: bool = False
    scale: Scale = float
    workers: int = 1


AUTO = partial(make_policy, "auto")
POLICIES = {name: Setup(partial(make_policy, name), linear_ideas=name == "linear") for name in NAMES}
POLICIES["linear, tree rule"] = Setup(partial(make_policy, "linear"))
POLICIES |= {f"mcts, α = {alpha}": Setup(partial(make_policy, "mcts", alpha=alpha)) for alpha in (0, 3, 10)}
POLICIES["mcts, unmapped"] = Setup(UnmappedMcts)


@dataclass(frozen=True)
class Result:
    # For each batch of seeds, the mean true gain after each unit of spend.
    curves: list[list[float]]
    per_run: dict[str, float]

    def curve(self, without: int | None = None) -> list[float]:
        """The mean over all batches, or over all but the one numbered `without`."""
        return _mean_curve(curve for batch, curve in enumerate(self.curves) if batch != without)

    def gain(self, without: int | None = None) -> float:
        return self.curve(without)[-1]


def _mean_curve(curves: Iterable[list[float]]) -> list[float]:
    return [fmean(column) for column in zip(*curves, strict=True)]


def measure(setup: Setup, family: Family, seeds: Sequence[int]) -> Result:
    tally: Counter[str] = Counter()

    def run(seed: int) -> list[float]:
        world = World(family, seed, linear_ideas=setup.linear_ideas, scale=setup.scale)
        world.run(setup.build, setup.workers)
        tally.update(world.tally, ideas=len(world.ideas), attempts=len(world.tree.finished))
        return world.curve

    curves = [_mean_curve(map(run, seeds[batch::BATCHES])) for batch in range(BATCHES)]
    return Result(curves, {key: total / len(seeds) for key, total in tally.items()})


def share_needed(curve: Sequence[float], target: float) -> float:
    """The share of the budget at which a curve first reaches the target; infinite if it never does."""
    for spent, gain in enumerate(curve):
        if gain >= target:
            return spent / (len(curve) - 1)
    return math.inf
