"""Admit an environment only if its reference scores, and its baseline is clearly lower."""

import asyncio
import json
import logging
import math
import os
from collections import defaultdict
from dataclasses import replace
from hashlib import sha256
from statistics import mean

from sapwood.commands.scratch import scratch_pool
from sapwood.engine.diagnosis import BaselineFailedError
from sapwood.engine.gate_goal import goal_of, is_timed
from sapwood.errors import UsageError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns, commit_checkout, lay_out
from sapwood.execution.workspace.pool import Pool
from sapwood.search.budget import Spend
from sapwood.search.gate.claim import Claim, pairs_for
from sapwood.search.gate.gate import Gate
from sapwood.store.documents import Json
from sapwood.store.runs import Runs
from sapwood.task.files import is_junk
from sapwood.task.schema import Task
from sapwood.text import clip, number

logger = logging.getLogger(__name__)

# The parts of a task that can change its scores or its admission.
SCORING_FIELDS = {"metric", "direction", "files", "evaluate", "gate"}
FINGERPRINT_CHARACTERS = 16
LOG_CHARACTERS = 2000
FEEDBACK_CHARACTERS = 1000
GIT_EXECUTABLE_MODE = "100755"
GIT_FILE_MODE = "100644"


class BrokenReferenceError(UsageError):
    """The fault lies with the reference, so another might do."""


def admit(project: Project, *, afresh: bool = True, pass_fail: bool = False) -> Json:
    """The scores that admit it, or a `UsageError` that says why not. An admission stands until something changes.

    With `pass_fail`, the score is the share of cases passed, and the reference must pass them all.
    """
    baseline = commit_checkout(project.repository, project.rules())
    reference = _commit_reference(project, baseline)
    fingerprint = _fingerprint(project, baseline, reference)
    stored = Runs(project.repository.root).state_folder() / f"admitted-{fingerprint}.json"
    if afresh or not stored.exists():
        logger.debug("Measuring baseline %s against reference %s", baseline, reference)
        stored.unlink(missing_ok=True)
        admission = asyncio.run(_measure(project, baseline, reference, pass_fail=pass_fail))
        draft = stored.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(admission))
        draft.replace(stored)
    return {**json.loads(stored.read_text()), "commit": baseline, "fingerprint": fingerprint}


def _fingerprint(project: Project, baseline: str, reference: str) -> str:
    facts = [
        project.repository.git_tree_of(baseline),
        project.repository.git_tree_of(reference),
        project.folder,
        project.task.model_dump_json(include=SCORING_FIELDS),
    ]
    return sha256(json.dumps(facts).encode()).hexdigest()[:FINGERPRINT_CHARACTERS]


def _commit_reference(project: Project, baseline: str) -> str:
    """A commit of the baseline, with the files of the reference's folder laid over the task's."""
    repository = project.repository
    rules = project.rules()
    named = project.task.files.reference
    if not named:
        raise UsageError('It names no reference. Under [files], set reference = "a folder with a good solution".')
    check_patterns(repository, rules, lay_out(repository, rules, baseline))
    task_folder = repository.root / project.folder
    folder = (task_folder / named).resolve()
    files = [path for path in folder.rglob("*") if path.is_file() and not is_junk(str(path.relative_to(folder)))]
    all_sealed = all(rules.sealed(os.path.relpath(path, repository.root)) for path in files)
    if not files or not all_sealed:
        raise UsageError(f"files.reference must name a folder in the repository that holds files, unlike {folder}.")
    entries = []
    for path in files:
        target = (task_folder / path.relative_to(folder)).relative_to(repository.root).as_posix()
        if not rules.editable(target):
            raise BrokenReferenceError(f"{path} can't be part of the reference: {rules.explain(target)}.")
        blob = repository.text("hash-object", "-w", "--", str(path))
        mode = GIT_EXECUTABLE_MODE if os.access(path, os.X_OK) else GIT_FILE_MODE
        entries.append(f"{mode} {blob}\t{target}")
    git_tree = repository.git_tree_with_entries(baseline, entries)
    return repository.commit(git_tree, baseline, "The reference")


async def _measure(project: Project, baseline: str, reference: str, *, pass_fail: bool) -> Json:
    if project.repository.git_tree_of(baseline) == project.repository.git_tree_of(reference):
        raise BrokenReferenceError("No headroom: the reference is the same code as the baseline.")
    async with scratch_pool(project, baseline, reference) as pool:
        check = _AdmissionCheck(project.task, pool, baseline, reference, pass_fail=pass_fail)
        await check.try_each_split()
        gain = await check.measure_gain()
    check.require_headroom(gain)
    return check.admission(gain)


class _AdmissionCheck:
    """The measurements of a baseline and its reference. Any that fails raises at once."""

    def __init__(self, task: Task, pool: Pool, baseline: str, reference: str, *, pass_fail: bool) -> None:
        self._task = task
        self._pool = pool
        self._baseline = baseline
        self._reference = reference
        self._pass_fail = pass_fail
        self._report_split = task.evaluate.report_split
        self._evaluator = Evaluator(pool, baseline)
        self._gate = Gate(goal_of(task), lambda commit, split, seed: self._items[commit, seed])
        self._items: dict[tuple[str, int], dict[str, float] | None] = {}
        self._spent = Spend()
        # By commit and split.
        self._readings: defaultdict[tuple[str, str], list[Reading]] = defaultdict(list)

    async def try_each_split(self) -> None:
        splits = [*self._task.evaluate.search_splits, self._report_split]
        if self._task.evaluate.check:
            splits.insert(0, "check")
        for split in dict.fromkeys(splits):
            # The baseline goes first, since a candidate is held to its behaviour.
            await self._sample(self._baseline, split, 0)
            if split != self._report_split:
                await self._sample(self._reference, split, 0)

    async def measure_gain(self) -> Claim:
        """As a run measures its own gain at the end, with the reference in the winner's place."""
        gate = self._gate
        seeds: list[tuple[int, int]] = []
        while len(seeds) < pairs_for(gate.history, gate.has_varied, math.inf):
            seed = len(seeds) + 1
            # The order alternates, so that drift cancels.
            order = (self._reference, self._baseline) if seed % 2 else (self._baseline, self._reference)
            for commit in order:
                reading = await self._sample(commit, self._report_split, seed)
                self._items[commit, seed] = reading.items
                gate.observe(self._report_split, commit, seed, reading.score or 0.0)
            seeds.append((seed, seed))
        # An episode is scored on these very items, so kinds that are not among them don't matter.
        claim = gate.claim(self._report_split, self._baseline, self._reference, seeds, unseen_items=False)
        # An evaluator that never varies gives no interval, and its one figure must do.
        return claim if claim.low is not None else replace(claim, low=claim.value, high=claim.value)

    def require_headroom(self, gain: Claim) -> None:
        """The whole of the gain's interval must lie above the task's least worthwhile gain."""
        baseline_score = self._mean_score(self._baseline)
        needed = _gain_needed(self._task.gate.min_gain, baseline_score)
        assert gain.low is not None and gain.high is not None
        if gain.low <= needed:
            verdict = "The reference is worse than the baseline" if gain.high < 0 else "No headroom beyond the noise"
            feedback = clip(self._readings[self._reference, "dev"][0].feedback, FEEDBACK_CHARACTERS)
            message = (
                f"{verdict}: on {self._report_split}, the baseline scores {number(baseline_score)} "
                f"and the reference {number(self._mean_score(self._reference))}. "
                f"The gain is {number(gain.low)} to {number(gain.high)} at 95%, and must be above {number(needed)}.\n"
                f"{feedback}"
            ).strip()
            if self._pass_fail:
                # No other reference can do better than pass every case.
                raise UsageError(message)
            raise BrokenReferenceError(message)

    def admission(self, gain: Claim) -> Json:
        noise = self._gate.seen_noise(self._report_split, self._baseline).sd
        return {
            "split": self._report_split,
            "baseline": self._mean_score(self._baseline),
            "reference": self._mean_score(self._reference),
            "gain": {"value": gain.value, "low": gain.low, "high": gain.high, "repeats": gain.repeats},
            "notes": self._notes(),
            "noise": noise,
            "timed": is_timed(self._task, varies=bool(noise)),
            "tokens": self._spent.tokens,
        }

    async def _sample(self, commit: str, split: str, seed: int) -> Reading:
        of_baseline = self._readings[self._baseline, split]
        baseline_behaviour = of_baseline[0].behaviour if of_baseline else None
        reading = await self._evaluator.measure(commit, split, seed, baseline_behaviour, self._spent.add)
        if commit == self._reference:
            self._check_reference(reading, split)
        elif reading.failure:
            raise BaselineFailedError(reading, self._pool.settings)
        self._readings[commit, split].append(reading)
        return reading

    def _check_reference(self, reading: Reading, split: str) -> None:
        if reading.failure:
            log = clip(reading.log, LOG_CHARACTERS)
            raise BrokenReferenceError(f"The reference fails. {reading.failure}\n{log}".strip())
        if self._pass_fail and reading.score != 1:
            share = f"{number(reading.score)} of the {split} cases"
            raise BrokenReferenceError(f"The reference passes only {share}. {reading.feedback}".strip())

    def _mean_score(self, commit: str) -> float:
        return mean(reading.score or 0.0 for reading in self._readings[commit, self._report_split])

    def _notes(self) -> list[str]:
        if self._report_split == "dev":
            return ["Its scores are not held out: it has no evaluate.test."]
        if not self._task.evaluate.produce:
            return ["It has no evaluate.produce, so candidate code runs beside the hidden files."]
        return []


def _gain_needed(min_gain: float | str, baseline_score: float) -> float:
    """`min_gain` is in the score's units, or a percentage of the baseline's score, such as "2%"."""
    if isinstance(min_gain, str):
        return abs(baseline_score) * float(min_gain.removesuffix("%")) / 100
    return min_gain
