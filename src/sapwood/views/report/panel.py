"""One node in full, for the page: its diff is highlighted, and a failed trial's output is withheld."""

from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.views.report.diff import Differ, highlighted
from sapwood.views.summary import find_node, node_detail, transcripts

WITHHELD = "The candidate failed there. `sapwood show` has the output, which may quote held-out data."


def panel(run: StoredRun, node_id: str, differ: Differ) -> Json:
    node = find_node(run, node_id)
    detail = node_detail(run, node.id)
    evidence = detail["gate"]
    # Only a trial that ran to its end has a gain.
    if evidence and "gain" not in evidence:
        detail["gate"] = {"split": evidence["split"], "note": WITHHELD}
    commits = run.state.change_of(node)
    diff = differ(*commits) if commits else ""
    return detail | {
        "parent_plan": run.state.tree[node.parent].plan if node.parent else {},
        "diff": highlighted(diff),
        "transcripts": transcripts(run, node.id),
    }


def whole_change(run: StoredRun, differ: Differ) -> Json:
    """The highlighted diff from the baseline to the trunk."""
    return highlighted(differ(run.state.baseline, run.state.trunk))
