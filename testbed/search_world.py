"""A simulated research problem, and a loop that drives a policy through it. See docs/policies.md."""

import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from sapwood.search.policy import Expand, Move, Outlook, Policy, Start, Try
from sapwood.search.tree import ROOT, Node, Tree

BASELINE = 0.3
# Costs are in fifths of an attempt, so that sums are exact.
IDEA = 1
ATTEMPT = 5
BUDGET = 200
SHRINK = 0.8  # what each gain leaves of an approach's next one
CRASH_RATE = 0.1
VALLEY_TOLL = 0.02  # what an approach's first step loses, in the valley family
USUAL_HARM = 0.004  # what any change loses, whatever its approach
FERTILE_MEAN = 0.03
BARREN = -0.015
PRIOR_UNIT = 0.02  # the effect that moves a prior's logit by the family's foresight

Build = Callable[[Tree, random.Random], Policy]
Scale = Callable[[float], float]


@dataclass(frozen=True)
class Family:
    name: str
    fertile: float  # the share of approaches that pay
    foresight: float  # how much priors say
    spread: float  # of effects within an approach
    noise: float = 0.0  # of one score


FAMILIES = (
    Family("sparse", 0.15, 0.4, 0.008),
    Family("blind", 0.3, 0.0, 0.01),
    Family("rich", 0.5, 0.8, 0.015),
    Family("noisy", 0.3, 0.4, 0.01, noise=0.01),
    Family("valley", 0.3, 0.4, 0.01),
    Family("exclusive", 0.3, 0.4, 0.01),
)


@dataclass(frozen=True, eq=False)
class Approach:
    quality: float


@dataclass(frozen=True, eq=False)
class Idea:
    approach: Approach
    luck: float


@dataclass(frozen=True)
class Code:
    """A commit: the ideas in it, in order, each with the effect that it had."""

    family: Family
    steps: tuple[tuple[Idea, float], ...] = ()

    def effect(self, idea: Idea) -> float:
        earlier = [effect for each, effect in self.steps if each.approach is idea.approach]
        shrink = SHRINK ** sum(effect > 0 for effect in earlier)
        quality = idea.approach.quality
        effect = min(quality, quality * shrink) - USUAL_HARM + self.family.spread * shrink * idea.luck
        if self.family.name != "valley":
            return effect
        if not earlier:
            return effect - VALLEY_TOLL
        return max(effect, 2 * effect)

    def plus(self, idea: Idea) -> "Code":
        return Code(self.family, (*self.steps, (idea, self.effect(idea))))

    def graft(self, other: "Code") -> "Code":
        code = self
        present = {idea for idea, _ in self.steps}
        for idea, _ in other.steps:
            if idea not in present:
                code = code.plus(idea)
        return code

    def gain(self) -> float:
        if self.family.name != "exclusive":
            return sum(effect for _, effect in self.steps)
        totals: defaultdict[Approach, float] = defaultdict(float)
        for idea, effect in self.steps:
            totals[idea.approach] += effect
        best = max([0.0, *totals.values()])
        losses = sum(total for total in totals.values() if total < 0)
        return best + losses


@dataclass(frozen=True, order=True)
class Running:
    """An attempt under way. They sort by when they end."""

    ends: float
    number: int
    node: Node
    start: Code
    mode: Start


class World:
    """One run.

    `linear_ideas` gives the coordinator the linear loop's own rule for staying in an approach.
    `scale` is a monotone function that turns scores into those that the policy sees.
    """

    def __init__(self, family: Family, seed: int, *, linear_ideas: bool = False, scale: Scale = float) -> None:
        self.scale = scale
        self.family = family
        self.linear_ideas = linear_ideas
        # Separate streams, so that all policies meet the same approaches in the same order.
        self.approaches, self.chance, self.clock, self.policy_rng = (
            random.Random(f"{family.name} {seed} {stream}") for stream in range(4)
        )
        self.tree = Tree("Raise the score.", maximize=scale(1) > scale(0), baseline=scale(BASELINE))
        self.ideas: dict[str, Idea] = {}
        self.code = {ROOT: Code(family)}
        self.trunk = self.code[ROOT]
        # The trunk's true gain after each unit of spend.
        self.curve = [0.0]
        self.tally: Counter[str] = Counter()

    def run(self, build: Build, workers: int = 1) -> "World":
        policy = build(self.tree, self.policy_rng)
        running: list[Running] = []
        now = 0.0
        numbers = count()
        while True:
            spent = len(self.curve) - 1
            left = BUDGET - spent - ATTEMPT * len(running)
            move: Move | None = None
            if len(running) < workers and left >= ATTEMPT:
                move = policy.ask(self._outlook(left, workers))
            if isinstance(move, Expand):
                self._ideate(self.tree[move.parent], min(move.count, left // IDEA))
            elif move:
                node = self.tree[move.node if isinstance(move, Try) else move.nodes[0]]
                self.tree.move(node, "running")
                ends = now + self.clock.lognormvariate(0, 1)
                heapq.heappush(running, Running(ends, next(numbers), node, self._start(node, move.start), move.start))
            elif running:
                attempt = heapq.heappop(running)
                now = attempt.ends
                self._judge(attempt.node, attempt.start, attempt.mode)
                for prune in policy.tell(attempt.node):
                    self.tree.prune(self.tree[prune.node], prune.reason)
            else:
                self._spend(left)
                return self

    def _outlook(self, left: int, workers: int) -> Outlook:
        score = BASELINE + self.curve[-1]
        noise = abs(self.scale(score + self.family.noise) - self.scale(score))
        return Outlook(left / BUDGET, ATTEMPT / BUDGET, IDEA / BUDGET, noise, workers)

    def _spend(self, cost: int) -> None:
        self.curve += [self.curve[-1]] * cost

    def _ideate(self, parent: Node, number: int) -> None:
        self.tally["calls"] += 1
        for _ in range(number):
            idea = Idea(self._approach(parent), self.chance.gauss(0, 1))
            logit = self.family.foresight * self.trunk.effect(idea) / PRIOR_UNIT + self.chance.gauss(0, 1)
            prior = 1 / (1 + math.exp(-logit))
            node = self.tree.add(parent, "An idea.", prior)
            self.ideas[node.id] = idea
            self._spend(IDEA)

    def _approach(self, parent: Node) -> Approach:
        stay = 2 / 3
        if self.linear_ideas and self.tree.finished:
            parent = self.tree.finished[-1]
            stay = 1.0 if parent.status == "merged" else 0.5
        if parent.id != ROOT and self.chance.random() < stay:
            return self.ideas[parent.id].approach
        if self.approaches.random() < self.family.fertile:
            return Approach(self.approaches.expovariate(1 / FERTILE_MEAN))
        return Approach(BARREN)

    def _start(self, node: Node, mode: Start) -> Code:
        ancestors = self.tree.path(node)[-2::-1]
        if mode == "parent":
            return next(self.code[each.id] for each in ancestors if each.id in self.code)
        if mode == "stack" and ancestors[0].status == "done":
            return self.trunk.graft(self.code[ancestors[0].id])
        return self.trunk

    def _measure(self, code: Code) -> float:
        return self.scale(BASELINE + code.gain() + self.chance.gauss(0, self.family.noise))

    def _judge(self, node: Node, start: Code, mode: Start) -> None:
        self._spend(ATTEMPT)
        node.cost = ATTEMPT / BUDGET
        node.start_dev = self._measure(start)
        idea = self.ideas[node.id]
        self.tally["fertile" if idea.approach.quality > 0 else "barren"] += 1
        if self.chance.random() < CRASH_RATE:
            self.tree.move(node, "failed")
            return
        code = start.plus(idea)
        self.code[node.id] = code
        node.dev = self._measure(code)
        candidate = code if mode == "parent" else self.trunk.graft(code)
        trunk_dev = node.start_dev if start == self.trunk else self._measure(self.trunk)
        candidate_dev = node.dev if candidate == code else self._measure(candidate)
        # The standard error of the mean of eight held-out differences.
        error = self.family.noise / 2
        held_out = candidate.gain() - self.trunk.gain() + self.chance.gauss(0, error)
        merged = self.tree.sign * (candidate_dev - trunk_dev) > 0 and held_out > error
        self.tree.move(node, "merged" if merged else "done")
        if merged:
            self.trunk = candidate
            self.curve[-1] = candidate.gain()
