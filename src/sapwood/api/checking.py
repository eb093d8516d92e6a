"""Work outside any run: apply a result, score a commit, check a task."""

import asyncio
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, opened, outside_any_loop, path_of
from sapwood.errors import UsageError
from sapwood.store.record import Json
from sapwood.views import summary as views

FORCE = "`sapwood apply --force` applies it all the same."
NOT_YET_MEASURED = "The run has not finished, so its gain has not been measured afresh."


def apply(run: str | None = None, *, repo: Place = ".", force: bool = False) -> Json:
    """Put the winning change into the working tree, uncommitted.

    It takes `force` to apply one that did worse in the final measurement, or that fails `check` beside newer edits.
    """
    from sapwood.commands.apply.combination import Combination, examine_combination
    from sapwood.commands.apply.patch import plan_change, write_change
    from sapwood.engine.project import stored_project

    with opened(repo, run) as stored:
        state, found = stored.state, views.summary(stored)
        project = stored_project(stored.root, stored.record, {})
    if found["objection"] and not force:
        raise UsageError(f"{found['objection']} Nothing was touched. `sapwood status` has more; {FORCE}")
    plan = plan_change(project.repository, [state.baseline, *(node.commit for node in state.merged if node.commit)])
    combination = examine_combination(project, state, plan) if plan.files else Combination([])
    if combination.failure and not force:
        raise UsageError(
            f"Your files have changed since the run began, so the combination was never measured, and it does not "
            f"pass evaluate.check. Nothing was touched; {FORCE}\n{combination.failure}"
        )
    write_change(project.repository, plan)
    unmeasured = NOT_YET_MEASURED if state.merged and not state.result else None
    notes = dict.fromkeys(filter(None, (found["objection"], combination.note, unmeasured, *found["notes"])))
    return {
        "objection": found["objection"],
        "run": state.id,
        "merged": len(state.merged),
        "files": plan.files,
        "moved": combination.moved,
        "check": combination.check,
        "notes": list(notes),
    }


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


def doctor(task: Place | None = None, *, repo: Place = ".", progress: Progress | None = None, **settings: Any) -> Json:
    """Check the task, the sandbox, the baseline and the agents."""
    from sapwood.commands.doctor import examine
    from sapwood.engine.project import find_project

    outside_any_loop()
    checks = asyncio.run(examine(find_project(folder_of(repo), path_of(task), settings), progress or (lambda _: None)))
    return {"ok": all(check["ok"] for check in checks), "checks": checks}
