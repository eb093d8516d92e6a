"""Workspaces and scores for a command that belongs to no run."""

import logging
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace

from sapwood.engine.diagnosis import BaselineFailedError
from sapwood.engine.scorer import MAY_BE_CHANCE
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import BaselineBehaviour, Reading
from sapwood.execution.folder import discard
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import commit_checkout
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.preparation import prepare_workspaces
from sapwood.search.gate.schedule import TRIES
from sapwood.store.runs import Runs

logger = logging.getLogger(__name__)

# An evaluation that takes longer is repeated only where that is needed.
SLOW_SECONDS = 60
SEED_BITS = 31


@dataclass(frozen=True)
class Tries:
    """The last reading, which has the seed that it was taken on, and how many crashed before it."""

    reading: Reading
    crashes: int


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


async def measure_with_retries(
    evaluator: Evaluator, commit: str, split: str, seed: int, expected: BaselineBehaviour | None
) -> Tries:
    """A crash may be chance, and may follow from the seed, so it is tried again on others."""
    other_seeds = random.Random(f"retry/{seed}")
    crashes = 0
    while True:
        reading = await evaluator.measure(commit, split, seed, expected)
        if crashes + 1 == TRIES or not _may_be_chance(reading):
            return Tries(replace(reading, seed=seed), crashes)
        logger.debug("The %s command crashed, and is tried on another seed", split)
        crashes += 1
        seed = other_seeds.getrandbits(SEED_BITS)


def _may_be_chance(reading: Reading) -> bool:
    if not reading.failure or reading.failure.cause not in MAY_BE_CHANCE:
        return False
    # It ran to its end and reported other names, so the metric's is likely wrong, and each try is a long wait.
    return not (reading.failure.names_reported and reading.seconds > SLOW_SECONDS)


async def baseline_tries(pool: Pool, split: str, seed: int) -> Tries:
    """Raises BaselineFailedError in place of returning a failure."""
    baseline = pool.settings.baseline
    tries = await measure_with_retries(Evaluator(pool, baseline), baseline, split, seed, None)
    if tries.reading.failure:
        raise BaselineFailedError(tries.reading, pool.settings)
    return tries


async def baseline_reading(pool: Pool, split: str, seed: int) -> Reading:
    """As `baseline_tries`, for a command that has nothing to say of crashes."""
    tries = await baseline_tries(pool, split, seed)
    return tries.reading
