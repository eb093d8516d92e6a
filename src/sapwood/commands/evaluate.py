"""Score a commit outside any run."""

import logging
import random
from functools import partial
from statistics import mean

from sapwood.commands.scratch import baseline_reading, measure_with_retries, scratch_pool
from sapwood.engine.item_check import ItemCheck
from sapwood.errors import SapwoodError, UsageError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.project import Project
from sapwood.execution.workspace.pool import Pool
from sapwood.store.documents import Json
from sapwood.text import clip

logger = logging.getLogger(__name__)

SPLITS = ("dev", "test", "final")
SEED_BITS = 31
LOG_CHARACTERS = 2_000


async def score_ref(project: Project, commit: str | None, split: str | None, repeats: int) -> Json:
    """Score a commit, or the checkout, with the checkout's evaluator and data."""
    evaluate = project.task.evaluate
    if split and not (split in SPLITS and getattr(evaluate, split)):
        raise UsageError(f"The task has no evaluate.{split} command.")
    splits = [split] if split else evaluate.search_splits
    scores = {}
    async with scratch_pool(project) as pool:
        target = _with_task_files(pool, commit) if commit else pool.settings.baseline
        logger.debug("Scoring commit %s", target)
        if evaluate.check:
            await _scores(pool, target, "check", 1)
        for name in splits:
            scores[name] = await _scores(pool, target, name, repeats)

    result: Json = {"commit": commit, "metric": project.task.metric}
    for name in SPLITS:
        result[name] = mean(scores[name]) if name in scores else None
    return result | {"scores": scores, "sealed": project.task.sandbox.backend != "none"}


async def _scores(pool: Pool, commit: str, split: str, repeats: int) -> list[float]:
    task = pool.settings.rules.task
    rng = random.Random(f"{task.search.seed}/eval/{split}")
    seeds = [rng.getrandbits(SEED_BITS) for _ in range(repeats)]
    if commit == pool.settings.baseline:
        readings = [await baseline_reading(pool, split, seed) for seed in seeds]
    else:
        readings = await _candidate_readings(pool, commit, split, seeds)
    return [reading.score for reading in readings if reading.score is not None]


async def _candidate_readings(pool: Pool, commit: str, split: str, seeds: list[int]) -> list[Reading]:
    """The checkout is measured first. It shows how a true score looks, and which outputs `produce` may hand over."""
    checkout = pool.settings.baseline
    evaluator = Evaluator(pool, checkout)
    checkout_reading = (await measure_with_retries(evaluator, checkout, split, seeds[0], None)).reading
    measure_checkout = partial(evaluator.measure, checkout, split, checkout_reading.seed, None)
    expected = None if checkout_reading.failure else checkout_reading.behaviour
    readings = []
    for seed in (checkout_reading.seed, *seeds[1:]):
        reading = (await measure_with_retries(evaluator, commit, split, seed, expected)).reading
        failure = reading.failure
        if not failure and reading.seed == checkout_reading.seed:
            failure = await ItemCheck().failure_of(reading, checkout_reading, split, measure_checkout)
        if failure:
            raise SapwoodError(f"That commit can't be scored. {failure}\n{clip(reading.log, LOG_CHARACTERS)}")
        readings.append(reading)
    return readings


def _with_task_files(pool: Pool, commit: str) -> str:
    """The commit's files, with the checkout's protected and hidden ones, and any uneditable ones that it lacks."""
    repository = pool.settings.repository
    rules = pool.settings.rules
    checkout = pool.settings.baseline
    commit_files = repository.files(commit)

    def belongs_to_task(path: str) -> bool:
        return rules.protected(path) or rules.hidden(path)

    def is_lacking(path: str) -> bool:
        return path not in commit_files and not rules.editable(path)

    entries = []
    for path, entry in repository.entries(checkout).items():
        if belongs_to_task(path) or is_lacking(path):
            entries.append(entry)
    git_tree = repository.git_tree_with_entries(commit, entries, gone=filter(belongs_to_task, commit_files))
    if git_tree == repository.git_tree_of(checkout):
        return checkout
    return repository.commit(git_tree, commit, "Scored by Sapwood", keep_under=pool.folder.parent.name)
