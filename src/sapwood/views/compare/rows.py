"""One run of a comparison as a row."""

from dataclasses import asdict

from sapwood.search.budget import Spend
from sapwood.store.record import Json
from sapwood.store.runs import StoredRun
from sapwood.task.schema import Task
from sapwood.views.curves import curve, rates
from sapwood.views.summary import summary

COSTS = ("attempts", "tokens", "usd", "evaluations", "seconds")
PAIRED = ("gain", *COSTS)
TRAITS = {"planning_share": "planning", "gaining": "T*", "mean_gain": "r̄"}
MEASURES = (*PAIRED, "score", *TRAITS)


def unstarted(task: str, arm: str, settings: Task) -> Json:
    known = {"task": task, "arm": arm, "seed": settings.search.seed, "state": "pending", "curve": []}
    return dict.fromkeys(("run", "error", *MEASURES)) | known


def outcome(run: StoredRun) -> Json:
    found, result = summary(run), run.state.result or {}
    spent, planning = found["spent"], run.state.ledger.by_role.get("coordinator", Spend()).tokens
    return {
        **{key: found[key] for key in ("run", "stop_reason", "error", "metric", "direction", "budget")},
        # A run that the user stopped has not had its budget.
        "state": "interrupted" if found["stop_reason"] == "stopped" else found["state"],
        **{key: spent[key] for key in COSTS},
        "repository": str(run.root),
        "sealed": found["sealed"],
        "split": result.get("split"),
        "warning": result.get("warning"),
        # A winner that fails when measured afresh has gained nothing. Leaving it out would flatter its arm.
        "gain": found["gain"]["value"] if found["gain"] else 0.0 if result else None,
        "score": result.get("best"),
        "planning_share": planning / spent["tokens"] if spent["tokens"] else None,
        **asdict(rates(run)),
        "curve": [asdict(point) for point in curve(run)],
    }


def title(row: Json) -> str:
    return f"{row['task']}, {row['arm']}, seed {row['seed']}"
