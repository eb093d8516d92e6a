"""Score a commit, a node or the working tree."""

import asyncio
from typing import Any

from sapwood.api.common import Place, folder_of, opened, outside_any_loop, path_of
from sapwood.errors import UsageError
from sapwood.store.record import Json
from sapwood.views import summary as views


def evaluate(
    ref: str | None = None,
    task: Place | None = None,
    *,
    repo: Place = ".",
    run: str | None = None,
    split: str | None = None,
    repeats: int = 1,
    **settings: Any,
) -> Json:
    """Score a git ref, a node of a run, or the working tree, under a task. `final` runs only if named."""
    from sapwood.commands.evaluate import score_ref
    from sapwood.engine.project import find_project

    outside_any_loop()
    if repeats < 1:
        raise UsageError(f"repeats must be 1 or more, not {repeats}.")
    project = find_project(folder_of(repo), path_of(task), settings)
    commit = project.repository.resolve(ref) if ref and not run else None
    if run or (ref and not commit):
        if ref and not (run or ref[0].isdigit() or ref in ("best", "root")):
            raise UsageError(f"{ref!r} is neither a commit of this repository nor a node of its latest run.")
        with opened(repo, run) as stored:
            commit = views.find_node(stored, ref or "best").commit
        if not commit:
            raise UsageError(f"Node {ref} has no commit to score.")
    return asyncio.run(score_ref(project, commit, split, repeats))
