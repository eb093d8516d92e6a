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
IDEA, ATTEMPT, BUDGET = 1, 5, 200
SHRINK = 0.8
CRASH_RATE = 0.1
VALLEY_TOLL = 0.02

Build = Callable[[Tree, random.Random], Policy]
Scale = Callable[[float], float]


@dataclass(frozen=True)
class Family:
    name: str
    fertile: float
    foresight: float
    spread: float
    noise: float = 0.0


FAMILIES = (
    Family("sparse", 0.15, 0.4, 0.008),
    Family("blind", 0.3, 0.0, 0.01),
    Family("rich", 0.5, 0.8, 0.015),
    Family("noisy", 0.3, 0.4, 0.01, noise=0.01),
    Family("valley", 0.3, 0.4, 0.01),
    Family("exclusive", 0.3, 0.4, 0.01),
)


@dataclass(frozen=True, eq=False)
class Direction:
    quality: float


@dataclass(frozen=True, eq=False)
class Idea:
    direction: Direction
    luck: float


@dataclass(frozen=True)
class Code:
    """A commit: the ideas in it, in order, each with the effect that it had."""

    family: Family
    steps: tuple[tuple[Idea, float], ...] = ()

    def effect(self, idea: Idea) -> float:
        earlier = [effect for each, effect in self.steps if each.direction is idea.direction]
        shrink = SHRINK ** sum(effect > 0 for effect in earlier)
        quality = idea.direction.quality
        effect = min(quality, quality * shrink) - 0.004 + self.family.spread * shrink * idea.luck
        if self.family.name != "valley":
            return effect
        return max(effect, 2 * effect) if earlier else effect - VALLEY_TOLL

    def plus(self, idea: Idea) -> "Code":
        return Code(self.family, (*self.steps, (idea, self.effect(idea))))

    def graft(self, other: "Code") -> "Code":
        code, present = self, {idea for idea, _ in self.steps}
        for idea, _ in other.steps:
            if idea not in present:
                code = code.plus(idea)
        return code

    def gain(self) -> float:
        if self.family.name != "exclusive":
            return sum(effect for _, effect in self.steps)
        totals: defaultdict[Direction, float] = defaultdict(float)
        for idea, effect in self.steps:
            totals[idea.direction] += effect
        return max([0.0, *totals.values()]) + sum(total for total in totals.values() if total < 0)


class World:
    """One run.

    `linear_ideas` gives the coordinator the linear loop's own rule for staying in a direction.
    `scale` is a monotone function that turns scores into those that the policy sees.
    """

    def __init__(self, family: Family, seed: int, *, linear_ideas: bool = False, scale: Scale = float) -> None:
        self.scale = scale
        self.family = family
        self.linear_ideas = linear_ideas
        # Separate streams, so that all policies meet the same directions in the same order.
        self.directions, self.chance, self.clock, self.policy_rng = (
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
        flying: list[tuple[float, int, Node, Code, Start]] = []
        now, order = 0.0, count()
        while True:
            left = BUDGET + 1 - len(self.curve) - ATTEMPT * len(flying)
            move: Move | None = None
            if len(flying) < workers and left >= ATTEMPT:
                costs = ATTEMPT / BUDGET, IDEA / BUDGET
                score = BASELINE + self.curve[-1]
                noise = abs(self.scale(score + self.family.noise) - self.scale(score))
                move = policy.ask(Outlook(left / BUDGET, *costs, noise, workers))
            if isinstance(move, Expand):
                self._ideate(self.tree[move.parent], min(move.count, left // IDEA))
            elif move:
                node = self.tree[move.node if isinstance(move, Try) else move.nodes[0]]
                self.tree.move(node, "running")
                ends = now + self.clock.lognormvariate(0, 1)
                heapq.heappush(flying, (ends, next(order), node, self._start(node, move.start), move.start))
            elif flying:
                now, _, node, start, mode = heapq.heappop(flying)
                self._judge(node, start, mode)
                for prune in policy.tell(node):
                    self.tree.prune(self.tree[prune.node], prune.reason)
            else:
                self._spend(left)
                return self

    def _spend(self, cost: int) -> None:
        self.curve += [self.curve[-1]] * cost

    def _ideate(self, parent: Node, number: int) -> None:
        self.tally["calls"] += 1
        for _ in range(number):
            idea = Idea(self._direction(parent), self.chance.gauss(0, 1))
            logit = self.family.foresight * self.trunk.effect(idea) / 0.02 + self.chance.gauss(0, 1)
            self.ideas[self.tree.add(parent, "An idea.", 1 / (1 + math.exp(-logit))).id] = idea
            self._spend(IDEA)

    def _direction(self, parent: Node) -> Direction:
        stay = 2 / 3
        if self.linear_ideas and self.tree.finished:
            parent = self.tree.finished[-1]
            stay = 1.0 if parent.status == "merged" else 0.5
        if parent.id != ROOT and self.chance.random() < stay:
            return self.ideas[parent.id].direction
        fertile = self.directions.random() < self.family.fertile
        return Direction(self.directions.expovariate(1 / 0.03) if fertile else -0.015)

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
        self.tally["fertile" if idea.direction.quality > 0 else "barren"] += 1
        if self.chance.random() < CRASH_RATE:
            self.tree.move(node, "failed")
            return
        code = self.code[node.id] = start.plus(idea)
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
