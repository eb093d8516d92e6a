"""Put a run's result into the working tree."""

from sapwood.api.common import Place, opened
from sapwood.errors import UsageError
from sapwood.store.documents import Json
from sapwood.views import summary as views

FORCE = "`sapwood apply --force` applies it all the same."
FAILS_CHECK = (
    "Your files have changed since the run began, so the combination was never measured, and it does not "
    f"pass evaluate.check. Nothing was touched; {FORCE}"
)
NOT_YET_MEASURED = "The run has not finished, so its gain has not been measured afresh."


def apply(run: str | None = None, *, repo: Place = ".", force: bool = False) -> Json:
    """Put the winning change into the working tree, uncommitted.

    It takes `force` to apply one that did worse in the final measurement, or that fails `check` beside newer edits.
    """
    from sapwood.commands.apply.combination import Combination, examine_combination
    from sapwood.commands.apply.patch import plan_change, write_change
    from sapwood.engine.project import stored_project

    with opened(repo, run) as stored:
        state = stored.state
        summary = views.summary(stored)
        project = stored_project(stored.root, stored.record, {})
    objection = summary["objection"]
    if objection and not force:
        raise UsageError(f"{objection} Nothing was touched. `sapwood status` has more; {FORCE}")

    plan = plan_change(project.repository, state.trunks)
    combination = Combination([])
    if plan.files:
        combination = examine_combination(project, state, plan)
    if combination.failure and not force:
        raise UsageError(
            f"{FAILS_CHECK}\n{combination.failure}", screened=f"{FAILS_CHECK}\n{combination.screened_failure}"
        )
    write_change(project.repository, plan)

    notes = [objection, combination.note]
    if state.merged and not state.result:
        notes.append(NOT_YET_MEASURED)
    notes.extend(summary["notes"])
    return {
        "objection": objection,
        "run": state.id,
        "merged": len(state.merged),
        "gain": summary["gain"],
        "files": plan.files,
        "moved": combination.moved,
        "check": combination.check,
        "notes": [note for note in dict.fromkeys(notes) if note],
    }
