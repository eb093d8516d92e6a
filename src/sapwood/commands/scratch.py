"""Workspaces and scores for a command that belongs to no run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from sapwood.engine.diagnosis import BaselineFailedError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.folder import discard
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import commit_checkout
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.preparation import prepare_workspaces
from sapwood.store.runs import Runs


@asynccontextmanager
async def scratch_pool(project: Project, commit: str | None = None, *others: str) -> AsyncIterator[Pool]:
    """Workspaces whose baseline is this commit, or the checkout. It and the `others` outlast a `git gc`."""
    repository = project.repository
    commit = commit or commit_checkout(repository, project.rules())
    with Runs(repository.root).temporary() as scratch, repository.keeping(scratch.name, commit, *others):
        folder = scratch / "work"
        try:
            settings = await prepare_workspaces(project, commit, folder)
            with closing(settings.machines):
                async with settings.machines.slot():
                    yield Pool(settings, folder)
        finally:
            discard(folder)


async def baseline_reading(pool: Pool, split: str, seed: int) -> Reading:
    """Raises BaselineFailedError in place of returning a failure."""
    baseline = pool.settings.baseline
    reading = await Evaluator(pool, baseline).measure(baseline, split, seed, None)
    if reading.failure:
        raise BaselineFailedError(reading, pool.settings)
    return reading
