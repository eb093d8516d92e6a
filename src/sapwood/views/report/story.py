"""What the dashboard and both reports say of a run. It may be sent on, so of held-out data it has scores alone."""

from collections import defaultdict
from itertools import pairwise

from sapwood.search.budget import Spend
from sapwood.search.tree import Node
from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.store.state import RunState
from sapwood.text import count, one_line
from sapwood.views import curves
from sapwood.views.notes import notes_on
from sapwood.views.research import cited
from sapwood.views.stage import stage
from sapwood.views.summary import spend, summary
from sapwood.views.terminal import phrases

MAX_LISTED = 30
MAX_APPROACHES = 8
NEAREST_MISSES = 5
# With fewer attempts than this since the last gain, a stall can't be told from bad luck.
SHORTEST_STALL = 5


def story(run: StoredRun) -> Json:
    state = run.state
    shared = _shareable_summary(run)
    rows = [_node_row(state, node) for node in state.tree.nodes.values()]
    by_outcome: defaultdict[str, list[Json]] = defaultdict(list)
    for row in rows:
        by_outcome[row["outcome"]].append(row)
    rates = curves.rates(run)
    return shared | {
        "created": state.created,
        "why": phrases.STOP_REASONS.get(shared["stop_reason"]),
        "answer": phrases.gain_sentence(shared),
        "short_answer": phrases.gain_under_heading(shared),
        "claim": phrases.claim(shared["gain"]),
        "cost": phrases.spent(shared["spent"]),
        "activity": phrases.activities(shared),
        "nodes": rows,
        "research": [cited(finding) for finding in state.research],
        "curve": [_curve_row(point) for point in curves.curve(run)],
        "steps": _merged_steps(state),
        "lost": _listing(_lost(by_outcome)),
        "untried": _listing(_untried(state, by_outcome["pending"])),
        # The page draws each stage as a share of the first.
        "funnel": {
            "Ideas": len(rows) - 1,
            "Tried": len(state.tree.finished),
            "Better on dev": len(by_outcome["better"]) + len(state.merged),
            "Merged": len(state.merged),
        },
        "rates": {"gaining": rates.gaining, "mean_gain": rates.mean_gain, "outlook": _outlook(state, rates)},
        "directions": _costliest_approaches(state),
    }


def _shareable_summary(run: StoredRun) -> Json:
    """Without what a failing command said, which may quote held-out data."""
    document = summary(run)
    notes = notes_on(run)
    document["notes"] = [note.text for note in notes]
    document["warnings"] = [note.text for note in notes if note.is_warning]
    del document["error"]
    return document


def _node_row(state: RunState, node: Node) -> Json:
    gain = state.tree.gain(node)
    attempt = state.attempts.get(node.id)
    return {
        "id": node.id,
        "parent": node.parent,
        "outcome": _outcome(node, gain),
        "hypothesis": one_line(node.hypothesis, 500),
        "insight": one_line(node.lesson or node.insight, 300),
        "reason": one_line(node.reason, 300),
        "dev": node.dev,
        "gain": gain,
        "stage": stage(state, node) if attempt and node.status == "running" else None,
        "can_retry": state.can_retry(node),
        "started": attempt.started_at if attempt else None,
        "judged": attempt.judged_at if attempt else None,
    }


def _outcome(node: Node, gain: float | None) -> str:
    """One of `OUTCOMES` in static/dom.js."""
    if node.parent is None:
        return "baseline"
    if gain is None or node.status not in ("done", "pruned"):
        return node.status
    return "better" if gain > 0 else "refuted"


def _curve_row(point: curves.Point) -> list[str | float]:
    """In the order of `COLUMN` and `BEST` in static/charts.js."""
    return [point.node, point.attempts, point.tokens, point.usd, point.seconds, point.best]


def _lost(by_outcome: defaultdict[str, list[Json]]) -> list[Json]:
    """The nearest misses come first, then the clearest refutations."""
    missed = _largest_change_first(by_outcome["better"])
    refuted = _largest_change_first(by_outcome["refuted"])
    return [*missed[:NEAREST_MISSES], *refuted, *missed[NEAREST_MISSES:], *by_outcome["failed"]]


def _largest_change_first(rows: list[Json]) -> list[Json]:
    return sorted(rows, key=lambda row: -abs(row["gain"]))


def _untried(state: RunState, pending: list[Json]) -> list[Json]:
    """The most promising come first."""
    unscored = [row for row in pending if row["dev"] is None]
    return sorted(unscored, key=lambda row: -state.tree[row["id"]].prior)


def _listing(rows: list[Json]) -> Json:
    return {"count": len(rows), "ids": [row["id"] for row in rows[:MAX_LISTED]]}


def _merged_steps(state: RunState) -> list[Json]:
    """Each merge, with the gate's estimate of its gain on the trunk before it, and its share of the gains.

    A step that was kept for its gain on dev may show none at the gate. Its share is then 0.
    """
    steps: list[Json] = []
    for node in state.merged:
        if evidence := state.attempts[node.id].evidence:
            steps.append({"id": node.id, **evidence["gain"], "split": evidence["split"]})
    total = sum(step["value"] for step in steps if step["value"] > 0)
    for step in steps:
        step["share"] = step["value"] / total if step["value"] > 0 else 0.0
    return steps


def _outlook(state: RunState, rates: curves.Rates) -> str:
    """A rule of thumb: set the wait since the last gain against the longest wait that ended in one."""
    tried = state.tree.finished
    gained_at = [position for position, node in enumerate(tried, 1) if node.status == "merged"]
    if not gained_at:
        if len(tried) < SHORTEST_STALL:
            return "It is too early to say whether more budget would pay."
        return f"None of {len(tried):,} attempts gained. Change the guidance or the model before you spend more."
    longest = max(later - earlier for earlier, later in pairwise([0, *gained_at]))
    wait = f"{count(rates.stalled, 'attempt')} since the last gain, and no gain so far took more than {longest:,}."
    if rates.stalled < longest:
        return f"More budget may still pay: {wait}"
    if rates.stalled < SHORTEST_STALL:
        return f"It is too early to call a stall: {wait}"
    return f"The search has stalled: {wait} More of the same is unlikely to pay."


def _costliest_approaches(state: RunState) -> list[Json]:
    """The root's children, each with all that was spent below it."""
    totals: defaultdict[str, Spend] = defaultdict(Spend)
    for node_id, amounts in state.ledger.by_node.items():
        if node_id in state.attempts:
            totals[state.tree[node_id].approach].add(amounts)

    def costliest_first(approach: str) -> tuple[int, int, int]:
        total = totals[approach]
        return -total.tokens, -total.attempts, int(approach)

    ranked = sorted(totals, key=costliest_first)
    return [{"id": approach, **spend(totals[approach])} for approach in ranked[:MAX_APPROACHES]]
