"""Work on a task outside any run: score a commit, check the set-up, or apply a result."""

import asyncio
import os
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from statistics import mean
from typing import Any

from sapwood.engine.diagnosis import explain_baseline
from sapwood.errors import SapwoodError, UsageError
from sapwood.lab.checkout import commit_checkout
from sapwood.lab.evaluator import Evaluator, Reading
from sapwood.lab.git import GitError, Repository, path_list, paths_in
from sapwood.lab.pool import Pool
from sapwood.lab.sandbox.warden.tidy import remove
from sapwood.lab.site import Project, open_site
from sapwood.store.runs import Runs
from sapwood.text import clip, some


@asynccontextmanager
async def scratch_pool(project: Project, commit: str) -> AsyncIterator[Pool]:
    with Runs(project.repository.root).temporary() as scratch:
        folder = scratch / "work"
        try:
            site = await open_site(project, commit, folder)
            with closing(site.machines):
                async with site.machines.slot():
                    yield Pool(site, folder)
        finally:
            remove(str(folder))


def score_ref(project: Project, commit: str | None, split: str | None, repeats: int) -> dict[str, Any]:
    evaluate = project.task.evaluate
    if split and not (split in ("dev", "test", "final") and getattr(evaluate, split)):
        raise UsageError(f"The task has no evaluate.{split} command.")
    readings = asyncio.run(score(project, commit, [split] if split else evaluate.search_splits, repeats))
    scores = {name: [each.score for each in taken if each.score is not None] for name, taken in readings.items()}
    return {
        "commit": commit,
        "metric": project.task.metric,
        **{name: mean(scores[name]) if name in scores else None for name in ("dev", "test", "final")},
        "scores": scores,
        "sealed": project.task.sandbox.backend != "none",
    }


async def score(project: Project, commit: str | None, splits: list[str], repeats: int) -> dict[str, list[Reading]]:
    """Score a commit, or the checkout, with the checkout's evaluator and data."""
    checkout = commit_checkout(project.repository, project.rules())
    async with scratch_pool(project, checkout) as pool:
        target = _under_task(pool, checkout, commit) if commit else checkout
        evaluator = Evaluator(pool, checkout)
        readings: dict[str, list[Reading]] = {}
        for split in ["check"] * bool(project.task.evaluate.check) + splits:
            seeds = random.Random(f"{project.task.search.seed}/eval/{split}")
            expected = None
            # The checkout shows how a true score looks, and which outputs `produce` may hand over.
            if target != checkout:
                reference = await evaluator.measure(checkout, split, 0, None)
                expected = None if reference.failure else reference.habits
            for _ in range(1 if split == "check" else repeats):
                reading = await evaluator.measure(target, split, seeds.getrandbits(31), expected)
                if reading.failure and commit:
                    raise SapwoodError(f"{commit[:12]} can't be scored. {reading.failure}\n{clip(reading.log, 2000)}")
                if reading.failure:
                    raise UsageError(explain_baseline(reading, pool.site))
                readings.setdefault(split, []).append(reading)
        return {split: readings[split] for split in splits}


def _under_task(pool: Pool, checkout: str, commit: str) -> str:
    """The commit's files, with the checkout's protected and hidden ones, and any fixed ones that it lacks."""
    repository, rules = pool.site.repository, pool.site.rules
    theirs = repository.files(commit)

    def is_fixed(path: str) -> bool:
        return rules.protected(path) or rules.hidden(path)

    entries = [
        entry
        for entry in paths_in(repository.run("ls-tree", "-r", "-z", "--full-tree", checkout))
        if is_fixed(path := entry.partition("\t")[2]) or not (path in theirs or rules.editable(path))
    ]
    with repository.scratch_index(commit) as index:
        repository.run(
            "update-index",
            "--force-remove",
            "-z",
            "--stdin",
            stdin=path_list(filter(is_fixed, theirs)),
            index=index,
        )
        repository.run(
            "update-index", "--add", "--replace", "-z", "--index-info", stdin=path_list(entries), index=index
        )
        tree = repository.text("write-tree", index=index)
    return checkout if tree == repository.tree_of(checkout) else repository.commit(tree, commit, "Scored by Sapwood")


def apply_change(repository: Repository, trunks: list[str]) -> list[str]:
    """Put a run's change into the working tree, around the user's own edits. Returns the paths changed."""
    baseline, best = trunks[0], trunks[-1]
    paths = sorted({path for trunk in trunks[1:] for path in repository.changed(baseline, trunk)})
    with repository.scratch_index(baseline) as index:
        present = [path for path in paths if os.path.lexists(repository.root / path)]
        gone = path_list(set(paths).difference(present))
        repository.run("update-index", "--force-remove", "-z", "--stdin", stdin=gone, index=index)
        repository.run(
            "update-index",
            "--add",
            "--remove",
            "--replace",
            "-z",
            "--stdin",
            stdin=path_list(present),
            index=index,
        )
        now = repository.text("write-tree", index=index)
    try:
        # The user may already have applied an earlier trunk of the run.
        merged = next(filter(None, (repository.graft(trunk, best, now) for trunk in trunks[:-1] or trunks)), None)
        if merged and (patch := repository.patch(now, merged, "--binary")):
            repository.run("apply", "--whitespace=nowarn", stdin=patch)
    except GitError as error:
        raise UsageError(f"The change does not apply, and nothing was touched: {error}") from None
    if merged is None:
        edited = repository.changed(baseline, now)
        raise UsageError(
            f"The change conflicts with your edits since the run began, in {some(edited)}. Nothing was touched. "
            "Commit your work, then `git merge` the run's branch and settle the conflict."
        )
    return repository.changed(now, merged)
