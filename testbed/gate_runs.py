"""Simulated runs of the gate, and of the published one-look rule, on the evaluators in `gate_worlds`."""

import itertools
import math
import random
from dataclasses import dataclass

from sapwood.search.gate.claim import NO_CHANGE, Claim, pairs_for
from sapwood.search.gate.gate import Gate
from sapwood.search.gate.history import Goal
from sapwood.search.gate.price import CHEAPEST, Price, clamped, share_of_attempt
from sapwood.search.gate.schedule import DEV_SEED_ATTEMPTS, FEWEST_FOR_ATTEMPT, TRIES, baseline_repeats
from sapwood.search.gate.trial import Decision, Outcome


class OutOfEvaluationsError(Exception):
    pass


class Rule:
    """`branch` holds the codes whose changes are on the trunk, each with the code that it was made from."""

    def __init__(self, world, evaluations=math.inf):
        self.world = world
        self.budget = evaluations
        self.evaluations = 0
        self.seeds = itertools.count(1)
        self.trunk = 0
        self.branch = {}

    def sample(self, split, code, seed):
        if self.evaluations >= self.budget:
            raise OutOfEvaluationsError
        self.evaluations += 1
        return self.world.sample(split, code, seed)

    def merge(self, code):
        self.branch[code] = self.trunk
        self.trunk = code

    def finish(self, split):
        return None


class OneLook(Rule):
    """If dev improves, evaluate held-out once, and keep a new best. It pays for no final measurement."""

    name = "one look"

    def start(self):
        self.best_dev = self.until_scored("dev")
        self.best_test = self.until_scored("test")

    def until_scored(self, split):
        while not (sample := self.sample(split, 0, 0 if split == "dev" and not self.evaluations else next(self.seeds))):
            pass
        return self.world.sign * sample.score

    def has_room(self):
        return self.evaluations < self.budget

    def attempt(self, code, attempts_left):
        dev = self.sample("dev", code, 0)
        if not dev or self.world.sign * dev.score <= self.best_dev:
            return
        test = self.sample("test", code, next(self.seeds))
        if test and self.world.sign * test.score > self.best_test:
            self.best_dev = self.world.sign * dev.score
            self.best_test = self.world.sign * test.score
            self.merge(code)


class Sapwood(Rule):
    """The shipped gate, called as the engine calls it. Without a budget of evaluations, each costs `share`."""

    name = "Sapwood"

    def __init__(self, world, evaluations=math.inf, share=CHEAPEST, **goal):
        super().__init__(world, evaluations)
        self.share = share
        self.items = {}
        goal = Goal(maximize=world.sign > 0, is_timing=world.is_timing, **goal)
        self.gate = Gate(goal, lambda *key: self.items[key])
        self.attempts = 0
        self.attempts_left = math.inf
        self.codes = itertools.count(-1, -1)
        self.sittings = itertools.count()
        self.refused = []

    def start(self):
        self.dev_seed = next(self.seeds)
        self.seed_age = 0
        for split, repeats in zip(("dev", "test"), baseline_repeats(self.budget), strict=True):
            for repeat in range(repeats):
                self.measure(split, 0, self.dev_seed if split == "dev" and not repeat else None, "baseline")
        self.setup = self.evaluations

    def measure(self, split, code, seed, sitting):
        """The seed that it was scored on, or None if it kept failing."""
        for _ in range(TRIES):
            seed = seed or next(self.seeds)
            if sample := self.sample(split, code, seed):
                self.items[str(code), split, seed] = sample.items
                self.gate.observe(split, str(code), seed, sample.score, sitting)
                return seed
            self.gate.history.add_failure(split, str(code), seed)
            seed = None
        return None

    def left(self):
        final = 2 * pairs_for(self.gate.history, self.gate.has_varied, self.budget)
        return self.budget - self.evaluations - final

    def price(self):
        share = self.share
        if self.budget < math.inf:
            attempt = max((self.evaluations - self.setup) / max(self.attempts, 1), 1)
            share = clamped(share_of_attempt(1, attempt, self.left(), self.attempts_left))
        return Price(share, max(self.left(), 0))

    def has_room(self):
        return self.left() >= FEWEST_FOR_ATTEMPT

    def attempt(self, code, attempts_left):
        self.attempts += 1
        self.attempts_left = attempts_left
        if self.seed_age >= DEV_SEED_ATTEMPTS and self.gate.has_varied and self.price().is_cheap:
            self.dev_seed = self.measure("dev", self.trunk, None, f"attempt {code}")
            self.seed_age = 0
        self.seed_age += 1
        if self.measure("dev", code, self.dev_seed, f"attempt {code}"):
            self.challenge(code)

    def challenge(self, code):
        self.gate.history.link(str(code), str(self.trunk), 1)
        decision = self.trial(self.trunk, code)
        if decision.keep:
            self.merge(code)
            self.seed_age = DEV_SEED_ATTEMPTS
        elif decision.looks:
            self.refused.append((self.trunk, code))

    def trial(self, trunk, code):
        sitting = f"trial {next(self.sittings)}"
        while not isinstance(step := self.gate.next_step(str(trunk), str(code), self.price(), sitting), Decision):
            if not self.measure(step.split, trunk if step.side == "trunk" else code, step.seed, sitting):
                return Decision(Outcome.NOT_CONFIRMED)
        return step

    def finish(self, split):
        self.attempts_left = 0
        if self.world.is_additive:
            self.reopen_refusals()
            self.drop_idle_steps()
        if not self.branch:
            return NO_CHANGE
        that_fit = (self.budget - self.evaluations) / 2
        pairs = max(1, min(pairs_for(self.gate.history, self.gate.has_varied, math.inf), that_fit) // 1)
        seeds = []
        self.budget = math.inf
        while len(seeds) < pairs:
            seed = next(self.seeds)
            order = (0, self.trunk) if len(seeds) % 2 else (self.trunk, 0)
            if all(self.measure(split, code, seed, "final") == seed for code in order):
                seeds.append((seed, seed))
        return self.gate.claim(split, "0", str(self.trunk), seeds)

    def reopen_refusals(self):
        for parent, code in [each for each in self.refused if each[1] > self.attempts - 30]:
            if not self.has_room():
                break
            price = self.price()
            if not (self.gate.has_varied and price.is_cheap and self.gate.would_keep(str(parent), str(code), price)):
                continue
            if parent != self.trunk:
                effect = self.world.quality[code] - self.world.quality[parent]
                code = next(self.codes)
                self.world.branch(self.trunk, code, effect)
            if self.measure("dev", code, None, "retry") and self.measure("test", code, None, "retry"):
                self.challenge(code)

    def drop_idle_steps(self):
        for code, parent in reversed(list(self.branch.items())):
            if (
                self.left() < FEWEST_FOR_ATTEMPT
                or self.gate.would_keep(str(parent), str(code), self.price()) is not False
            ):
                continue
            if parent == self.branch.get(self.trunk):
                leaner = parent
            else:
                leaner = next(self.codes)
                self.world.branch(self.trunk, leaner, self.world.quality[parent] - self.world.quality[code])
                if not self.measure("dev", leaner, self.dev_seed, "dropping"):
                    continue
            if self.trial(leaner, self.trunk).outcome not in (Outcome.KEEP, Outcome.UNAFFORDABLE):
                del self.branch[code]
                self.trunk = leaner


@dataclass
class Run:
    attempts: int
    evaluations: int
    # On the branch that is delivered: all its steps, and those that do nothing or do harm.
    steps: int
    bad_steps: int
    # In units of σ, or points of accuracy on real data.
    gain: float
    # The same in the evaluator's unit.
    truth: float
    claim: Claim | None

    @property
    def is_covered(self):
        return self.claim.low - 1e-12 <= self.truth <= self.claim.high + 1e-12


def effects(seed, k, count=60):
    """35% of changes do nothing, 40% harm and 25% help, by exponential amounts with mean kσ."""
    rng = random.Random(f"effects {seed}")
    return [rng.choices((0, -1, 1), (35, 40, 25))[0] * k * rng.expovariate(1) for _ in range(count)]


def search(rule, changes, final_split="test"):
    """Put each change, made on the trunk of the day, to the rule, until they or the evaluations run out."""
    world = rule.world
    rule.start()
    attempts = 0
    for code, change in enumerate(changes, 1):
        if not rule.has_room():
            break
        world.branch(rule.trunk, code, change)
        attempts += 1
        try:
            rule.attempt(code, len(changes) - code)
        except OutOfEvaluationsError:
            break
    claim = rule.finish(final_split)
    bad_steps = sum(world.quality[code] <= world.quality[parent] for code, parent in rule.branch.items())
    gain = world.quality[rule.trunk] - world.quality[0]
    truth = world.sign * (world.truth(rule.trunk) - world.truth(0))
    return Run(attempts, rule.evaluations, len(rule.branch), bad_steps, gain, truth, claim)
