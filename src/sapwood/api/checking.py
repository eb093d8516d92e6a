"""Work outside any run: apply a result, score a commit, check a task."""

import asyncio
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, opened, outside_any_loop, path_of
from sapwood.errors import UsageError
from sapwood.store.record import Json
from sapwood.views import summary as views


def apply(run: str | None = None, *, repo: Place = ".") -> Json:
    """Put the winning change into the working tree, uncommitted."""
    from sapwood.engine.applying import apply_change
    from sapwood.lab.git import Repository

    with opened(repo, run) as stored:
        state, found = stored.state, views.summary(stored)
        files = apply_change(Repository(stored.root), [state.baseline, *(n.commit for n in state.merged if n.commit)])
        return {"run": state.id, "merged": len(state.merged), "files": files, "notes": found["notes"]}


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
    from sapwood.engine.project import find_project
    from sapwood.engine.standalone import score_ref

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


def doctor(task: Place | None = None, *, repo: Place = ".", progress: Progress | None = None, **settings: Any) -> Json:
    """Check the task, the sandbox, the baseline and the agents."""
    from sapwood.engine.doctor import examine
    from sapwood.engine.project import find_project

    outside_any_loop()
    checks = asyncio.run(examine(find_project(folder_of(repo), path_of(task), settings), progress or (lambda _: None)))
    return {"ok": all(check["ok"] for check in checks), "checks": checks}
