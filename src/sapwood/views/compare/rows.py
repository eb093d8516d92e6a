"""One run of a comparison as a row: its task, arm and seed, what it gained, and what that cost."""

from dataclasses import asdict

from sapwood.search.budget import Spend
from sapwood.store.documents import Json
from sapwood.store.events import Measured
from sapwood.store.runs import StoredRun
from sapwood.task.schema import Task
from sapwood.views.curves import curve, rates
from sapwood.views.notes import Note
from sapwood.views.summary import summary

COSTS = ("attempts", "tokens", "usd", "evaluations", "seconds")
# Measures whose difference between two arms is taken seed by seed.
PAIRED = ("gain", *COSTS)
# Measures that say how an arm searched, with their headings. The table gives only their means.
TRAITS = {"planning_share": "planning", "gaining": "T*", "mean_gain": "r̄"}
MEASURES = (*PAIRED, "score", *TRAITS)


def unstarted(task: str, arm: str, settings: Task) -> Json:
    unknown = dict.fromkeys(("run", "error", "verdict", *MEASURES))
    return unknown | {"task": task, "arm": arm, "seed": settings.search.seed, "state": "pending", "curve": []}


def outcome(run: StoredRun) -> Json:
    """The fields of a row that its run fills in."""
    facts = summary(run)
    result = run.state.result
    spent = facts["spent"]
    planning_tokens = run.state.ledger.by_role.get("coordinator", Spend()).tokens
    return {
        **{key: facts[key] for key in ("run", "stop_reason", "error", "metric", "direction", "budget")},
        # A run that the user stopped has not had its budget.
        "state": "interrupted" if facts["stop_reason"] == "stopped" else facts["state"],
        **{cost: spent[cost] for cost in COSTS},
        "repository": str(run.root),
        "sealed": facts["sealed"],
        "split": result.split if result else None,
        "warning": _warning(result),
        "gain": _gain(facts["gain"], result),
        "verdict": facts["gain"]["verdict"] if facts["gain"] else None,
        "score": result.best if result else None,
        "planning_share": planning_tokens / spent["tokens"] if spent["tokens"] else None,
        **asdict(rates(run)),
        "curve": [asdict(point) for point in curve(run)],
    }


def _warning(result: Measured | None) -> str | None:
    if not (result and result.warning):
        return None
    return Note(result.warning, failure=result.failure).in_full


def _gain(estimate: Json | None, result: Measured | None) -> float | None:
    if estimate and estimate["value"] is not None:
        value: float = estimate["value"]
        return value
    if result:
        # A winner that fails when measured afresh has gained nothing. Leaving it out would flatter its arm.
        return 0.0
    return None


def title(row: Json) -> str:
    return f"{row['task']}, {row['arm']}, seed {row['seed']}"
