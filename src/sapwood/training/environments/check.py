"""Admit an environment only if its reference scores, and its baseline is clearly lower."""

import asyncio
import json
import os
from collections import defaultdict
from dataclasses import asdict
from hashlib import sha256
from statistics import mean

from sapwood.commands.scratch import scratch_pool
from sapwood.engine.diagnosis import explain_baseline
from sapwood.engine.scorer import TIMING
from sapwood.errors import UsageError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns, commit_checkout, lay_out
from sapwood.search.budget import Spend
from sapwood.search.gate.rule import Gate, Sample
from sapwood.store.record import Json
from sapwood.store.runs import Runs
from sapwood.task.files import is_junk
from sapwood.text import clip, number


class BrokenReferenceError(UsageError):
    """The fault lies with the reference, so another might do."""


def admit(project: Project, *, afresh: bool = True, pass_fail: bool = False) -> Json:
    """The scores that admit it, or a `UsageError` that says why not. An admission stands until something changes.

    With `pass_fail`, the score is the share of cases passed, and the reference must pass them all.
    """
    repository, task = project.repository, project.task
    baseline = commit_checkout(repository, project.rules())
    reference = _with_reference(project, baseline)
    facts = [repository.git_tree_of(baseline), repository.git_tree_of(reference), project.folder]
    facts.append(task.model_dump_json(include={"metric", "direction", "files", "evaluate", "gate"}))
    fingerprint = sha256(json.dumps(facts).encode()).hexdigest()[:16]
    stored = Runs(repository.root).scratch() / f"admitted-{fingerprint}.json"
    if afresh or not stored.exists():
        stored.unlink(missing_ok=True)
        found = asyncio.run(_measure(project, baseline, reference, pass_fail))
        draft = stored.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(found))
        draft.replace(stored)
    return {**json.loads(stored.read_text()), "commit": baseline, "fingerprint": fingerprint}


def _with_reference(project: Project, baseline: str) -> str:
    repository, rules, named = project.repository, project.rules(), project.task.files.reference
    if not named:
        raise UsageError('It names no reference. Under [files], set reference = "a folder with a good solution".')
    check_patterns(repository, rules, lay_out(repository, rules, baseline))
    home = repository.root / project.folder
    folder = (home / named).resolve()
    files = [path for path in folder.rglob("*") if path.is_file() and not is_junk(str(path.relative_to(folder)))]
    if not files or not all(rules.sealed(os.path.relpath(path, repository.root)) for path in files):
        raise UsageError(f"files.reference must name a folder in the repository that holds files, unlike {folder}.")
    entries = []
    for path in files:
        target = (home / path.relative_to(folder)).relative_to(repository.root).as_posix()
        if not rules.editable(target):
            raise BrokenReferenceError(f"{path} can't be part of the reference: {rules.explain(target)}.")
        blob = repository.text("hash-object", "-w", "--", str(path))
        entries.append(f"{'100755' if os.access(path, os.X_OK) else '100644'} {blob}\t{target}")
    return repository.commit(repository.git_tree_with_entries(baseline, entries), baseline, "The reference")


async def _measure(project: Project, baseline: str, reference: str, pass_fail: bool) -> Json:
    evaluate, git_tree_of = project.task.evaluate, project.repository.git_tree_of
    if git_tree_of(baseline) == git_tree_of(reference):
        raise BrokenReferenceError("No headroom: the reference is the same code as the baseline.")
    gate, last, spent = Gate(maximize=project.task.maximize), evaluate.report_split, Spend()
    readings: defaultdict[tuple[str, str], list[Reading]] = defaultdict(list)
    async with scratch_pool(project, baseline, reference) as pool:
        evaluator = Evaluator(pool, baseline)

        async def look(commit: str, split: str, seed: int) -> Sample:
            habits = next((each.habits for each in readings[baseline, split]), None)
            reading = await evaluator.measure(commit, split, seed, habits, spent.add)
            if reading.failure and commit == baseline:
                raise UsageError(explain_baseline(reading, pool.settings))
            if reading.failure:
                raise BrokenReferenceError(f"The reference fails. {reading.failure}\n{clip(reading.log, 2000)}".strip())
            if pass_fail and commit == reference and reading.score != 1:
                share = f"{number(reading.score)} of the {split} cases"
                raise BrokenReferenceError(f"The reference passes only {share}. {reading.feedback}".strip())
            readings[commit, split].append(reading)
            return Sample(reading.score or 0.0, reading.items)

        # The baseline goes first, since a candidate is held to its habits.
        for split in dict.fromkeys(["check"] * bool(evaluate.check) + [*evaluate.search_splits, last]):
            await look(baseline, split, 0)
            if split != last:
                await look(reference, split, 0)
        looks = gate.final(last, baseline, reference)
        try:
            wanted = next(looks)
            while True:
                commit, seed = baseline if wanted.side == "trunk" else reference, wanted.repeat + 1
                gate.observe(last, commit, seed, sample := await look(commit, last, seed))
                wanted = looks.send(sample)
        except StopIteration as finished:
            gain = finished.value
    low, high = (mean(each.score or 0.0 for each in readings[commit, last]) for commit in (baseline, reference))
    least = project.task.gate.min_gain
    needed = abs(low) * float(least[:-1]) / 100 if isinstance(least, str) else least
    if gain.low <= needed:
        verdict = "The reference is worse than the baseline" if gain.high < 0 else "No headroom beyond the noise"
        # No other reference can do better than pass every case.
        raise (UsageError if pass_fail else BrokenReferenceError)(
            f"{verdict}: on {last}, the baseline scores {number(low)} and the reference {number(high)}. The gain is "
            f"{number(gain.low)} to {number(gain.high)} at 95%, and must be above {number(needed)}.\n"
            f"{clip(readings[reference, 'dev'][0].feedback, 1000)}".strip()
        )
    notes = ["Its scores are not held out: it has no evaluate.test."] * (last == "dev")
    if last != "dev" and not evaluate.produce:
        notes.append("It has no evaluate.produce, so candidate code runs beside the hidden files.")
    noise = gate.noise(last) or 0.0
    timed = bool(noise or TIMING.search(project.task.metric)) if evaluate.timed is None else evaluate.timed
    found = {"split": last, "baseline": low, "reference": high, "gain": asdict(gain)}
    return found | {"notes": notes, "noise": noise, "timed": timed, "tokens": spent.tokens}
