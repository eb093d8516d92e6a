"""Simulated runs of the gate, and of two simpler rules, on the evaluators in `gate_worlds`."""

import itertools
import random
from dataclasses import dataclass, field

from sapwood.search.gate.rule import DEV_SEED_ATTEMPTS, Estimate, Gate

SIZES = (0.5, 1, 3)  # the mean size of a change, in σ
SEEDS_A_COMPARISON = 1_000_000
ROUNDING = 1e-12


class NoGate:
    """Keep whatever improves dev."""

    name = "no gate"

    def __init__(self, world):
        self.world = world
        self.seeds = itertools.count(1)
        self.evaluations = 0
        self.start()

    def start(self):
        self.trunk_dev = self.measure("dev", 0, 0).score

    def measure(self, split, code, seed):
        self.evaluations += 1
        return self.world.sample(split, code, seed)

    def admits(self, trunk, code):
        dev = self.measure("dev", code, 0).score
        if dev <= self.trunk_dev or not self.confirms(code):
            return False
        self.trunk_dev = dev
        return True

    def confirms(self, code):
        return True

    def report(self, best, split):
        return None


class OneLook(NoGate):
    """If dev improves, evaluate held-out once, and merge if that beats the best so far."""

    name = "one look"

    def start(self):
        super().start()
        self.best_test = self.measure("test", 0, next(self.seeds)).score

    def confirms(self, code):
        before = self.best_test
        self.best_test = max(before, self.measure("test", code, next(self.seeds)).score)
        return self.best_test > before


class Sapwood(NoGate):
    """The shipped gate, called as the engine calls it."""

    name = "Sapwood"

    def start(self):
        self.gate = Gate(maximize=True)
        for split in ("test", "test", "dev"):
            self.measure(split, 0, next(self.seeds))
        self.renew_dev(0)

    def measure(self, split, code, seed):
        sample = super().measure(split, code, seed)
        self.gate.observe(split, str(code), seed, sample)
        return sample

    def renew_dev(self, trunk):
        self.dev_seed = next(self.seeds)
        self.dev_seed_age = 0
        self.trunk_dev = self.measure("dev", trunk, self.dev_seed).score

    def drive(self, looks, split, trunk, candidate):
        first_seed = next(self.seeds) * SEEDS_A_COMPARISON
        sample = None
        try:
            while True:
                look = looks.send(sample)
                code = trunk if look.side == "trunk" else candidate
                sample = self.measure(split, code, first_seed + look.repeat)
        except StopIteration as end:
            return end.value

    def admits(self, trunk, code):
        if self.dev_seed_age >= DEV_SEED_ATTEMPTS and self.gate.noise("dev"):
            self.renew_dev(trunk)
        self.dev_seed_age += 1
        dev = self.measure("dev", code, self.dev_seed).score
        if not self.screens(dev):
            return False
        merge = self.drive(self.gate.trial("test", str(trunk), str(code)), "test", trunk, code).merge
        if merge:
            self.trunk_dev = dev
            self.dev_seed_age = DEV_SEED_ATTEMPTS
        return merge

    def screens(self, dev):
        return self.gate.screen(dev, self.trunk_dev)

    def report(self, best, split):
        return self.drive(self.gate.final(split, "0", str(best)), split, 0, best)


class Unscreened(Sapwood):
    """Every candidate gets a trial, as if each had overfitted dev."""

    def screens(self, dev):
        return True


@dataclass
class Run:
    merges: int = 0
    false_merges: int = 0
    gain: float = 0.0  # in units of σ, or points of accuracy on real data
    truth: float = 0.0  # the same gain in the evaluator's unit
    extra: float = 0.0  # evaluations an attempt, beyond one
    reported: dict[str, Estimate] = field(default_factory=dict)

    def covered(self, split):
        estimate = self.reported[split]
        return estimate.low - ROUNDING <= self.truth <= estimate.high + ROUNDING


def effects(seed, size, count=60):
    """True effects of changes: 35% are nothing, 40% harm and 25% help, by exponential amounts of mean `size`."""
    rng = random.Random(f"effects {seed}")
    drawn = []
    for _ in range(count):
        (sign,) = rng.choices((0, -1, 1), (35, 40, 25))
        drawn.append(sign * size * rng.expovariate(1))
    return drawn


def search(rule, world, changes, splits=("test",)):
    """Put each change, made on the trunk of the day, to the rule. Then report the gain on each split."""
    run = Run()
    trunk = 0
    judge = rule(world)
    for code, change in enumerate(changes, 1):
        world.branch(trunk, code, change)
        if judge.admits(trunk, code):
            run.merges += 1
            if world.quality[code] <= world.quality[trunk]:
                run.false_merges += 1
            trunk = code
    for split in splits:
        if estimate := judge.report(trunk, split):
            run.reported[split] = estimate
        # A real run measures its gain on one split alone.
        if split == splits[0]:
            run.extra = judge.evaluations / len(changes) - 1
    run.gain = world.quality[trunk] - world.quality[0]
    run.truth = world.truth(trunk) - world.truth(0)
    return run
