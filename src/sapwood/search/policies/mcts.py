"""Budget-aware tree search (PrimeScientist, arXiv 2609.17846), and its three selection baselines.

A move walks down from the root. At each level it draws a child with a probability in proportion to value^α:

    value = Q(child)               if the child has been evaluated
    value = Q(parent) · √prior     if not
    α     = min(1 / share of the budget left, MAX_ALPHA)

Q is the mean reward of a node and its kept, evaluated descendants. As the budget runs out α rises, so the draw turns
from exploring to taking the best.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from sapwood.search.policies.base import BasePolicy
from sapwood.search.policy import Expand, Move, Outlook, Prune, Try
from sapwood.search.tree import ROOT, Node, Tree

# How many live children a node may have.
SLOTS = 3
PRUNE_MARGIN = 0.05
MAX_ALPHA = 10.0
# The reward of any score while all scores are equal.
NEUTRAL_REWARD = 0.5
# Takes the place of zero under a logarithm, so that siblings who all weigh nothing can still be drawn.
_TINY = 1e-100
# Above any upper confidence bound.
_UNTRIED_RANK = 1e9


class Mcts(BasePolicy):
    """A subclass changes how a child is selected by overriding `rank`."""

    coordinator_prunes = False

    def __init__(
        self, tree: Tree, rng: random.Random, max_depth: int | None = None, alpha: float | None = None
    ) -> None:
        super().__init__(tree, rng, max_depth)
        self.fixed_alpha = alpha
        assert tree.root.dev is not None
        # Scores are kept signed and raw, and mapped to rewards when read, since the range grows during the run.
        baseline = tree.sign * tree.root.dev
        self.worst = baseline
        self.best = baseline
        # For each kept node: the mean and the number of the scores of it and its kept, evaluated descendants.
        self.mean = {ROOT: baseline}
        self.visits = Counter({ROOT: 1})
        # The pending and running nodes, and how many of them lie below each node.
        self._untested: set[str] = set()
        self._untested_below: Counter[str] = Counter()
        self._nodes_seen = 1

    def reward(self, score: float) -> float:
        """A signed score's place from 0 to 1: (score − worst) / (best − worst), over the scores so far.

        The weights and the pruning margin need rewards in that range, and a task's score can have any.
        """
        if self.best > self.worst:
            return (score - self.worst) / (self.best - self.worst)
        return NEUTRAL_REWARD

    def q(self, node_id: str) -> float:
        """The mean reward at and below a kept node. `reward` is linear, so that is the reward of the mean score."""
        return self.reward(self.mean[node_id])

    def value(self, parent: Node, child: Node) -> float:
        """A child's weight is this to the power of α."""
        if child.id in self.mean:
            return self.q(child.id)
        return self.q(parent.id) * math.sqrt(child.prior)

    def alpha(self, outlook: Outlook) -> float:
        if self.fixed_alpha is not None:
            return self.fixed_alpha
        return 1 / max(outlook.share_left, 1 / MAX_ALPHA)

    def rank(self, parent: Node, child: Node, outlook: Outlook) -> float:
        """The child with the highest rank is selected. Here it is α · ln(value) + G, with G = −ln(Exp(1)).

        G is Gumbel noise. Added to log weights, it makes the highest a draw in proportion to the weights, and the
        order of the rest a draw without replacement, which the walk follows when it backs up.
        """
        gumbel = -math.log(self.rng.expovariate(1) + _TINY)
        log_value = math.log(max(self.value(parent, child), _TINY))
        return self.alpha(outlook) * log_value + gumbel

    def ask(self, outlook: Outlook) -> Move | None:
        self._count_untested()
        # The walk backs up where a branch has nothing to offer: all of it is running, or out of ideas.
        stack = [self.tree.root]
        while stack:
            node = stack.pop()
            if node.status == "pending":
                return Try(node.id, "parent")
            live = [child for child in self.tree.children(node) if self._is_live(child)]
            if self._wants_children(node, live) and self.can_expand(node, outlook):
                return Expand(node.id, SLOTS - len(live))
            options = [child for child in live if self._has_work(child, outlook)]
            if len(options) > 1:
                options.sort(key=lambda child: self.rank(node, child, outlook))
            stack.extend(options)
        return self.any_move(outlook, SLOTS, "parent")

    def tell(self, node: Node) -> Sequence[Prune]:
        """Prune a node whose reward is well below its parent's Q. Otherwise add its score to the means above it."""
        if node.dev is None:
            return ()
        score = self.tree.sign * node.dev
        self.worst = min(self.worst, score)
        self.best = max(self.best, score)
        kept_ancestors = [ancestor for ancestor in self._ancestors(node.id) if ancestor in self.mean]
        parent_q = self.q(kept_ancestors[0])
        if node.status != "merged" and self.reward(score) < parent_q - PRUNE_MARGIN:
            return [Prune(node.id, f"its reward is more than {PRUNE_MARGIN} below its parent's Q")]
        self.mean.setdefault(node.id, score)
        for node_id in (node.id, *kept_ancestors):
            self.visits[node_id] += 1
            self.mean[node_id] += (score - self.mean[node_id]) / self.visits[node_id]
        return ()

    def _is_live(self, node: Node) -> bool:
        """Whether it takes up one of its parent's slots."""
        if node.id in self._untested:
            return True
        return node.id in self.mean and node.status != "pruned"

    def _wants_children(self, node: Node, live_children: list[Node]) -> bool:
        if not live_children:
            return True
        return len(live_children) < SLOTS and not self._untested_below[node.id]

    def _has_work(self, node: Node, outlook: Outlook) -> bool:
        if node.id in self.mean:
            return bool(node.children) or self.can_expand(node, outlook)
        return node.status == "pending"

    def _ancestors(self, node_id: str) -> Iterator[str]:
        """From the parent up to the root."""
        nodes = self.tree.nodes
        parent = nodes[node_id].parent
        while parent is not None:
            yield parent
            parent = nodes[parent].parent

    def _count_untested(self) -> None:
        """Catch up with the nodes that have been added, judged or pruned since the last move."""
        tree = self.tree
        added = islice(reversed(tree.nodes.values()), len(tree.nodes) - self._nodes_seen)
        for node in added:
            if node.status in ("pending", "running"):
                self._untested.add(node.id)
                self._untested_below.update(self._ancestors(node.id))
        self._nodes_seen = len(tree.nodes)
        for node_id in self._untested.difference(tree.pending, tree.running):
            self._untested.remove(node_id)
            self._untested_below.subtract(self._ancestors(node_id))


class Uct(Mcts):
    """UCB1 at each level: Q(child) + √(2 · ln visits(parent) / visits(child)). Untried children go first, by prior."""

    def rank(self, parent: Node, child: Node, outlook: Outlook) -> float:
        if child.id not in self.mean:
            return _UNTRIED_RANK + child.prior
        exploration_bonus = math.sqrt(2 * math.log(self.visits[parent.id]) / self.visits[child.id])
        return self.q(child.id) + exploration_bonus


class Greedy(Mcts):
    """Always the child with the highest value."""

    def rank(self, parent: Node, child: Node, outlook: Outlook) -> float:
        return self.value(parent, child)


class Uniform(Mcts):
    """Any child, with equal chances."""

    def rank(self, parent: Node, child: Node, outlook: Outlook) -> float:
        return self.rng.random()
