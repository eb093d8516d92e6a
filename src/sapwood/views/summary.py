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


def summary(run: StoredRun) -> Json:
    state, total = run.state, run.state.ledger.total
    result = state.result
    gain = result.gain if result and state.state == "finished" else None
    split = reported_split(state)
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
        "baseline": _scores(run, state.baseline, state.baseline_git_tree, result.baseline if result else None),
        "best": _scores(run, state.trunk, state.trunk_git_tree, result.best if result else None)
        | {"node": state.tree.trunk.id},
        "gain": gain and {**gain, "split": split},
        "held_out": split != "dev",
        "consulted": _consulted(run),
        "sandbox": state.sandbox,
        "sealed": state.sealed,
        "notes": [note.in_full for note in notes],
        "warnings": [note.in_full for note in notes if note.is_warning],
        "paused": state.steering.paused and state.state == "running",
        "awaiting": [_awaited(state, node, kind) for node, kind in state.steering.awaiting.items()],
        "activity": activity.read(run.folder) if state.state == "running" else [],
        "steering": [
            {"seconds": seconds, "action": act.action, "node": act.node, "text": act.text}
            for seconds, act in state.steering.acts
        ],
        "research": state.research,
        "budget": asdict(state.ledger.limits),
        "spent": spend(total)
        | {
            "seconds": round(run.record.seconds, 3),
            "by_role": {role: spend(each) for role, each in state.ledger.by_role.items()},
        },
        "nodes": [node.public() | {"left_out": node.left_out} for node in state.tree.nodes.values()],
    }


def _awaited(state: RunState, node: str, kind: str) -> Json:
    candidate = state.attempts[node].candidate_tree if kind == "merge" else None
    return {"node": node, "kind": kind, "candidate": candidate}


def unreadable(run: str, error: UnreadableRunError) -> Json:
    """What stands in a list for a run whose record can't be read. It has the fields that scripts look into."""
    return {
        **dict.fromkeys(("stop_reason", "branch", "goal", "metric", "direction", "gain", "objection")),
        "run": run,
        "state": "unreadable",
        "error": str(error),
        "baseline": dict.fromkeys(("dev", "test", "commit")),
        "best": dict.fromkeys(("dev", "test", "commit", "node")),
        "notes": [],
        "warnings": [],
        "spent": spend(Spend()) | {"seconds": 0.0, "by_role": {}},
        "nodes": [],
    }


def spend(amounts: Spend) -> Json:
    counts = {name: round(value, 3) for name, value in asdict(amounts).items() if name != "unpriced_tokens"}
    return counts | {"tokens": amounts.tokens, "usd": amounts.dollars}


def node_detail(run: StoredRun, node_id: str) -> Json:
    node = find_node(run, node_id)
    attempt, research = run.state.attempts.get(node.id), run.state.research
    novelty = [each for each in research if each["kind"] == "novelty" and each["node"] == node.id]
    return {
        "objection": objection(run.state) if node.status == "merged" else None,
        **node.public(),
        "plan": node.plan,
        "prior": node.prior,
        "rationale": node.rationale,
        "children": node.children,
        "start": node.start,
        "start_dev": node.start_dev,
        "gain": run.state.tree.gain(node),
        "rounds": [asdict(each) for each in node.rounds],
        "summary": node.summary,
        "lesson": node.lesson,
        "left_out": node.left_out,
        "gate": attempt and attempt.evidence,
        "review": attempt and attempt.review,
        "novelty": novelty[-1] if novelty else None,
        "prior_work": [each for each in research if each["kind"] != "novelty" and node.id == ROOT],
        "spent": spend(run.state.ledger.by_node.get(node.id, Spend())),
    }


def transcripts(run: StoredRun, node_id: str) -> list[Json]:
    return [
        {"role": name.partition("/")[0], "messages": run.record.messages(name)}
        for name in run.record.conversations(find_node(run, node_id).id)
    ]


def find_node(run: StoredRun, node_id: str) -> Node:
    tree = run.state.tree
    node = {"root": tree.root, "best": tree.trunk}.get(node_id) or tree.nodes.get(node_id)
    if node is None:
        raise UsageError(f"Run {run.state.id} has no node {node_id!r}. `sapwood tree` lists them; {ROOT} is the root.")
    return node


def _scores(run: StoredRun, commit: str, tree: str, afresh: float | None) -> Json:
    scores: Json = {split: run.record.median_score(tree, split) for split in ("dev", "test")}
    if afresh is not None and run.state.result:
        scores[run.state.result.split] = afresh
    return scores | {"commit": commit}


def _consulted(run: StoredRun) -> Json:
    return {
        "trials": held_out_trials(run.state),
        **{split: run.record.evaluations(split) for split in ("test", "final")},
    }
