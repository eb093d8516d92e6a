"""Read a run, live or ended."""

from sapwood.api.common import Place, folder_of, opened
from sapwood.errors import UnreadableRunError
from sapwood.store.record import Json
from sapwood.store.runs import Runs
from sapwood.views import summary as views


def status(run: str | None = None, *, repo: Place = ".") -> Json:
    """A run with all its nodes, live or ended. The latest, unless one is named."""
    with opened(repo, run) as stored:
        return views.summary(stored)


def runs(*, repo: Place = ".") -> list[Json]:
    """Every run, oldest first, without its nodes. One that can't be read has the state `unreadable`."""
    listed = []
    for run in Runs.around(folder_of(repo)).ids():
        try:
            found = status(run, repo=repo)
        except UnreadableRunError as error:
            found = views.unreadable(run, error)
        del found["nodes"]
        listed.append(found)
    return listed


def show(node: str, run: str | None = None, *, repo: Place = ".", transcripts: bool = False) -> Json:
    """All that is known of a node: its plan, rounds, diff, the gate's evidence and its cost."""
    from sapwood.execution.git import Repository

    with opened(repo, run) as stored:
        found = views.find_node(stored, node)
        change = stored.state.change_of(found)
        diff = Repository(stored.root).diff(*change) if change else ""
        more = {"transcripts": views.transcripts(stored, found.id)} if transcripts else {}
        return views.node_detail(stored, found.id) | {"diff": diff, **more}
