"""Simulated and real evaluators for the gate. Commits are numbered from 0, the baseline, and effects are in σ."""

import math
import random
import runpy
from functools import cache
from pathlib import Path
from statistics import NormalDist, fmean
from typing import NamedTuple

import sapwood


class Sample(NamedTuple):
    score: float
    items: dict[str, float] | None = None


SPLITS = ("dev", "test", "final")
ITEMS = 50
BASELINE_SKILL = -0.524  # the normal quantile of a pass rate of 30%
RELATIVE_NOISE = 0.03  # of a timing


class Gaussian:
    """A commit's true score, plus noise of σ = 1 that ignores the seed. A sample is None if the evaluator failed."""

    sign = 1
    is_timing = False
    # Whether a step can be taken out again, leaving the others.
    is_additive = True

    def __init__(self, seed):
        self.rng = random.Random(f"noise {seed}")
        self.quality = {0: 0.0}

    def branch(self, trunk, code, effect):
        self.quality[code] = self.quality[trunk] + effect

    def truth(self, code):
        """The score without error, in the evaluator's unit."""
        return self.quality[code]

    def sample(self, split, code, seed):
        return Sample(self.truth(code) + self.noise(seed))

    def noise(self, seed):
        return self.rng.gauss(0, 1)


class HeavyTails(Gaussian):
    """Student's t with 3 degrees of freedom, scaled to σ = 1."""

    def noise(self, seed):
        return self.rng.gauss(0, 1) / math.sqrt(self.rng.gammavariate(1.5, 2))


class FollowsSeed(Gaussian):
    """Nine tenths of the variance comes from the seed."""

    def __init__(self, seed):
        super().__init__(seed)
        self.shared = {}

    def noise(self, seed):
        shared = self.shared.setdefault(seed, self.rng.gauss(0, math.sqrt(0.9)))
        return shared + self.rng.gauss(0, math.sqrt(0.1))


class Timing(Gaussian):
    """A time, with σ = 3%. At each evaluation the machine's speed moves by 0.1σ and wanders by 0.2σ."""

    sign = -1
    is_timing = True

    def __init__(self, seed):
        super().__init__(seed)
        self.speed = 0.0
        self.trend = 0.1 if seed % 2 else -0.1

    def truth(self, code):
        return math.exp(-RELATIVE_NOISE * (self.quality[code] + self.speed))

    def sample(self, split, code, seed):
        self.speed += self.rng.gauss(self.trend, 0.2)
        return Sample(self.truth(code) * math.exp(RELATIVE_NOISE * self.noise(seed)))


class Stalls(Gaussian):
    """A time with σ = 1%, of which one in ten takes twice as long."""

    sign = -1
    is_timing = True

    def truth(self, code):
        return math.exp(-0.01 * self.quality[code])

    def sample(self, split, code, seed):
        stall = 2 if self.rng.random() < 0.1 else 1
        return Sample(self.truth(code) * math.exp(0.01 * self.noise(seed)) * stall)


class SuddenChange(Gaussian):
    """A time with σ = 3%. About every 40 evaluations, the machine becomes a quarter slower, or recovers."""

    sign = -1
    is_timing = True
    is_slow = False

    def truth(self, code):
        return math.exp(-RELATIVE_NOISE * self.quality[code]) * (1.25 if self.is_slow else 1)

    def sample(self, split, code, seed):
        if self.rng.random() < 1 / 40:
            self.is_slow = not self.is_slow
        return Sample(self.truth(code) * math.exp(RELATIVE_NOISE * self.noise(seed)))


class UnnamedSuddenChange(SuddenChange):
    """The same, under a metric whose name does not say that it is a time."""

    is_timing = False


class Flaky(Gaussian):
    """One evaluation in ten fails."""

    def sample(self, split, code, seed):
        return None if self.rng.random() < 0.1 else super().sample(split, code, seed)


class FixedSeed(Gaussian):
    """It fixes its own seed, so each code draws its noise once on each split, for good."""

    def __init__(self, seed):
        super().__init__(seed)
        self.seed = seed

    def sample(self, split, code, seed):
        return Sample(self.truth(code) + random.Random(f"{self.seed} {code} {split}").gauss(0, 1))


class FixedItems(Gaussian):
    """50 pass-or-fail items a split, 30% passed at first. Any change flips about a tenth, for good or ill."""

    step = 0.18  # moves a pass rate near one half by σ = 0.07, the sampling error of 50 items
    chance = 0.0  # the share of an item's variance that is drawn again at each evaluation

    def __init__(self, seed):
        super().__init__(seed)
        self.ease = {0: {}}
        for split in SPLITS:
            self.ease[0][split] = [self.noise(0) for _ in range(ITEMS)]

    def branch(self, trunk, code, effect):
        super().branch(trunk, code, effect)
        self.ease[code] = {}
        for split, items in self.ease[trunk].items():
            self.ease[code][split] = [self.mix(ease, 0.1) for ease in items]

    def mix(self, ease, fresh):
        """The ease of an item, with the share `fresh` of its variance drawn again."""
        return math.sqrt(1 - fresh) * ease + math.sqrt(fresh) * self.noise(0)

    def skill(self, code):
        return self.step * self.quality[code] + BASELINE_SKILL

    def truth(self, code):
        return NormalDist().cdf(self.skill(code))

    def sample(self, split, code, seed):
        skill = self.skill(code)
        return _accuracy([skill + self.mix(ease, self.chance) > 0 for ease in self.ease[code][split]])


class ChancyItems(FixedItems):
    """The same, and each evaluation flips items at random too."""

    chance = 0.2


class UnreportedItems(FixedItems):
    """50 examples, of which it reports only the share passed."""

    def sample(self, split, code, seed):
        return Sample(super().sample(split, code, seed).score)


class Digits:
    """Real data: the example's digit classifier. A change is a choice among `settings()`, and 0 its own."""

    sign = 1
    is_timing = False
    is_additive = False

    def __init__(self, seed, size):
        rows = list(range(len(_answers(0))))
        random.Random(f"rows {seed}").shuffle(rows)
        self.rows = {name: rows[i * size : (i + 1) * size] for i, name in enumerate(SPLITS)}
        self.untouched = rows[len(SPLITS) * size :]
        self.setting = {}
        self.quality = {}
        self.branch(0, 0, 0)

    def branch(self, trunk, code, setting):
        self.setting[code] = setting
        self.quality[code] = 100 * self.truth(code)

    def truth(self, code):
        answers = _answers(self.setting[code])
        return fmean(answers[row] for row in self.untouched)

    def sample(self, split, code, seed):
        answers = _answers(self.setting[code])
        return _accuracy([answers[row] for row in self.rows[split]])


@cache
def settings():
    rng = random.Random(0)
    drawn = [
        {
            "NEIGHBOURS": round(40 ** rng.random()),
            "DISTANCE_POWER": rng.uniform(0, 8),
            "GAMMA": 3 ** rng.uniform(-1, 1),
            "BLUR": rng.uniform(0, 1),
        }
        for _ in range(60)
    ]
    return [{}, *drawn]


@cache
def _answers(setting):
    """Whether the classifier is right on each image that it was not trained on."""
    folder = Path(sapwood.__file__).parent / "examples" / "classifier"

    def lines(pattern, splits):
        found = []
        for split in splits:
            found += (folder / "data" / pattern.format(split)).read_text().split()
        return found

    def images(*splits):
        return [list(map(int, line.split(","))) for line in lines("images/{}.csv", splits)]

    def labels(*splits):
        return [int(line) for line in lines("labels/{}.txt", splits)]

    classify = runpy.run_path(str(folder / "model.py"))["classify"]
    classify.__globals__.update(settings()[setting])
    guesses = classify(images("train"), labels("train"), images(*SPLITS))
    return [guess == label for guess, label in zip(guesses, labels(*SPLITS), strict=True)]


def _accuracy(passes):
    return Sample(fmean(passes), {str(row): float(passed) for row, passed in enumerate(passes)})
