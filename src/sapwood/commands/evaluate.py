"""Score a commit outside any run."""

import random
from functools import partial
from statistics import mean

from sapwood.commands.scratch import baseline_reading, scratch_pool
from sapwood.engine.item_check import ItemCheck
from sapwood.errors import SapwoodError, UsageError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.project import Project
from sapwood.execution.workspace.pool import Pool
from sapwood.store.documents import Json
from sapwood.text import clip

SPLITS = ("dev", "test", "final")


async def score_ref(project: Project, commit: str | None, split: str | None, repeats: int) -> Json:
    """Score a commit, or the checkout, with the checkout's evaluator and data."""
    evaluate = project.task.evaluate
    if split and not (split in SPLITS and getattr(evaluate, split)):
        raise UsageError(f"The task has no evaluate.{split} command.")
    async with scratch_pool(project) as pool:
        target = _under_task(pool, commit) if commit else None
        if evaluate.check:
            await _scores(pool, target, "check", 1)
        splits = [split] if split else evaluate.search_splits
        scores = {each: await _scores(pool, target, each, repeats) for each in splits}
    return {
        "commit": commit,
        "metric": project.task.metric,
        **{name: mean(scores[name]) if name in scores else None for name in SPLITS},
        "scores": scores,
        "sealed": project.task.sandbox.backend != "none",
    }


async def _scores(pool: Pool, commit: str | None, split: str, repeats: int) -> list[float]:
    checkout, rng = pool.settings.baseline, random.Random(f"{pool.settings.rules.task.search.seed}/eval/{split}")
    seeds = [rng.getrandbits(31) for _ in range(repeats)]
    if commit is None or commit == checkout:
        readings = [await baseline_reading(pool, split, seed) for seed in seeds]
    else:
        # The checkout shows how a true score looks, and which outputs `produce` may hand over.
        evaluator, readings = Evaluator(pool, checkout), []
        measure_checkout = partial(evaluator.measure, checkout, split, seeds[0], None)
        usual = await measure_checkout()
        for seed in seeds:
            reading = await evaluator.measure(commit, split, seed, None if usual.failure else usual.behaviour)
            failure = reading.failure
            if not failure and seed == seeds[0]:
                failure = await ItemCheck().failure_of(reading, usual, split, measure_checkout)
            if failure:
                raise SapwoodError(f"That commit can't be scored. {failure}\n{clip(reading.log, 2000)}")
            readings.append(reading)
    return [each.score for each in readings if each.score is not None]


def _under_task(pool: Pool, commit: str) -> str:
    """The commit's files, with the checkout's protected and hidden ones, and any fixed ones that it lacks."""
    repository, rules, checkout = pool.settings.repository, pool.settings.rules, pool.settings.baseline
    theirs = repository.files(commit)

    def is_fixed(path: str) -> bool:
        return rules.protected(path) or rules.hidden(path)

    entries = [
        entry
        for path, entry in repository.entries(checkout).items()
        if is_fixed(path) or not (path in theirs or rules.editable(path))
    ]
    tree = repository.git_tree_with_entries(commit, entries, gone=filter(is_fixed, theirs))
    if tree == repository.git_tree_of(checkout):
        return checkout
    return repository.commit(tree, commit, "Scored by Sapwood", keep_under=pool.folder.parent.name)
