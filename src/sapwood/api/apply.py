"""Put a run's result into the working tree."""

from sapwood.api.common import Place, opened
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
