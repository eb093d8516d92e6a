"""The default policy: buy several cheap ideas, run only the best, and follow a direction while it pays."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from sapwood.search.policies.base import BasePolicy
from sapwood.search.policies.evidence import RECENT_NODES, Evidence, log_odds
from sapwood.search.policy import Expand, Move, Outlook, Prune, Try
from sapwood.search.tree import ROOT, Node, Tree


class IdeaSource(NamedTuple):
    """How ideas of one kind are bought, at a trust of 1 and the usual price."""

    # What one standard deviation of prior adds to an idea's worth.
    slope: float
    # An idea whose prior is this many standard deviations up is as good as asking for more.
    bar: float
    batch: float


NEW_DIRECTION = IdeaSource(slope=0.16, bar=1.1, batch=3.6)
REFINEMENT = IdeaSource(slope=0.75, bar=-0.2, batch=1.9)
# How fast the bar rises with trust, and as ideas get cheaper.
PICKINESS = 1.8
MIN_TRUST, MAX_TRUST = 0.02, 1.5
# An idea's price in attempts, where the budget does not count it, and the least that is believed.
USUAL_PRICE, MIN_PRICE = 0.2, 0.1
# Each attempt earns one call to the coordinator, and this many can be saved up.
MAX_CALLS_SAVED = 3
# What is left of a node's promise for each running attempt in its direction.
CROWDING = 0.85


class Auto(BasePolicy):
    def __init__(self, tree: Tree, rng: random.Random, max_depth: int | None = None) -> None:
        super().__init__(tree, rng, max_depth)
        self.evidence = Evidence(tree, max_depth)
        self._calls_saved = MAX_CALLS_SAVED

    def tell(self, node: Node) -> Sequence[Prune]:
        self.evidence.add(node)
        return ()

    def ask(self, outlook: Outlook) -> Move | None:
        """Weigh trying each recent idea against thinking under each recent node. Older ones wait."""
        options = list(self._options(outlook))
        move = max(options, key=itemgetter(0))[1] if options else None
        if move is None and (self.tree.pending or ROOT not in outlook.expanding):
            move = self.any_move(outlook, max(2, outlook.workers), "stack")
        if move:
            earned = -1 if isinstance(move, Expand) else 1
            self._calls_saved = max(0, min(MAX_CALLS_SAVED, self._calls_saved + earned))
        return move

    def _options(self, outlook: Outlook) -> Iterator[tuple[float, Move]]:
        tree = self.tree
        middle, spread, trust = self._read_priors()
        # Each running attempt is a bet on the priors that has not been checked yet.
        trust /= math.pow(1 + len(tree.running), 0.25)
        crowd = Counter(node.approach for node in tree.running.values())

        def worth(parent: Node, prior_rank: float) -> float:
            promise = self.evidence.promise.get(parent.id, 0.0)
            if parent is tree.root:
                return promise * outlook.share_left + trust * NEW_DIRECTION.slope * prior_rank
            if promise > 0 and crowd:
                promise *= CROWDING ** crowd[parent.approach]
            if promise > 0 and outlook.noise and parent.status == "done":
                # The gate has not confirmed this gain, and following noise would hide a plateau.
                promise *= min(1.0, abs(tree.gain(parent) or 0.0) / (2 * outlook.noise))
            return promise + trust * REFINEMENT.slope * prior_rank

        # Oldest first, so that a tie follows the coordinator's order.
        for node in reversed(list(islice(reversed(tree.pending.values()), RECENT_NODES))):
            rank = (log_odds(node.prior) - middle) / spread
            yield worth(tree[node.parent or ROOT], rank), Try(node.id, "stack")

        last_attempt = outlook.share_left < outlook.attempt_cost + NEW_DIRECTION.batch * outlook.idea_cost
        if tree.pending and (last_attempt or not self._calls_saved):
            return
        appetite = trust * math.sqrt(USUAL_PRICE / self._price(outlook))
        for parent in (tree.root, *reversed(tree.finished[-RECENT_NODES:])):
            # While new directions are on their way, a call under a node that promises nothing is wasted.
            wasted = ROOT in outlook.expanding and self.evidence.promise.get(parent.id, 0.0) <= 0
            if wasted or not self.can_expand(parent, outlook):
                continue
            source = NEW_DIRECTION if parent is tree.root else REFINEMENT
            count = max(1, round(source.batch * appetite))
            if parent is tree.root:
                count = max(2, count) + max(0, outlook.workers - 1 - len(tree.pending))
            yield worth(parent, source.bar + PICKINESS * math.log(appetite)), Expand(parent.id, count)

    def _read_priors(self) -> tuple[float, float, float]:
        """The mean and spread of recent priors' log odds, and the trust in them: 1 at a correlation of ½."""
        trust = max(MIN_TRUST, min(MAX_TRUST, 2 * self.evidence.correlation))
        recent = islice(reversed(self.tree.nodes.values()), RECENT_NODES)
        odds = [log_odds(node.prior) for node in recent if node.parent]
        if len(set(odds)) < 2:
            return (odds[0], 1.0, MIN_TRUST) if odds else (0.0, 1.0, trust)
        middle = sum(odds) / len(odds)
        return middle, math.sqrt(sum((each - middle) ** 2 for each in odds) / (len(odds) - 1)), trust

    @staticmethod
    def _price(outlook: Outlook) -> float:
        if not (outlook.idea_cost and outlook.attempt_cost):
            return USUAL_PRICE
        return max(MIN_PRICE, outlook.idea_cost / outlook.attempt_cost)

    def rounds_left(self, gains: Sequence[float | None], allowance: int, noise: float) -> int:
        """Cut an attempt that has stalled, and extend one whose last round was its best."""
        best, stalled, climbing = None, 0, False
        for gain in gains:
            climbing = gain is not None and gain > (best or 0.0) + noise
            if gain is not None:
                stalled = 0 if climbing else stalled + 1
                best = gain if best is None else max(best, gain)
        if stalled >= max(2, allowance // 2):
            return 0
        return max(allowance - len(gains), int(climbing and len(gains) < 2 * allowance))
