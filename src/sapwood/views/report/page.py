"""The front end as one file. A report carries its data inside; the dashboard asks its server."""

import base64
import hashlib
import json
from importlib.resources import files

from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.views.report.panel import Differ, highlighted, panel
from sapwood.views.report.story import story

SCRIPTS = ("dom", "charts", "tree", "panel", "sections", "steering", "app")
D3_CREDIT = "/*! D3, https://d3js.org. Copyright 2010-2016 Mike Bostock. BSD 3-Clause licence. */\n"
# A report holds the plans, diffs and transcripts of at most this many nodes, in this many bytes.
MAX_PANELS, MAX_PANEL_BYTES = 150, 4_000_000


def page(data: Json | None = None) -> str:
    web = files("sapwood.views.report") / "static"
    script = D3_CREDIT + (files("xstatic.pkg.d3") / "data/d3.js").read_text("utf-8")
    script += "".join((web / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    return (
        (web / "index.html")
        .read_text("utf-8")
        .format(
            style=(web / "style.css").read_text("utf-8"),
            script=script,
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            connect="'none'" if data else "'self'",
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        )
    )


def html_report(run: StoredRun, differ: Differ) -> tuple[str, int]:
    """The page, and how many nodes it does not hold in full."""
    told, tree = story(run), run.state.tree
    scored = sorted((node for node in tree.finished if node.dev is not None), key=lambda n: -tree.sign * (n.dev or 0))
    favoured = [node.id for node in (*run.state.merged[::-1], *scored[:20])]
    favoured += [*told["lost"]["ids"], *told["untried"]["ids"], *(node.id for node in scored), *tree.nodes]
    panels, room = {}, MAX_PANEL_BYTES
    for node in list(dict.fromkeys(favoured))[:MAX_PANELS]:
        full = panel(run, node, differ)
        # A long conversation must not crowd out the node's diff and evidence.
        for each in (full, full | {"transcripts": None}):
            if (size := len(json.dumps(each))) <= room // 4:
                panels[node], room = each, room - size
                break
    left_out = len(tree.nodes) - sum(each["transcripts"] is not None for each in panels.values())
    change = highlighted(differ(run.state.baseline, run.state.trunk))
    return page({"story": told, "panels": panels, "change": change, "left_out": left_out}), left_out
