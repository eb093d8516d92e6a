"""A run's change together with what the user has done since. No evaluation has seen that, so it gets the check."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

from sapwood.commands.apply.patch import ApplyPlan
from sapwood.commands.scratch import scratch_pool
from sapwood.errors import SapwoodError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.git import Repository
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import commit_checkout
from sapwood.execution.workspace.held_files import paths_that_differ
from sapwood.execution.workspace.preparation import ignored_digests
from sapwood.store.state import RunState
from sapwood.task.schema import ResourcesSection
from sapwood.text import clip, list_some

logger = logging.getLogger(__name__)

LOG_CHARACTERS = 2_000
FILES_NAMED = 5
NOT_RUN = "The check could not be run."
CHECK_NOTES = {
    None: "The task has no evaluate.check to run on it.",
    "passed": "It passes evaluate.check.",
    "failed": "It does NOT pass evaluate.check.",
}


@dataclass(frozen=True)
class Combination:
    # The paths in which it differs from the run's best commit, and the ignored ones that have changed.
    moved: list[str]
    # None if nothing has moved, or the task has no check.
    check: Literal["passed", "failed"] | None = None
    failure: str = ""
    # The same, for an agent that steers runs.
    screened_failure: str = ""

    @property
    def note(self) -> str | None:
        if not self.moved:
            return None
        moved = list_some(self.moved, FILES_NAMED)
        return (
            f"Your files have changed since the run began ({moved}), so this combination was never "
            f"measured. {CHECK_NOTES[self.check]} `sapwood eval` scores it."
        )


def examine_combination(project: Project, state: RunState, plan: ApplyPlan) -> Combination:
    repository = project.repository
    checkout = commit_checkout(repository, project.rules())
    git_tree = _git_tree_with_change(repository, checkout, plan)
    moved = repository.changed(state.trunk, git_tree)
    if state.lent is not None:
        moved += paths_that_differ(state.lent, ignored_digests(project, checkout))
    if not moved or not project.task.evaluate.check:
        return Combination(moved)
    logger.debug("Running the check, since %d paths have changed since the run began", len(moved))
    commit = repository.commit(git_tree, checkout, "A run's change, on the working tree")
    # In a thread, since a notebook that calls `apply` already runs an event loop.
    with ThreadPoolExecutor(1) as thread:
        check = _run_check(_on_this_machine(project), commit, moved)
        return thread.submit(asyncio.run, check).result()


def _on_this_machine(project: Project) -> Project:
    """The working tree is here, whatever cluster the run had."""
    task = project.task.model_copy(update={"resources": ResourcesSection()})
    return replace(project, task=task)


def _git_tree_with_change(repository: Repository, checkout: str, plan: ApplyPlan) -> str:
    changed = set(plan.files)
    entries = [entry for path, entry in repository.entries(plan.after).items() if path in changed]
    return repository.git_tree_with_entries(checkout, entries, gone=changed)


async def _run_check(project: Project, commit: str, moved: list[str]) -> Combination:
    try:
        async with scratch_pool(project, commit) as pool:
            reading = await Evaluator(pool, commit).measure(commit, "check", 0, None)
    except SapwoodError as error:
        return Combination(moved, "failed", f"{NOT_RUN} {error}", f"{NOT_RUN} {error.screened}")
    if not reading.failure:
        return Combination(moved, "passed")
    failure = f"{reading.failure}\n{clip(reading.log, LOG_CHARACTERS)}".strip()
    return Combination(moved, "failed", failure, failure)
