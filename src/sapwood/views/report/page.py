"""The front end as one file. A report carries its data inside; the dashboard asks its server."""

import base64
import hashlib
import json
from importlib.resources import files

from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.store.state import RunState
from sapwood.views.report.diff import Differ
from sapwood.views.report.panel import panel, whole_change
from sapwood.views.report.story import story

SCRIPTS = ("dom", "charts", "tree", "panel", "sections", "steering", "app")
D3_CREDIT = "/*! D3, https://d3js.org. Copyright 2010-2016 Mike Bostock. BSD 3-Clause licence. */\n"
# A report holds the plans, diffs and transcripts of at most this many nodes, in this many bytes.
MAX_PANELS = 150
MAX_PANEL_BYTES = 4_000_000
# No node may take more than this share of the bytes that are left.
MAX_SHARE_OF_ROOM = 0.25
# This many of the best scorers come right after the merged nodes.
TOP_SCORERS = 20


def page(data: Json | None = None) -> str:
    script = _script()
    digest = hashlib.sha256(script.encode()).digest()
    # With "<" escaped, no text in the data can close the element that holds it.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return _static("index.html").format(
        style=_static("style.css"),
        script=script,
        digest=base64.b64encode(digest).decode(),
        connect="'none'" if data else "'self'",
        data=embedded,
    )


def html_report(run: StoredRun, differ: Differ) -> tuple[str, int]:
    """The page, and how many nodes it does not hold in full."""
    run_story = story(run)
    node_ids = _by_interest(run.state, run_story)[:MAX_PANELS]
    panels = _panels_that_fit(run, node_ids, differ)
    in_full = [each for each in panels.values() if each["transcripts"] is not None]
    left_out = len(run.state.tree.nodes) - len(in_full)
    data = {"story": run_story, "panels": panels, "change": whole_change(run, differ), "left_out": left_out}
    return page(data), left_out


def _static(name: str) -> str:
    return (files("sapwood.views.report") / "static" / name).read_text("utf-8")


def _script() -> str:
    d3 = (files("xstatic.pkg.d3") / "data/d3.js").read_text("utf-8")
    ours = "".join(_static(f"{name}.js") for name in SCRIPTS)
    return D3_CREDIT + d3 + ours


def _by_interest(state: RunState, run_story: Json) -> list[str]:
    """Every node's id, with those first that a reader is likeliest to open."""
    tree = state.tree
    scores = {node.id: tree.sign * node.dev for node in tree.finished if node.dev is not None}
    best_first = sorted(scores, key=lambda node_id: -scores[node_id])
    newest_merges = [node.id for node in reversed(state.merged)]
    ranked = [
        *newest_merges,
        *best_first[:TOP_SCORERS],
        *run_story["lost"]["ids"],
        *run_story["untried"]["ids"],
        *best_first,
        *tree.nodes,
    ]
    return list(dict.fromkeys(ranked))


def _panels_that_fit(run: StoredRun, node_ids: list[str], differ: Differ) -> dict[str, Json]:
    panels = {}
    room = MAX_PANEL_BYTES
    for node_id in node_ids:
        full = panel(run, node_id, differ)
        # A long conversation must not crowd out the node's diff and evidence.
        brief = full | {"transcripts": None}
        for version in (full, brief):
            size = len(json.dumps(version))
            if size <= room * MAX_SHARE_OF_ROOM:
                panels[node_id] = version
                room -= size
                break
    return panels
