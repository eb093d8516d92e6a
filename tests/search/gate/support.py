"""A gate, driven as the engine drives it, on evaluators that a test writes."""

import itertools
import math
from statistics import fmean

from sapwood.search.gate.claim import pairs_for
from sapwood.search.gate.gate import Gate
from sapwood.search.gate.history import Goal
from sapwood.search.gate.price import CHEAPEST, DEAREST, Price
from sapwood.search.gate.trial import Decision
from testbed.gate_worlds import Sample

CHEAP = Price(CHEAPEST)
DEAR = Price(DEAREST)


class Driver:
    """Code is a function from a seed to a score or a Sample. It scores alike on all splits, unless given a `dev`."""

    def __init__(self, baseline, warm_up=2, maximize=True, price=CHEAP, **goal):
        self.goal = Goal(maximize, **goal)
        self.price = price
        self.items = {}
        self.gate = Gate(self.goal, lambda *key: self.items[key])
        self.codes = [{"dev": baseline, "other": baseline}]
        self.trunk = 0
        self.seeds = itertools.count(1)
        self.record = []
        self.looks = []
        for split in dict.fromkeys(("dev", self.goal.split)):
            for number in range(warm_up):
                self.measure(split, 0, 0 if split == "dev" and not number else None, "baseline")

    def measure(self, split, code, seed, sitting):
        seed = next(self.seeds) if seed is None else seed
        result = self.codes[code].get(split, self.codes[code]["other"])(seed)
        sample = result if isinstance(result, Sample) else Sample(result)
        self.items[str(code), split, seed] = sample.items
        self.record.append((split, str(code), seed, sample.score, sitting))
        self.gate.observe(*self.record[-1])
        return seed

    def trial(self, code, dev=None):
        self.codes.append({"dev": dev or code, "other": code})
        new = len(self.codes) - 1
        self.measure("dev", new, 0, f"attempt {new}")
        self.gate.history.link(str(new), str(self.trunk), 1)
        self.looks = []
        sitting = f"trial {new}"
        while not isinstance(step := self.gate.next_step(str(self.trunk), str(new), self.price, sitting), Decision):
            self.looks.append(step)
            assert len(self.looks) < 100, "the trial does not end"
            self.measure(step.split, self.trunk if step.side == "trunk" else new, step.seed, sitting)
        if step.keep:
            self.trunk = new
        return step

    def final(self, split="test", pairs=None):
        seeds = []
        while len(seeds) < (pairs or pairs_for(self.gate.history, self.gate.has_varied, math.inf)):
            seed = self.measure(split, 0, None, "final")
            self.measure(split, self.trunk, seed, "final")
            seeds.append((seed, seed))
        return self.gate.claim(split, "0", str(self.trunk), seeds)


def fixed(score):
    return lambda seed: score


def noisy(rng, level, sd=1.0):
    return lambda seed: rng.gauss(level, sd)


def stalling(rng, seconds):
    """A time with 1% jitter, of which one in ten takes twice as long."""
    return lambda seed: seconds * rng.gauss(1, 0.01) * (2 if rng.random() < 0.1 else 1)


def passing(rows, count=50, score=fmean):
    items = {str(row): float(row in rows) for row in range(count)}
    return fixed(Sample(score(list(items.values())), items))
