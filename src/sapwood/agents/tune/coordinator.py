"""Propose claims about constants from the results so far, and sum those results up."""

import random
from dataclasses import dataclass

from sapwood.agents.interfaces import CoordinatorReply, CoordinatorRequest, Idea
from sapwood.agents.tune.constants import constants_in
from sapwood.agents.tune.ideas import first_moves, gained, refinements
from sapwood.agents.tune.stored import plans_to_undo
from sapwood.search.tree import Node, Tree

# How many results an insight quotes, of those with a gain and of those without.
QUOTED = 3


@dataclass(frozen=True, slots=True)
class TuneCoordinator:
    seed: int

    async def think(self, request: CoordinatorRequest) -> CoordinatorReply:
        tree = request.tree
        reply = CoordinatorReply()
        for attempt in request.reflect_on:
            for node in tree.path(attempt):
                reply.insights[node.id] = _insight(tree, node)
            reply.prune |= _contradicted(tree, attempt)
        if request.parent is not None:
            reply.ideas = self._ideas(request, request.parent)[: request.count]
        if request.choices:
            reply.choice = max(request.choices, key=lambda node: node.prior).id
        return reply

    def _ideas(self, request: CoordinatorRequest, parent: Node) -> list[Idea]:
        """The likeliest first, with ties in random order."""
        tree = request.tree
        if parent is not tree.root and not gained(tree, parent):
            return []
        constants = constants_in(request.files)
        ideas = [*refinements(tree, parent, constants), *first_moves(tree, parent, constants)]
        random.Random(f"{self.seed}/{tree.next_id(parent)}").shuffle(ideas)
        # A plan does not say which node it builds on, so only the hypothesis tells a repeat.
        proposed = {node.hypothesis for node in tree.nodes.values()}
        new_ideas = [idea for idea in ideas if idea.hypothesis not in proposed]
        return sorted(new_ideas, key=lambda idea: -idea.prior)


def _contradicted(tree: Tree, attempt: Node) -> dict[str, str]:
    """The untried ideas that would undo a move which has just been merged, each with the reason to prune it."""
    if attempt.status != "merged":
        return {}
    reason = f"{attempt.id} gained by the opposite move"
    return {node.id: reason for node in tree.pending.values() if plans_to_undo(node, attempt)}


def _insight(tree: Tree, node: Node) -> str:
    """The node's own lesson, then the largest gains and the latest misses below it."""
    sentences = []
    below = list(tree.finished)
    if node is not tree.root:
        sentences.append(node.lesson or f"{_result(tree, node)}.")
        below = [attempt for attempt in below if attempt.id.startswith(f"{node.id}.")]
    gains = [attempt for attempt in below if gained(tree, attempt)]
    gains.sort(key=lambda attempt: tree.gain(attempt) or 0, reverse=True)
    misses = [attempt for attempt in reversed(below) if not gained(tree, attempt)]
    for heading, group in (("Gained", gains), ("No gain", misses)):
        if group:
            quoted = "; ".join(_result(tree, attempt) for attempt in group[:QUOTED])
            sentences.append(f"{heading} in {len(group)} of {len(below)} attempts below: {quoted}.")
    return " ".join(sentences)


def _result(tree: Tree, node: Node) -> str:
    gain = tree.gain(node)
    outcome = "no score" if gain is None else f"dev gain {gain:+z.3g}"
    if node.status == "merged":
        outcome += ", merged"
    return f"{node.hypothesis} ({node.id}: {outcome})"
