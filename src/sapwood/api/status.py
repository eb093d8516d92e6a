"""Read a run, live or ended."""

from sapwood.api.common import Place, opened
from sapwood.store.documents import Json
from sapwood.views import summary as views


def status(run: str | None = None, *, repo: Place = ".") -> Json:
    """A run with all its nodes, live or ended. The latest, unless one is named."""
    with opened(repo, run) as stored:
        return views.summary(stored)
