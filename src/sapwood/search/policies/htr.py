"""Hypothesis-tree refinement (Arbor, arXiv 2606.11926): the coordinator selects and prunes."""

import heapq
import random

from sapwood.search.policies.base import BasePolicy
from sapwood.search.policy import Choose, Expand, Move, Outlook, Try
from sapwood.search.tree import ROOT, Node, Tree

DEPTH = 2
CHILDREN = 3
# The choices go into a prompt, which must stay bounded.
MAX_CHOICES = 12


class Htr(BasePolicy):
    """Each cycle asks for ideas under the approach that has just gained, and the coordinator picks what runs."""

    def __init__(self, tree: Tree, rng: random.Random, max_depth: int | None = None) -> None:
        super().__init__(tree, rng, max_depth or DEPTH)

    def ask(self, outlook: Outlook) -> Move | None:
        if parent := self._parent_to_refine(outlook):
            return Expand(parent.id, CHILDREN)
        if self.tree.pending:
            return self._choice_among_pending()
        count = max(CHILDREN, outlook.workers)
        if self.can_expand(self.tree.root, outlook):
            return Expand(ROOT, count)
        return self.any_move(outlook, count)

    def _parent_to_refine(self, outlook: Outlook) -> Node | None:
        """If the last attempt gained: the nearest open node at or above it, unless that still has untested children."""
        tree = self.tree
        if not tree.finished:
            return None
        latest = tree.finished[-1]
        gain = tree.gain(latest)
        if gain is None or gain <= 0:
            return None
        parent = self.nearest_expandable(latest, outlook)
        if parent is None:
            return None
        if any(child in tree.pending or child in tree.running for child in parent.children):
            return None
        return parent

    def _choice_among_pending(self) -> Move:
        best = heapq.nlargest(MAX_CHOICES, self.tree.pending.values(), key=lambda node: node.prior)
        if len(best) == 1:
            return Try(best[0].id)
        return Choose(tuple(node.id for node in best))
