"""Read one node of a run."""

from sapwood.api.common import Place, opened
from sapwood.store.documents import Json
from sapwood.views import summary as views


def show(node: str, run: str | None = None, *, repo: Place = ".", transcripts: bool = False) -> Json:
    """All that is known of a node: its plan, rounds, diff, the gate's evidence and its cost."""
    from sapwood.execution.git import Repository

    with opened(repo, run) as stored:
        chosen = views.find_node(stored, node)
        additions: Json = {"diff": ""}
        if change := stored.state.change_of(chosen):
            additions["diff"] = Repository(stored.root).diff(*change)
        if transcripts:
            additions["transcripts"] = views.transcripts(stored, chosen.id)
        return views.node_detail(stored, chosen.id) | additions
