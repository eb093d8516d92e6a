"""The default policy: ask for several cheap ideas, run only the best, and follow an approach while it pays.

Every possible move gets a worth, and the one that is worth most is made:

    worth = promise(parent) + trust · slope · z

- `promise` is what a new child of the parent should gain, in typical changes of the score: see `evidence.py`.
- `trust` says how well priors have predicted gains: twice their correlation, so 1 at a correlation of ½.
- To try a pending idea, z is the standard score of its prior among recent priors, on a log-odds scale.
- To ask for more ideas, z is the standard score that the best of a new batch should reach:

    z = bar + PICKINESS · ln(appetite),   where   appetite = trust · √(USUAL_PRICE / price)

So where priors can be trusted, or ideas are cheap, it asks for larger batches and leaves more of them untried.
The constants were tuned on the simulation in `benchmarks/search.py`.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

from sapwood.search.policies.base import BasePolicy
from sapwood.search.policies.evidence import RECENT_NODES, Evidence, log_odds
from sapwood.search.policy import Expand, Move, Outlook, Prune, Try
from sapwood.search.tree import ROOT, Node, Tree


@dataclass(frozen=True)
class IdeaKind:
    """How ideas of one kind are valued and asked for, at a trust of 1 and the usual price."""

    # What one standard deviation of prior adds to an idea's worth.
    slope: float
    # An idea whose prior is this many standard deviations up is as good as asking for more.
    bar: float
    # How many to ask for at once.
    batch: float


NEW_APPROACH = IdeaKind(slope=0.16, bar=1.1, batch=3.6)
REFINEMENT = IdeaKind(slope=0.75, bar=-0.2, batch=1.9)
MIN_NEW_APPROACHES = 2
# How fast the bar rises with trust, and as ideas get cheaper.
PICKINESS = 1.8
MIN_TRUST = 0.02
MAX_TRUST = 1.5
# Trust is divided by (1 + the running attempts) to this power.
UNCHECKED_EXPONENT = 0.25
# An idea's price in attempts, where the budget does not count it.
USUAL_PRICE = 0.2
# The lowest price that is believed.
MIN_PRICE = 0.1
# Each attempt earns one call to the coordinator, and this many can be saved up.
MAX_CALLS_SAVED = 3
# What is left of a node's promise for each running attempt in its approach.
CROWDING = 0.85
# An unmerged gain counts in full from this many standard deviations of the noise.
CONVINCING_DEVIATIONS = 2
# An attempt is never cut for fewer rounds without a new best.
MIN_STALLED_ROUNDS = 2

# A move, after its worth.
Option = tuple[float, Move]


@dataclass(frozen=True, slots=True)
class _Situation:
    """What the worth of every option depends on, worked out once for each move."""

    outlook: Outlook
    # The mean and standard deviation of recent priors' log odds.
    prior_mean: float
    prior_deviation: float
    trust: float
    running_by_approach: Counter[str]


class Auto(BasePolicy):
    def __init__(self, tree: Tree, rng: random.Random, max_depth: int | None = None) -> None:
        super().__init__(tree, rng, max_depth)
        self.evidence = Evidence(tree, max_depth)
        self._calls_saved = MAX_CALLS_SAVED

    def tell(self, node: Node) -> Sequence[Prune]:
        self.evidence.add(node)
        return ()

    def ask(self, outlook: Outlook) -> Move | None:
        """Weigh trying each recent idea against asking for ideas under each recent node. Older ones wait."""
        move = self._best_move(outlook)
        if isinstance(move, Expand):
            self._calls_saved = max(0, self._calls_saved - 1)
        elif move is not None:
            self._calls_saved = min(MAX_CALLS_SAVED, self._calls_saved + 1)
        return move

    def _best_move(self, outlook: Outlook) -> Move | None:
        situation = self._assess(outlook)
        options = list(self._options_to_try(situation))
        if self._may_ask_for_ideas(outlook):
            options.extend(self._options_to_expand(situation))
        if options:
            _, move = max(options, key=itemgetter(0))
            return move
        if not self.tree.pending and ROOT in outlook.expanding:
            return None
        return self.any_move(outlook, max(MIN_NEW_APPROACHES, outlook.workers), "stack")

    def _assess(self, outlook: Outlook) -> _Situation:
        recent = islice(reversed(self.tree.nodes.values()), RECENT_NODES)
        odds = [log_odds(node.prior) for node in recent if node.parent]
        trust = max(MIN_TRUST, min(MAX_TRUST, 2 * self.evidence.correlation))
        if not odds:
            mean = 0.0
            deviation = 1.0
        elif len(set(odds)) == 1:
            # Priors that are all the same tell no idea from another.
            mean = odds[0]
            deviation = 1.0
            trust = MIN_TRUST
        else:
            # Plain sums, since `statistics` works in exact fractions and this runs for every move.
            mean = sum(odds) / len(odds)
            squares = sum((each - mean) ** 2 for each in odds)
            deviation = math.sqrt(squares / (len(odds) - 1))
        # Each running attempt is a bet on the priors that has not been checked yet.
        trust /= math.pow(1 + len(self.tree.running), UNCHECKED_EXPONENT)
        running_by_approach = Counter(node.approach for node in self.tree.running.values())
        return _Situation(outlook, mean, deviation, trust, running_by_approach)

    def _options_to_try(self, situation: _Situation) -> Iterator[Option]:
        newest_first = list(islice(reversed(self.tree.pending.values()), RECENT_NODES))
        # Oldest first, so that a tie follows the coordinator's order.
        for node in reversed(newest_first):
            parent = self.tree[node.parent or ROOT]
            standard_score = (log_odds(node.prior) - situation.prior_mean) / situation.prior_deviation
            yield self._worth(parent, standard_score, situation), Try(node.id, "stack")

    def _may_ask_for_ideas(self, outlook: Outlook) -> bool:
        if not self.tree.pending:
            return True
        is_last_attempt = outlook.share_left < outlook.attempt_cost + NEW_APPROACH.batch * outlook.idea_cost
        return self._calls_saved > 0 and not is_last_attempt

    def _options_to_expand(self, situation: _Situation) -> Iterator[Option]:
        tree = self.tree
        outlook = situation.outlook
        appetite = situation.trust * math.sqrt(USUAL_PRICE / _idea_price(outlook))
        bar_rise = PICKINESS * math.log(appetite)
        for parent in (tree.root, *reversed(tree.finished[-RECENT_NODES:])):
            # While new approaches are on their way, a call under a node that promises nothing is wasted.
            is_wasted = ROOT in outlook.expanding and self.evidence.promise.get(parent.id, 0.0) <= 0
            if is_wasted or not self.can_expand(parent, outlook):
                continue
            if parent is tree.root:
                kind = NEW_APPROACH
                workers_without_idea = max(0, outlook.workers - 1 - len(tree.pending))
                count = max(MIN_NEW_APPROACHES, round(kind.batch * appetite)) + workers_without_idea
            else:
                kind = REFINEMENT
                count = max(1, round(kind.batch * appetite))
            yield self._worth(parent, kind.bar + bar_rise, situation), Expand(parent.id, count)

    def _worth(self, parent: Node, standard_score: float, situation: _Situation) -> float:
        """What a child of `parent` should gain, if its prior is this many standard deviations above the mean."""
        promise = self.evidence.promise.get(parent.id, 0.0)
        outlook = situation.outlook
        if parent is self.tree.root:
            # A new approach pays only if there is budget left to follow it, so the search narrows towards the end.
            return promise * outlook.share_left + situation.trust * NEW_APPROACH.slope * standard_score
        if promise > 0 and situation.running_by_approach:
            promise *= CROWDING ** situation.running_by_approach[parent.approach]
        if promise > 0 and outlook.noise and parent.status == "done":
            # The gate has not confirmed this gain, and following noise would hide a plateau.
            gain = abs(self.tree.gain(parent) or 0.0)
            promise *= min(1.0, gain / (CONVINCING_DEVIATIONS * outlook.noise))
        return promise + situation.trust * REFINEMENT.slope * standard_score

    def rounds_left(self, gains: Sequence[float | None], allowance: int, noise: float) -> int:
        """Cut an attempt that has stalled, and extend one whose last round was its best.

        A round is a new best if it beats the best before it (at first, the start) by more than the noise. Half the
        allowance without one cuts the attempt. After one, it gets at least one more round, up to twice the allowance.
        """
        best: float | None = None
        stalled_rounds = 0
        last_was_best = False
        for gain in gains:
            if gain is None:
                last_was_best = False
                continue
            last_was_best = gain > (best or 0.0) + noise
            if last_was_best:
                stalled_rounds = 0
            else:
                stalled_rounds += 1
            if best is None or gain > best:
                best = gain
        if stalled_rounds >= max(MIN_STALLED_ROUNDS, allowance // 2):
            return 0
        unused = allowance - len(gains)
        if last_was_best and len(gains) < 2 * allowance:
            return max(unused, 1)
        return max(unused, 0)


def _idea_price(outlook: Outlook) -> float:
    """What an idea costs, in attempts."""
    if not outlook.idea_cost or not outlook.attempt_cost:
        return USUAL_PRICE
    return max(MIN_PRICE, outlook.idea_cost / outlook.attempt_cost)
