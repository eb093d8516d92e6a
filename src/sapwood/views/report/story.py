"""What the dashboard and both reports say of a run. It may be sent on, so of held-out data it has scores alone."""

from collections import defaultdict
from itertools import pairwise

from sapwood.search.budget import Spend
from sapwood.search.tree import Node
from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.text import count, one_line
from sapwood.views import curves
from sapwood.views.notes import notes_on
from sapwood.views.research import cited
from sapwood.views.summary import spend, summary
from sapwood.views.terminal import text as terminal

MAX_LISTED = 30
# With fewer attempts than this since the last gain, a stall can't be told from bad luck.
SHORTEST_STALL = 5


def story(run: StoredRun) -> Json:
    state, found = run.state, summary(run)
    # Without what a failing command said, which may quote held-out data.
    found["notes"] = [note.text for note in notes_on(run)]
    del found["error"]
    nodes = [_row(run, node) for node in state.tree.nodes.values()]
    outcomes: defaultdict[str, list[Json]] = defaultdict(list)
    for node in nodes:
        outcomes[node["outcome"]].append(node)
    # The nearest misses come first, then the clearest refutations.
    missed, refuted = (sorted(outcomes[kind], key=lambda node: -abs(node["gain"])) for kind in ("better", "refuted"))
    lost = [*missed[:5], *refuted, *missed[5:], *outcomes["failed"]]
    untried = sorted(
        (node for node in outcomes["pending"] if node["dev"] is None), key=lambda node: -state.tree[node["id"]].prior
    )
    rates = curves.rates(run)
    return found | {
        "created": state.created,
        "why": terminal.STOPS.get(found["stop_reason"]),
        "answer": terminal.gain(found),
        "cost": terminal.spent(found["spent"]),
        "activity": [terminal.describe_activity(each) for each in found["activity"][: terminal.MAX_ACTIVITY]],
        "nodes": nodes,
        "research": [cited(each) for each in state.research],
        "curve": [[at.node, at.attempts, at.tokens, at.usd, at.seconds, at.best] for at in curves.curve(run)],
        "steps": _steps(run),
        "lost": {"count": len(lost), "ids": [node["id"] for node in lost[:MAX_LISTED]]},
        "untried": {"count": len(untried), "ids": [node["id"] for node in untried[:MAX_LISTED]]},
        "funnel": {
            "Ideas": len(nodes) - 1,
            "Tried": len(state.tree.finished),
            "Better on dev": len(outcomes["better"]) + len(state.merged),
            "Merged": len(state.merged),
        },
        "rates": {"gaining": rates.gaining, "mean_gain": rates.mean_gain, "outlook": _outlook(run, rates)},
        "directions": _approaches(run),
    }


def _row(run: StoredRun, node: Node) -> Json:
    gain, attempt = run.state.tree.gain(node), run.state.attempts.get(node.id)
    outcome: str = node.status
    if node.parent is None:
        outcome = "baseline"
    elif gain is not None and node.status in ("done", "pruned"):
        outcome = "better" if gain > 0 else "refuted"
    return {
        "id": node.id,
        "parent": node.parent,
        "outcome": outcome,
        "hypothesis": one_line(node.hypothesis, 500),
        "insight": one_line(node.lesson or node.insight, 300),
        "reason": one_line(node.reason, 300),
        "dev": node.dev,
        "gain": gain,
        "started": attempt and attempt.started_at,
        "judged": attempt and attempt.judged_at,
    }


def _steps(run: StoredRun) -> list[Json]:
    """Each merge, with the gate's estimate of its gain on the trunk before it, and its share of their sum."""
    trials = {node.id: trial for node in run.state.merged if (trial := run.state.attempts[node.id].evidence)}
    total = sum(trial["gain"]["value"] for trial in trials.values())
    return [
        {"id": node, **trial["gain"], "split": trial["split"], "share": trial["gain"]["value"] / total}
        for node, trial in trials.items()
    ]


def _outlook(run: StoredRun, rates: curves.Rates) -> str:
    """A rule of thumb: set the wait since the last gain against the longest wait that ended in one."""
    tried = run.state.tree.finished
    gains = [number for number, node in enumerate(tried, 1) if node.status == "merged"]
    longest = max((later - earlier for earlier, later in pairwise([0, *gains])), default=0)
    if not gains:
        if len(tried) < SHORTEST_STALL:
            return "It is too early to say whether more budget would pay."
        return f"None of {len(tried):,} attempts gained. Change the guidance or the model before you spend more."
    wait = f"{count(rates.stalled, 'attempt')} since the last gain, and no gain so far took more than {longest:,}."
    if rates.stalled < longest:
        return f"More budget may still pay: {wait}"
    if rates.stalled < SHORTEST_STALL:
        return f"It is too early to call a stall: {wait}"
    return f"The search has stalled: {wait} More of the same is unlikely to pay."


def _approaches(run: StoredRun) -> list[Json]:
    """The costliest of the root's children, each with all that was spent below it."""
    tree, by_node = run.state.tree, run.state.ledger.by_node
    totals: defaultdict[str, Spend] = defaultdict(Spend)
    for node in run.state.attempts.keys() & by_node.keys():
        totals[tree[node].approach].add(by_node[node])
    ranked = sorted(totals, key=lambda node: (-totals[node].tokens, -totals[node].attempts, int(node)))
    return [{"id": node, **spend(totals[node])} for node in ranked[:8]]
