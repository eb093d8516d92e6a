"""What `auto` has learned so far: which nodes promise more gains, and how far priors can be trusted.

Gains are counted in typical changes, so that the constants hold for a score of any unit or size.
"""

import math
import statistics
from collections import deque

from sapwood.search.tree import ROOT, Node, Tree

# How many of the last attempts define the typical change and the usual cost.
RECENT_CHANGES = 15
# How many of the last nodes are weighed for a move, and checked against their priors. It keeps the cost flat.
RECENT_NODES = 128
# In typical changes. One outlier counts for only so much.
MIN_GAIN = -1.2
MAX_GAIN = 4.5
# As a share of the usual cost, the least that an attempt is taken to have cost.
MIN_RELATIVE_COST = 0.1

# The root stands for new approaches. It starts high, so that a few are seen before one is followed.
ROOT_PROMISE = 1.8
# Each new approach moves the root's promise, at this rate, towards this share of its gain.
ROOT_RATE = 0.25
ROOT_SHARE = 0.3
# A gain passes the lead to the child, and leaves the parent this share of its promise.
AFTER_GAIN = 0.4
# A loss or a failure may be the child's own fault, so it counts for little.
LOSS_RATE = 0.2
AFTER_FAILURE = 0.9
# From this depth on the lead stays with the parent, since ids grow with depth.
DEEP = 8

# The correlation of priors with gains that is assumed at the start, and how many attempts that is worth.
ASSUMED_CORRELATION = 0.65
ASSUMED_ATTEMPTS = 13


def log_odds(prior: float) -> float:
    """ln(p / (1 − p)), with 0.001 added above and below so that priors of 0 and 1 stay finite."""
    return math.log((prior + 0.001) / (1.001 - prior))


class Evidence:
    def __init__(self, tree: Tree, max_depth: int | None) -> None:
        self.tree = tree
        # What a new child of each node is worth, in typical changes.
        self.promise = {ROOT: ROOT_PROMISE}
        # Of the log odds of priors with the gains that followed.
        self.correlation = ASSUMED_CORRELATION
        self._deep = min(DEEP, max_depth or DEEP)
        self._change_sizes: deque[float] = deque(maxlen=RECENT_CHANGES)
        self._costs: deque[float] = deque(maxlen=RECENT_CHANGES)
        self._prior_odds: deque[float] = deque(maxlen=RECENT_NODES)
        self._gains: deque[float] = deque(maxlen=RECENT_NODES)

    def add(self, node: Node) -> None:
        """Learn from an attempt that has been judged."""
        self._costs.append(node.cost)
        gain = self._record_gain(node)
        if gain is not None:
            self._update_correlation(node.prior, gain)
            gain = self._adjusted_for_cost(gain, node.cost)
        self._update_promises(node, gain)

    def _record_gain(self, node: Node) -> float | None:
        """Add the attempt to the recent changes, and return its gain in typical changes. None if it has no score.

        That is change / median(|recent changes|), within limits, where change = gain / max(|score|, |start's score|).
        """
        gain = self.tree.gain(node)
        if gain is None or gain == 0:
            return gain
        assert node.dev is not None and node.start_dev is not None
        # Relative, so that halving a timing counts the same at 2 s and at 2 ms.
        change = gain / max(abs(node.dev), abs(node.start_dev))
        self._change_sizes.append(abs(change))
        typical_change = statistics.median(self._change_sizes)
        return max(MIN_GAIN, min(MAX_GAIN, change / typical_change))

    def _adjusted_for_cost(self, gain: float, cost: float) -> float:
        """The gain for each usual attempt's cost that a child would spend: gain / √(cost / usual cost).

        The geometric mean of this attempt's cost and the usual one predicts the next one's. A loss stays as it is.
        """
        if gain <= 0:
            return gain
        usual_cost = statistics.fmean(self._costs)
        if not usual_cost:
            return gain
        return gain / math.sqrt(max(cost / usual_cost, MIN_RELATIVE_COST))

    def _update_promises(self, node: Node, gain: float | None) -> None:
        """A node starts with its own gain as its promise, and its result revises its parent's."""
        assert node.parent is not None
        before = self.promise.get(node.parent, 0.0)
        if gain is None:
            self.promise[node.id] = 0.0
            # `min`, since scaling a negative promise would raise it.
            self.promise[node.parent] = min(before, before * AFTER_FAILURE)
            return
        self.promise[node.id] = gain
        if node.parent == ROOT:
            self.promise[ROOT] = before + ROOT_RATE * (ROOT_SHARE * max(gain, 0) - before)
        elif gain <= 0:
            self.promise[node.parent] = before + LOSS_RATE * (gain - before)
        elif node.depth < self._deep:
            self.promise[node.parent] = min(before, before * AFTER_GAIN)
        else:
            self.promise[node.parent] = gain
            self.promise[node.id] = gain * AFTER_GAIN

    def _update_correlation(self, prior: float, gain: float) -> None:
        """Pearson's r over the last n attempts, shrunk towards the assumed one, since a few attempts say little.

        correlation = (ASSUMED_CORRELATION · ASSUMED_ATTEMPTS + r · (n − 2)) / (ASSUMED_ATTEMPTS + n − 2)
        """
        self._prior_odds.append(log_odds(prior))
        self._gains.append(gain)
        # Any two points lie on a line.
        weight = max(len(self._gains) - 2, 0)
        observed = 0.0
        both_vary = len(set(self._prior_odds)) > 1 and len(set(self._gains)) > 1
        if both_vary:
            observed = statistics.correlation(self._prior_odds, self._gains)
        weighted_sum = ASSUMED_CORRELATION * ASSUMED_ATTEMPTS + observed * weight
        self.correlation = weighted_sum / (ASSUMED_ATTEMPTS + weight)
