"""The trunk's dev score against what had been spent, and the two rates that sum that curve up."""

from dataclasses import dataclass

from sapwood.store.runs import StoredRun


@dataclass(frozen=True, slots=True)
class Point:
    """A run at the moment that the attempt on `node` was judged: all it had spent, and the trunk's dev score."""

    node: str
    attempts: int
    tokens: int
    usd: float
    seconds: float
    best: float


@dataclass(frozen=True, slots=True)
class Rates:
    """A run's gain as two factors: how often it gained, and by how much. The total on dev is r̄ times T*."""

    # T*: the number of attempts that gained.
    gaining: int
    # r̄: their mean gain on dev, positive when better. None if there was none.
    mean_gain: float | None
    # Attempts since the last gain: a long tail says that more budget would be wasted.
    stalled: int


def curve(run: StoredRun) -> list[Point]:
    """The baseline, then one point for each judged attempt. The score steps only at a merge.

    A point's spend is the whole run's up to then, so it includes planning and attempts still under way.
    """
    state = run.state
    best = state.tree.root.dev
    if best is None:
        return []
    points = [Point(state.tree.root.id, attempts=0, tokens=0, usd=0.0, seconds=0.0, best=best)]
    charges = run.record.spend_over_time()
    next_charge = next(charges, None)
    tokens = 0
    usd = 0.0
    for attempts, node in enumerate(state.tree.finished, 1):
        seconds = state.attempts[node.id].judged_at or 0.0
        while next_charge:
            charged_at, charged_tokens, charged_usd = next_charge
            if charged_at > seconds:
                break
            tokens += charged_tokens
            usd += charged_usd
            next_charge = next(charges, None)
        if node.status == "merged" and node.dev is not None:
            best = node.dev
        points.append(Point(node.id, attempts, tokens, usd, seconds, best))
    return points


def rates(run: StoredRun) -> Rates:
    """AREX-2 counts a round as gaining if it passes a threshold ε. Here the gate decides: it gained if it merged.

    So T* is the number of merges, and r̄ is the trunk's dev gain over the baseline, divided by T*.
    """
    tree = run.state.tree
    merges = len(run.state.merged)
    mean_gain = None
    if merges and tree.trunk.dev is not None and tree.root.dev is not None:
        mean_gain = tree.sign * (tree.trunk.dev - tree.root.dev) / merges
    return Rates(gaining=merges, mean_gain=mean_gain, stalled=run.state.since_merge)
