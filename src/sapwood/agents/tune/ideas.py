"""The tune coordinator's ideas: to move a constant one way, or to search a gap that an attempt left."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sapwood.agents.interfaces import Idea
from sapwood.agents.tune.claims import Claim
from sapwood.agents.tune.constants import Constant, Constants, Rank, spell
from sapwood.agents.tune.hypotheses import claims_of
from sapwood.agents.tune.steps import BOTH_SIDES, DOWN, UP, between, step
from sapwood.agents.tune.stored import read_trials, write_plan
from sapwood.search.tree import Node, Tree

# The prior of a first move, by the constant's rank.
PRIORS = {Rank.SETTING: 0.5, Rank.NAMED: 0.35, Rank.INLINE: 0.1}
# What multiplies that prior.
BELOW_ZERO_FACTOR = 0.4
SAME_MOVE_GAINED_FACTOR = 1.4
SAME_MOVE_MISSED_FACTOR = 0.5
OPPOSITE_MOVE_GAINED_FACTOR = 0.3
OPPOSITE_MOVE_MISSED_FACTOR = 1.2
# The priors of refinements: between two values that were tried, and past them all.
GAP_PRIOR = 0.3
BEYOND_PRIOR = 0.65

# A constant's label, and UP or DOWN.
Move = tuple[str, int]


@dataclass
class _History:
    # The moves that are not worth proposing just now.
    closed: set[Move] = field(default_factory=set)
    # The last node that tried each move, from the value in the file.
    tried_by: dict[Move, Node] = field(default_factory=dict)


def gained(tree: Tree, node: Node) -> bool:
    gain = tree.gain(node)
    return gain is not None and gain > 0


def first_moves(tree: Tree, parent: Node, constants: Constants) -> Iterator[Idea]:
    """That a constant is too low or too high, wherever the trunk leaves that question open."""
    base = tree.trunk if parent is tree.root else parent
    history = _history(tree, base, constants)
    prefix = "" if base is tree.root else f"On top of {base.id}, "
    for constant in constants.values():
        if constant.rank not in PRIORS:
            continue
        for side, verdict in ((UP, "too low"), (DOWN, "too high")):
            if (constant.label, side) in history.closed:
                continue
            prior = PRIORS[constant.rank]
            if constant.value == 0 and side == DOWN:
                # A negative count is an error or a flag.
                if isinstance(constant.value, int):
                    continue
                prior *= BELOW_ZERO_FACTOR
            factor, rationale = _weigh_evidence(tree, history, constant, side)
            plan = write_plan(Claim(constant, (side,)))
            yield Idea(f"{prefix}{constant.label} is {verdict}", plan, round(prior * factor, 3), rationale)


def _history(tree: Tree, base: Node, constants: Constants) -> _History:
    """What the tree says of each move, for an attempt that starts from `base`."""
    stale = _finished_before_trunk(tree)
    lineage = {node.id for node in tree.path(base)} - stale
    lineage.add(base.id)
    base_is_unmerged = base.status == "done" and base is not tree.root
    history = _History()
    for node in tree.nodes.values():
        if node is tree.root:
            continue
        for claim in claims_of(node, constants):
            label = claim.constant.label
            moves = [(label, side) for side in claim.sides]
            if node.rounds and claim.near is None:
                history.tried_by |= dict.fromkeys(moves, node)
            # A gain that was too small to merge may be tried again on top of another such gain.
            may_stack = base_is_unmerged and gained(tree, node)
            if node.id in lineage:
                # It has just been tuned, and its refinements take it from there.
                history.closed.update((label, side) for side in BOTH_SIDES)
            elif node.id not in stale and not may_stack:
                history.closed.update(moves)
    return history


def _finished_before_trunk(tree: Tree) -> set[str]:
    """The ids of the attempts whose results are from other code than the trunk's."""
    finished = [node.id for node in tree.finished]
    if tree.trunk.id not in finished:
        return set()
    return set(finished[: finished.index(tree.trunk.id)])


def _weigh_evidence(tree: Tree, history: _History, constant: Constant, side: int) -> tuple[float, str]:
    """The factor for a move's prior, and the reason for it."""
    if same := history.tried_by.get((constant.label, side)):
        if gained(tree, same):
            return SAME_MOVE_GAINED_FACTOR, f"This move gained in {same.id}, on other code."
        return SAME_MOVE_MISSED_FACTOR, f"This move gained nothing in {same.id}, on other code."
    opposite = history.tried_by.get((constant.label, -side))
    if opposite and opposite.dev is not None:
        if gained(tree, opposite):
            return OPPOSITE_MOVE_GAINED_FACTOR, f"The opposite move gained in {opposite.id}."
        return OPPOSITE_MOVE_MISSED_FACTOR, f"The opposite move gained nothing in {opposite.id}."
    return 1, f"It is {spell(constant.value)} on the trunk, and this side of that is unmeasured."


def refinements(tree: Tree, parent: Node, constants: Constants) -> Iterator[Idea]:
    """That a still better value lies on one side of the parent's best, short of the next one tried."""
    if parent is tree.root:
        return
    for claim in claims_of(parent, constants):
        trials = read_trials(parent, claim.constant)
        scores = {value: tree.sign * dev for value, dev in trials.items() if dev is not None}
        if not scores:
            continue
        best = max(scores, key=lambda value: scores[value])
        superseded = parent.status == "merged" and best != claim.constant.value
        if superseded or best == claim.near:
            continue
        known = list(trials)
        if claim.far is not None:
            known.append(claim.far)
        for side in BOTH_SIDES:
            if idea := _refinement(parent, claim.constant, side, best, known):
                yield idea


def _refinement(parent: Node, constant: Constant, side: int, best: float, known: list[float]) -> Idea | None:
    """None if no new value is left on that side of the best."""
    beyond = [value for value in known if side * (value - best) > 0]
    far = min(beyond, key=lambda value: abs(value - best), default=None)
    if far is None:
        if best == 0 or step(best, side) == 0:
            return None
        where = f"above {spell(best)}" if side == UP else f"below {spell(best)}"
        prior = BEYOND_PRIOR
        rationale = f"In {parent.id}, the best value was the furthest one tried."
    else:
        if between(best, far) is None:
            return None
        low, high = sorted((best, far))
        where = f"between {spell(low)} and {spell(high)}"
        prior = GAP_PRIOR
        rationale = f"In {parent.id}, {spell(best)} did best, and this gap is unmeasured."
    plan = write_plan(Claim(constant, (side,), near=best, far=far))
    return Idea(f"A better value of {constant.label} lies {where}", plan, prior, rationale)
