"""Read one node of a run."""

from sapwood.api.common import Place, opened
from sapwood.store.record import Json
from sapwood.views import summary as views


def show(node: str, run: str | None = None, *, repo: Place = ".", transcripts: bool = False) -> Json:
    """All that is known of a node: its plan, rounds, diff, the gate's evidence and its cost."""
    from sapwood.execution.git import Repository

    with opened(repo, run) as stored:
        found = views.find_node(stored, node)
        change = stored.state.change_of(found)
        diff = Repository(stored.root).diff(*change) if change else ""
        more = {"transcripts": views.transcripts(stored, found.id)} if transcripts else {}
        return views.node_detail(stored, found.id) | {"diff": diff, **more}
