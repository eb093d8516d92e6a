"""List a repository's runs."""

from sapwood.api.common import Place, folder_of
from sapwood.api.status import status
from sapwood.errors import UnreadableRunError
from sapwood.store.documents import Json
from sapwood.store.runs import Runs
from sapwood.views import summary as views


def runs(*, repo: Place = ".") -> list[Json]:
    """Every run, oldest first, without its nodes. One that can't be read has the state `unreadable`."""
    summaries = []
    for run in Runs.around(folder_of(repo)).ids():
        try:
            summary = status(run, repo=repo)
        except UnreadableRunError as error:
            summary = views.unreadable(run, error)
        del summary["nodes"]
        summaries.append(summary)
    return summaries
