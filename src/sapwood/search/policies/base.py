"""What all built-in policies share: which nodes are open, and what to do when their own rule has no move."""

import random
from collections.abc import Sequence
from itertools import chain

from sapwood.search.policy import Expand, Move, Outlook, Policy, Prune, Start, Try
from sapwood.search.tree import Node, Tree

_JUDGED = frozenset({"done", "merged", "failed"})


class BasePolicy(Policy):
    """A policy with a depth limit. Ending `ask` with `any_move` keeps a run going while anything is left to do."""

    def __init__(self, tree: Tree, rng: random.Random, max_depth: int | None = None) -> None:
        super().__init__(tree, rng)
        self.max_depth = max_depth

    def can_expand(self, node: Node, outlook: Outlook) -> bool:
        """Whether the node is open: the coordinator may be asked for children of it now."""
        return (
            not node.exhausted
            and node.status in _JUDGED
            and node.id not in outlook.expanding
            and (self.max_depth is None or node.depth < self.max_depth)
        )

    def nearest_expandable(self, node: Node, outlook: Outlook) -> Node | None:
        """The node itself if it is open, or else its nearest open ancestor."""
        for candidate in reversed(self.tree.path(node)):
            if self.can_expand(candidate, outlook):
                return candidate
        return None

    def any_move(self, outlook: Outlook, count: int, start: Start = "trunk") -> Move | None:
        """The oldest pending node, or else children of any open node. None only if there is neither."""
        if self.tree.pending:
            oldest = next(iter(self.tree.pending))
            return Try(oldest, start)
        for node in chain((self.tree.trunk, self.tree.root), reversed(self.tree.finished)):
            if self.can_expand(node, outlook):
                return Expand(node.id, count)
        return None


class DepthLimit(BasePolicy):
    """Holds a user's policy to a depth: an expansion that is too deep goes to the nearest open ancestor."""

    def __init__(self, inner: Policy, max_depth: int) -> None:
        super().__init__(inner.tree, inner.rng, max_depth)
        self.inner = inner
        self.coordinator_prunes = inner.coordinator_prunes

    def ask(self, outlook: Outlook) -> Move | None:
        move = self.inner.ask(outlook)
        if not isinstance(move, Expand):
            return move
        if parent := self.nearest_expandable(self.tree[move.parent], outlook):
            return Expand(parent.id, move.count)
        return self.any_move(outlook, move.count)

    def tell(self, node: Node) -> Sequence[Prune]:
        return self.inner.tell(node)

    def rounds_left(self, gains: Sequence[float | None], allowance: int, noise: float) -> int:
        return self.inner.rounds_left(gains, allowance, noise)
