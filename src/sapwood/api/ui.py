"""Serve a run's dashboard."""

from collections.abc import Callable
from functools import partial

from sapwood.api.common import Place, folder_of
from sapwood.api.steer import steer
from sapwood.execution.git import Repository
from sapwood.store.runs import Runs


def ui(
    run: str | None = None,
    *,
    repo: Place = ".",
    port: int = 0,
    browse: bool = False,
    ready: Callable[[str], object] = print,
) -> None:
    """Serve the dashboard until interrupted. `ready` gets the link, which holds the token."""
    from sapwood.views.web.server import Dashboard

    runs = Runs.around(folder_of(repo))
    folder = runs.find(run)
    repository = Repository(runs.root)
    dashboard = Dashboard(folder, repository.diff, partial(steer, repo=runs.root), port)
    ready(dashboard.link)
    dashboard.serve(browse=browse)
