"""Score a commit, a node or the working tree."""

import asyncio
from typing import Unpack

from sapwood.api.common import Place, folder_of, opened, outside_any_loop, path_of
from sapwood.errors import UsageError
from sapwood.execution.git import Repository
from sapwood.store.documents import Json
from sapwood.task.overrides import Overrides
from sapwood.views import summary as views


def evaluate(
    ref: str | None = None,
    task: Place | None = None,
    *,
    repo: Place = ".",
    run: str | None = None,
    split: str | None = None,
    repeats: int = 1,
    **settings: Unpack[Overrides],
) -> Json:
    """Score a git ref, a node of a run, or the working tree, under a task. `final` runs only if named."""
    from sapwood.commands.evaluate import score_ref
    from sapwood.engine.project import find_project

    outside_any_loop()
    if repeats < 1:
        raise UsageError(f"repeats must be 1 or more, not {repeats}.")
    project = find_project(folder_of(repo), path_of(task), settings)
    commit = _commit_to_score(project.repository, repo, run, ref)
    return asyncio.run(score_ref(project, commit, split, repeats))


def _commit_to_score(repository: Repository, repo: Place, run: str | None, ref: str | None) -> str | None:
    """None means the working tree. Unless a run is named, a git ref comes before a node of the same name."""
    if run:
        return _commit_of_node(repo, run, ref)
    if not ref:
        return None
    if commit := repository.resolve(ref):
        return commit
    may_be_node = ref[0].isdigit() or ref in ("best", "root")
    if not may_be_node:
        raise UsageError(f"{ref!r} is neither a commit of this repository nor a node of its latest run.")
    return _commit_of_node(repo, run, ref)


def _commit_of_node(repo: Place, run: str | None, node: str | None) -> str:
    with opened(repo, run) as stored:
        if not node or node == "best":
            return stored.state.trunk
        commit = views.find_node(stored, node).commit
    if not commit:
        raise UsageError(f"Node {node} has no commit to score.")
    return commit
