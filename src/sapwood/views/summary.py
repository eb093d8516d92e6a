"""A run as JSON: the documents that `--json` prints and the Python API returns."""

from dataclasses import asdict

from sapwood.errors import UnreadableRunError, UsageError
from sapwood.search.budget import Spend
from sapwood.search.tree import ROOT, Node
from sapwood.store import activity
from sapwood.store.record import Json
from sapwood.store.runs import StoredRun
from sapwood.store.state import RunState
from sapwood.text import count, list_some

MAX_DOUBTS = 3


def summary(run: StoredRun) -> Json:
    state, total = run.state, run.state.ledger.total
    result = state.result or {}
    gain = result.get("gain") if state.state == "finished" else None
    evaluate, consulted = state.task["evaluate"], _consulted(run)
    split = result.get("split") or next(name for name in ("final", "test", "dev") if evaluate[name])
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
        "baseline": _scores(run, state.baseline, state.baseline_tree, result.get("baseline")),
        "best": _scores(run, state.trunk, state.trunk_git_tree, result.get("best")) | {"node": state.tree.trunk.id},
        "gain": gain and {**gain, "split": split},
        "held_out": split != "dev",
        "consulted": consulted,
        "sandbox": state.sandbox,
        "sealed": state.sealed,
        "notes": _notes(state, split, consulted),
        "paused": state.steering.paused and state.state == "running",
        "awaiting": [_awaited(state, node, kind) for node, kind in state.steering.awaiting.items()],
        "activity": activity.read(run.folder) if state.state == "running" else [],
        "steering": [{key: act[key] for key in ("seconds", "action", "node", "text")} for act in state.steering.acts],
        "research": state.research,
        "budget": asdict(state.ledger.limits),
        "spent": spend(total)
        | {
            "seconds": round(run.record.seconds, 3),
            "by_role": {role: spend(each) for role, each in state.ledger.by_role.items()},
        },
        "nodes": [node.public() | {"left_out": node.left_out} for node in state.tree.nodes.values()],
    }


def objection(state: RunState) -> str | None:
    """Why the run's result should not be applied. It quotes no score, since steering agents read it too."""
    if not (state.result and state.merged):
        return None
    split, gain = state.result["split"], state.result["gain"]
    if gain is None:
        return f"DO NOT APPLY: the result failed on the {split} split when measured afresh, and the baseline did not."
    if gain["value"] < 0:
        return f"DO NOT APPLY: the result was worse than the baseline on the {split} split when measured afresh."
    return None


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
        scores[run.state.result["split"]] = afresh
    return scores | {"commit": commit}


def _consulted(run: StoredRun) -> Json:
    trials = sum(bool(each.evidence and each.evidence["split"] == "test") for each in run.state.attempts.values())
    return {"trials": trials, **{split: run.record.evaluations(split) for split in ("test", "final")}}


def _notes(state: RunState, split: str, consulted: Json) -> list[str]:
    """What a reader must know to weigh the result."""
    evaluate, notes = state.task["evaluate"], []
    if against := objection(state):
        notes.append(against)
    if not state.sealed:
        notes.append("NOT SEALED: this run had no sandbox, so agents could read hidden files and secrets.")
    if state.result and state.result["warning"]:
        notes.append(state.result["warning"])
    notes += _doubts(state)
    if changed := (state.result or {}).get("changed_since"):
        notes.append(
            f"Ignored files changed in your checkout meanwhile ({list_some(changed, 4)}). The run "
            "held them as they were "
            "at its start. `sapwood resume` measures the result on the new ones."
        )
    if state.changed_data and not state.scores_outdated:
        notes.append(
            f"Ignored files changed during the run ({list_some(state.changed_data, 4)}), so the baseline and the trunk "
            "were measured afresh. Attempts that had ended keep their earlier scores."
        )
    if split == "dev":
        notes.append("The result is not held out: with no evaluate.test, the gate repeated dev on fresh seeds.")
    elif not evaluate["test"]:
        notes.append("With no evaluate.test, merges were decided on dev, which is not held out. The final split is.")
    if evaluate["test"]:
        notes.append(
            f"The held-out test split was consulted for {count(consulted['trials'], 'candidate')}, "
            f"in {count(consulted['test'], 'evaluation')}."
        )
    if state.merged and split == "test":
        notes.append(
            "That split also chose the winner, so the gain may be somewhat high. "
            "Set evaluate.final for a figure from untouched data."
        )
    if state.merged and split == "final":
        notes.append("The final split had no part in choosing the winner.")
    if state.merged and not any(state.attempts[node.id].review for node in state.merged):
        notes.append("No model reviewed the merged changes. Read the diff before you use it.")
    return notes


def _doubts(state: RunState) -> list[str]:
    doubted = [node for node in state.merged if state.attempts[node.id].doubt]
    notes = [
        f"Read the diff of {node.id}, since code could NOT confirm its gain. {state.attempts[node.id].doubt}"
        for node in doubted[-MAX_DOUBTS:]
    ]
    if refused := [node for node, attempt in state.attempts.items() if attempt.saving_refused]:
        notes.append(
            f"Refused as suspicious, since the time saved did not show in "
            f"the process's own time: {list_some(refused)}. If "
            "your evaluator repeats for a fixed time, or leaves compiling off its clock, set gate.process_time = false."
        )
    return notes
