"""What an MCP client is told. Each reply is built from a list of fields that hold nothing held out."""

from collections.abc import Iterable

from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.text import clip
from sapwood.views.notes import notes_on
from sapwood.views.summary import summary

RUN_FIELDS = (
    *("objection", "run", "state", "stop_reason", "branch", "goal", "metric", "direction"),
    *("held_out", "sealed", "budget", "paused", "awaiting", "activity"),
)
NODE_FIELDS = ("id", "parent", "hypothesis", "status", "dev", "commit", "insight", "reason")
DETAIL_FIELDS = (
    *("objection", *NODE_FIELDS, "plan", "rationale", "children", "start_dev", "rounds", "summary"),
    *("review", "novelty", "prior_work"),
)
NODES_SHOWN = 60
DIFF_CHARACTERS = 20_000


def only(fields: Iterable[str], document: Json) -> Json:
    return {name: document[name] for name in fields if name in document}


def listed_run(run: Json) -> Json:
    return only(("run", "state"), run) | {
        "verdict": _verdict(run),
        "gain": _gain(run),
        "best": _best(run),
        "spent": _spent(run),
    }


def run_status(stored: StoredRun) -> Json:
    run = summary(stored)
    older = run["nodes"][:-NODES_SHOWN]
    shown = [node for node in older if node["status"] == "merged"] + run["nodes"][-NODES_SHOWN:]
    return only(RUN_FIELDS, run) | {
        "error": stored.state.screened_error,
        "baseline": only(("dev",), run["baseline"]),
        "best": _best(run),
        "verdict": _verdict(run),
        "gain": _gain(run),
        "notes": [note.screened for note in notes_on(stored)],
        "spent": _spent(run),
        "nodes": [only(NODE_FIELDS, node) for node in shown],
        "nodes_in_all": len(run["nodes"]),
    }


def node_detail(detail: Json) -> Json:
    return only(DETAIL_FIELDS, detail) | {"diff": clip(detail["diff"], DIFF_CHARACTERS)}


def applied(receipt: Json, stored: StoredRun) -> Json:
    """The receipt has the run's notes, and some of its own, which quote no command."""
    screened = {note.in_full: note.screened for note in notes_on(stored)}
    notes = [screened.get(note, note) for note in receipt["notes"]]
    return only(("run", "merged", "files", "moved", "check"), receipt) | {"gain": _gain(receipt), "notes": notes}


def _verdict(run: Json) -> str | None:
    if run["objection"]:
        return "worse"
    if run["state"] != "finished":
        return None
    is_confirmed = run["gain"] and run["gain"]["verdict"] == "proved"
    return "gain confirmed" if is_confirmed else "no gain confirmed"


def _gain(document: Json) -> Json | None:
    """Its figures are held out."""
    if not document["gain"]:
        return None
    return only(("verdict",), document["gain"])


def _best(run: Json) -> Json:
    return only(("dev", "node", "commit"), run["best"])


def _spent(run: Json) -> Json:
    return only(("attempts", "tokens", "usd", "evaluations", "seconds"), run["spent"])
