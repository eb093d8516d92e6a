"""Propose claims about constants from the results so far, and sum those results up."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sapwood.agents.interfaces import CoordinatorReply, CoordinatorRequest, Idea
from sapwood.agents.tune.claims import Claim, claims_of, read_trials
from sapwood.agents.tune.constants import Constant, Rank, numbers, spell
from sapwood.agents.tune.steps import DOWN, UP, between, step
from sapwood.search.tree import Node, Tree

PRIORS = {Rank.SETTING: 0.5, Rank.NAMED: 0.35, Rank.INLINE: 0.1}
# How many results an insight quotes, of those with a gain and of those without.
QUOTED = 3

Constants = Mapping[str, Constant]


@dataclass(frozen=True, slots=True)
class TuneCoordinator:
    seed: int

    async def think(self, agenda: CoordinatorRequest) -> CoordinatorReply:
        tree, thoughts = agenda.tree, CoordinatorReply()
        for attempt in agenda.reflect_on:
            thoughts.insights |= {node.id: _insight(tree, node) for node in tree.path(attempt)}
            thoughts.prune |= _contradicted(tree, attempt)
        if agenda.parent is not None:
            thoughts.ideas = self._ideas(agenda, agenda.parent)[: agenda.count]
        if agenda.choices:
            thoughts.choice = max(agenda.choices, key=lambda node: node.prior).id
        return thoughts

    def _ideas(self, agenda: CoordinatorRequest, parent: Node) -> list[Idea]:
        tree = agenda.tree
        if parent is not tree.root and not _gained(tree, parent):
            return []
        constants = {constant.label: constant for constant in numbers(agenda.files)}
        ideas = [*_refinements(tree, parent, constants), *_directions(tree, parent, constants)]
        random.Random(f"{self.seed}/{tree.next_id(parent)}").shuffle(ideas)
        said = {node.hypothesis for node in tree.nodes.values()}
        return sorted((idea for idea in ideas if idea.hypothesis not in said), key=lambda idea: -idea.prior)


def _gained(tree: Tree, node: Node) -> bool:
    return (tree.gain(node) or 0) > 0


def _directions(tree: Tree, parent: Node, constants: Constants) -> Iterator[Idea]:
    """That a constant is too low or too high, wherever the trunk leaves that question open."""
    order = [node.id for node in tree.finished]
    stale = set(order[: order.index(tree.trunk.id)] if tree.trunk.id in order else ())
    base = tree.trunk if parent is tree.root else parent
    stacking = base.status == "done" and base is not tree.root
    lineage = {node.id for node in tree.path(base)} - stale | {base.id}
    closed: set[tuple[str, int]] = set()
    evidence: dict[tuple[str, int], Node] = {}
    for node in list(tree.nodes.values())[1:]:
        for claim in claims_of(node, constants):
            keys = [(claim.constant.label, direction) for direction in claim.directions]
            if node.rounds and claim.near is None:
                evidence |= dict.fromkeys(keys, node)
            if node.id in lineage:
                # It has just been tuned, and its refinements take it from there.
                closed.update((claim.constant.label, direction) for direction in (UP, DOWN))
            # A gain that was too small to merge may be tried again on top of another such gain.
            elif node.id not in stale and not (stacking and _gained(tree, node)):
                closed.update(keys)

    prefix = "" if base is tree.root else f"On top of {base.id}, "
    for constant in constants.values():
        for direction, verdict in ((UP, "too low"), (DOWN, "too high")):
            below_zero = constant.value == 0 and direction == DOWN
            if constant.rank not in PRIORS or (constant.label, direction) in closed:
                continue
            # A negative count is an error or a flag.
            if below_zero and isinstance(constant.value, int):
                continue
            prior = PRIORS[constant.rank] * (0.4 if below_zero else 1)
            if earlier := evidence.get((constant.label, direction)):
                gained = _gained(tree, earlier)
                prior *= 1.4 if gained else 0.5
                why = f"This move gained {'' if gained else 'nothing '}in {earlier.id}, on other code."
            elif (opposite := evidence.get((constant.label, -direction))) and opposite.dev is not None:
                gained = _gained(tree, opposite)
                prior *= 0.3 if gained else 1.2
                why = f"The opposite move gained {'' if gained else 'nothing '}in {opposite.id}."
            else:
                why = f"It is {spell(constant.value)} on the trunk, and this side of that is unmeasured."
            plan = Claim(constant, (direction,)).plan()
            yield Idea(f"{prefix}{constant.label} is {verdict}", plan, round(prior, 3), why)


def _refinements(tree: Tree, parent: Node, constants: Constants) -> Iterator[Idea]:
    """That a still better value lies on one side of the parent's best, short of the next one tried."""
    for claim in claims_of(parent, constants) if parent is not tree.root else ():
        constant, trials = claim.constant, read_trials(parent, claim.constant)
        scores = {value: tree.sign * dev for value, dev in trials.items() if dev is not None}
        if not scores:
            continue
        best = max(scores, key=scores.__getitem__)
        superseded = parent.status == "merged" and best != constant.value
        if superseded or best == claim.near:
            continue
        known = [*trials, *([] if claim.far is None else [claim.far])]
        for direction in (UP, DOWN):
            beyond = [value for value in known if direction * (value - best) > 0]
            far = min(beyond, key=lambda value: abs(value - best), default=None)
            if far is not None and between(best, far) is not None:
                where = "between {} and {}".format(*map(spell, sorted((best, far))))
                prior, why = 0.3, f"In {parent.id}, {spell(best)} did best, and this gap is unmeasured."
            elif far is None and best != 0 and step(best, direction) != 0:
                where = f"{'above' if direction == UP else 'below'} {spell(best)}"
                prior, why = 0.65, f"In {parent.id}, the best value was the furthest one tried."
            else:
                continue
            plan = Claim(constant, (direction,), best, far).plan()
            yield Idea(f"A better value of {constant.label} lies {where}", plan, prior, why)


def _contradicted(tree: Tree, attempt: Node) -> dict[str, str]:
    """The untried ideas that would undo a move which has just been merged."""
    label, move = attempt.plan.get("constant"), attempt.plan.get("move")
    if attempt.status != "merged" or not label or not move:
        return {}
    return {
        node.id: f"{attempt.id} gained by the opposite move"
        for node in tree.pending.values()
        if node.plan.get("constant") == label and node.plan.get("move", move) != move
        if "from" not in node.plan
    }


def _result(tree: Tree, node: Node) -> str:
    gain = tree.gain(node)
    outcome = "no score" if gain is None else f"dev gain {gain:+z.3g}"
    return f"{node.hypothesis} ({node.id}: {outcome}{', merged' if node.status == 'merged' else ''})"


def _insight(tree: Tree, node: Node) -> str:
    """The node's own lesson, then the largest gains and the latest misses below it."""
    inside = "" if node is tree.root else f"{node.id}."
    below = [each for each in tree.finished if each.id.startswith(inside)]
    gains = sorted((each for each in below if _gained(tree, each)), key=lambda each: -(tree.gain(each) or 0))
    misses = [each for each in reversed(below) if not _gained(tree, each)]
    parts = [] if node is tree.root else [node.lesson or f"{_result(tree, node)}."]
    for heading, group in (("Gained", gains), ("No gain", misses)):
        if group:
            quoted = "; ".join(_result(tree, each) for each in group[:QUOTED])
            parts.append(f"{heading} in {len(group)} of {len(below)} attempts below: {quoted}.")
    return " ".join(parts)
