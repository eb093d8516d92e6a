"""Simulated runs of the gate, and of two simpler rules, on the evaluators in `gate_worlds`."""

import itertools
import random
from dataclasses import dataclass, field
from statistics import fmean

from sapwood.search.gate.rule import DEV_SEED_ATTEMPTS, Estimate, Gate

SIZES = (0.5, 1, 3)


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
        self.dev_seed, self.age = next(self.seeds), 0
        self.trunk_dev = self.measure("dev", trunk, self.dev_seed).score

    def drive(self, looks, split, trunk, candidate):
        comparison, sample = next(self.seeds), None
        try:
            while True:
                look = looks.send(sample)
                code = trunk if look.side == "trunk" else candidate
                sample = self.measure(split, code, comparison * 1_000_000 + look.repeat)
        except StopIteration as end:
            return end.value

    def admits(self, trunk, code):
        if self.age >= DEV_SEED_ATTEMPTS and self.gate.noise("dev"):
            self.renew_dev(trunk)
        self.age += 1
        dev = self.measure("dev", code, self.dev_seed).score
        if not self.screens(dev):
            return False
        merge = self.drive(self.gate.trial("test", str(trunk), str(code)), "test", trunk, code).merge
        if merge:
            self.trunk_dev, self.age = dev, DEV_SEED_ATTEMPTS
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
    extra: float = 0.0
    reported: dict[str, Estimate] = field(default_factory=dict)

    def covered(self, split):
        return self.reported[split].low - 1e-12 <= self.truth <= self.reported[split].high + 1e-12


def effects(seed, k, count=60):
    rng = random.Random(f"effects {seed}")
    return [rng.choices((0, -1, 1), (35, 40, 25))[0] * k * rng.expovariate(1) for _ in range(count)]


def search(rule, world, changes, splits=("test",)):
    """Put each change, made on the trunk of the day, to the rule. Then report the gain on each split."""
    run, trunk, judge = Run(), 0, rule(world)
    for code, change in enumerate(changes, 1):
        world.branch(trunk, code, change)
        if judge.admits(trunk, code):
            run.merges += 1
            run.false_merges += world.quality[code] <= world.quality[trunk]
            trunk = code
    for split in splits:
        if estimate := judge.report(trunk, split):
            run.reported[split] = estimate
        run.extra = run.extra or judge.evaluations / len(changes) - 1
    run.gain = world.quality[trunk] - world.quality[0]
    run.truth = world.truth(trunk) - world.truth(0)
    return run


@dataclass
class Figures:
    no_ops: float  # merges per 100
    by_size: list[list[Run]]

    def means(self, name):
        return [fmean(getattr(run, name) for run in runs) for runs in self.by_size]

    def coverage(self, split):
        return [100 * fmean(run.covered(split) for run in runs) for runs in self.by_size]

    def cells(self):
        reported = self.by_size[0][0].reported
        return [
            f"{self.no_ops:.2f}",
            *(slashed(self.means(name)) for name in ("false_merges", "gain", "extra")),
            "; ".join(slashed(self.coverage(split), ".1f") for split in reported) or "gives none",
        ]


def no_op_rate(rule, world, seeds):
    return 100 / 20 * fmean(search(rule, world(seed), [0] * 20).merges for seed in seeds)


def simulate(rule, world, seeds, splits=("test",)):
    by_size = [[search(rule, world(seed), effects(seed, k), splits) for seed in seeds] for k in SIZES]
    return Figures(no_op_rate(rule, world, seeds), by_size)


def slashed(values, style=".2f"):
    return " / ".join(format(value, style) for value in values)
