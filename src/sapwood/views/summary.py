"""A run as JSON: the documents that `--json` prints and the Python API returns."""

from dataclasses import asdict

from sapwood.errors import UnreadableRunError, UsageError
from sapwood.search.budget import Spend
from sapwood.search.tree import ROOT, Node
from sapwood.store import activity
from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.store.state import RunState
from sapwood.views.notes import held_out_trials, notes_on, objection, reported_split

DECIMALS = 3
# The gain of a result that failed when measured afresh.
FAILED_GAIN = {"value": None, "low": None, "high": None, "repeats": 0, "verdict": "worse"}


def summary(run: StoredRun) -> Json:
    state = run.state
    is_running = state.state == "running"
    notes = notes_on(run)
    return {
        "objection": objection(state),
        "run": state.id,
        "state": state.state,
        "stop_reason": state.stop_reason,
        "error": state.error,
        "branch": state.branch,
        "goal": state.task["goal"],
        "metric": state.task["metric"],
        "direction": state.task["direction"],
        "baseline": _baseline(run),
        "best": _best(run),
        "gain": _gain(state),
        "held_out": reported_split(state) != "dev",
        "consulted": _consulted(run),
        "sandbox": state.sandbox,
        "sealed": state.sealed,
        "notes": [note.in_full for note in notes],
        "warnings": [note.in_full for note in notes if note.is_warning],
        "paused": is_running and state.steering.paused,
        "awaiting": _awaited_approvals(state),
        "activity": activity.read(run.folder) if is_running else [],
        "steering": _steering_acts(state),
        "research": state.research,
        "budget": asdict(state.ledger.limits),
        "spent": _total_spend(run),
        "nodes": [node.public() | {"left_out": node.left_out} for node in state.tree.nodes.values()],
    }


def unreadable(run: str, error: UnreadableRunError) -> Json:
    """What stands in a list for a run whose record can't be read. It has the fields that scripts look into."""
    return {
        "stop_reason": None,
        "branch": None,
        "goal": None,
        "metric": None,
        "direction": None,
        "gain": None,
        "objection": None,
        "run": run,
        "state": "unreadable",
        "error": str(error),
        "baseline": {"dev": None, "test": None, "commit": None},
        "best": {"dev": None, "test": None, "commit": None, "node": None},
        "notes": [],
        "warnings": [],
        "spent": spend(Spend()) | {"seconds": 0.0, "by_role": {}},
        "nodes": [],
    }


def spend(amounts: Spend) -> Json:
    document = {name: round(value, DECIMALS) for name, value in asdict(amounts).items()}
    del document["unpriced_tokens"]
    document["tokens"] = amounts.tokens
    document["usd"] = amounts.dollars
    return document


def node_detail(run: StoredRun, node_id: str) -> Json:
    state = run.state
    node = find_node(run, node_id)
    attempt = state.attempts.get(node.id)
    return {
        "objection": objection(state) if node.status == "merged" else None,
        **node.public(),
        "plan": node.plan,
        "prior": node.prior,
        "rationale": node.rationale,
        "children": node.children,
        "start": node.start,
        "start_dev": node.start_dev,
        "gain": state.tree.gain(node),
        "rounds": [asdict(each) for each in node.rounds],
        "summary": node.summary,
        "lesson": node.lesson,
        "left_out": node.left_out,
        "gate": attempt.evidence if attempt else None,
        "review": attempt.review if attempt else None,
        "novelty": _latest_novelty(state, node),
        "prior_work": _prior_work(state, node),
        "spent": spend(state.ledger.by_node.get(node.id, Spend())),
    }


def transcripts(run: StoredRun, node_id: str) -> list[Json]:
    node = find_node(run, node_id)
    conversations = []
    for name in run.record.conversations(node.id):
        # As in "executor/1.2/0".
        role = name.partition("/")[0]
        conversations.append({"role": role, "messages": run.record.messages(name)})
    return conversations


def find_node(run: StoredRun, node_id: str) -> Node:
    """By its id, or as "root" or "best"."""
    tree = run.state.tree
    if node_id == "root":
        return tree.root
    if node_id == "best":
        return tree.trunk
    if node_id not in tree.nodes:
        raise UsageError(f"Run {run.state.id} has no node {node_id!r}. `sapwood tree` lists them; {ROOT} is the root.")
    return tree.nodes[node_id]


def _baseline(run: StoredRun) -> Json:
    state = run.state
    scores = _median_scores(run, state.baseline_git_tree)
    if state.result and state.result.baseline is not None:
        scores[state.result.split] = state.result.baseline
    return scores | {"commit": state.baseline}


def _best(run: StoredRun) -> Json:
    state = run.state
    scores = _median_scores(run, state.trunk_git_tree)
    if state.result and state.result.best is not None:
        scores[state.result.split] = state.result.best
    return scores | {"commit": state.trunk, "node": state.tree.trunk.id}


def _median_scores(run: StoredRun, git_tree: str) -> Json:
    return {split: run.record.median_score(git_tree, split) for split in ("dev", "test")}


def _gain(state: RunState) -> Json | None:
    result = state.result
    if state.state != "finished" or not result:
        return None
    return {**(result.gain or FAILED_GAIN), "split": result.split}


def _consulted(run: StoredRun) -> Json:
    return {
        "trials": held_out_trials(run.state),
        "test": run.record.evaluations("test"),
        "final": run.record.evaluations("final"),
    }


def _awaited_approvals(state: RunState) -> list[Json]:
    approvals = []
    for node, kind in state.steering.awaiting.items():
        candidate = state.attempts[node].candidate_tree if kind == "merge" else None
        approvals.append({"node": node, "kind": kind, "candidate": candidate})
    return approvals


def _steering_acts(state: RunState) -> list[Json]:
    acts = []
    for seconds, act in state.steering.acts:
        acts.append({"seconds": seconds, "action": act.action, "node": act.node, "text": act.text})
    return acts


def _total_spend(run: StoredRun) -> Json:
    ledger = run.state.ledger
    document = spend(ledger.total)
    document["seconds"] = round(run.record.seconds, DECIMALS)
    document["by_role"] = {role: spend(amounts) for role, amounts in ledger.by_role.items()}
    return document


def _latest_novelty(state: RunState, node: Node) -> Json | None:
    for finding in reversed(state.research):
        if finding["kind"] == "novelty" and finding["node"] == node.id:
            return finding
    return None


def _prior_work(state: RunState, node: Node) -> list[Json]:
    """It is about the whole goal, so it is shown with the root."""
    if node.id != ROOT:
        return []
    return [finding for finding in state.research if finding["kind"] != "novelty"]
