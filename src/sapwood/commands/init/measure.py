"""Measure a new task's baseline, and say what a user should know of it."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, stdev

from sapwood.commands.scratch import baseline_reading, scratch_pool
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.execution.workspace.pool import Pool
from sapwood.search.budget import Limits
from sapwood.task.schema import Task
from sapwood.text import duration, list_some, number

# Dev is repeated, to show its noise.
DEV_RUNS = 3
SLOW_DEV_RUNS = 2
SLOW_SECONDS = 60
# How often a run measures its baseline.
BASELINE_EVALUATIONS = 2
# What the gate adds at most to an attempt, on average, and the final measurement's pairs: see docs/gate.md.
GATE_EVALUATIONS = 2.5
FINAL_EVALUATIONS = 10
NAMES_LISTED = 20

Readings = dict[str, list[Reading]]


@dataclass(frozen=True)
class EvaluationTime:
    """The seconds that a run of so many attempts will spend on evaluation."""

    attempts: int
    low: float
    high: float


@dataclass(frozen=True)
class Findings:
    """The fields are keys of the document that `init` returns."""

    # The mean score on dev, its standard deviation, and the time that one run takes.
    dev: float
    noise: float
    seconds: float
    evaluation_seconds: EvaluationTime
    notes: list[str]


async def measure_baseline(project: Project, tell: Callable[[str], None]) -> Readings:
    """The readings of each split, and of the check. The final split stays sealed."""
    evaluate = project.task.evaluate
    splits = list(evaluate.search_splits)
    if evaluate.check:
        splits.append("check")
    readings = {}
    async with scratch_pool(project) as pool:
        check_patterns(project.repository, pool.settings.rules, pool.settings.layout)
        for split in splits:
            tell(f"Running the {split} command (sandbox: {pool.settings.sandbox.name}).")
            readings[split] = await _measure_split(pool, split)
    return readings


async def _measure_split(pool: Pool, split: str) -> list[Reading]:
    first = await baseline_reading(pool, split, 0)
    readings = [first]
    if split == "dev":
        runs = SLOW_DEV_RUNS if first.seconds > SLOW_SECONDS else DEV_RUNS
        for seed in range(1, runs):
            readings.append(await baseline_reading(pool, split, seed))
    return readings


def findings_from(task: Task, readings: Readings) -> Findings:
    scores = [reading.score for reading in readings["dev"] if reading.score is not None]
    noise = stdev(scores)
    seconds_by_split = {}
    for split, repeats in readings.items():
        seconds_by_split[split] = mean(reading.seconds for reading in repeats)
    time = _evaluation_time(task, seconds_by_split)

    variation = f"standard deviation {noise:.2g}" if noise else "the same each time"
    notes = [
        f"Baseline on dev: {task.metric} {number(mean(scores))} ({len(scores)} runs, {variation}), "
        f"in {duration(seconds_by_split['dev'])} a run.",
        f"A default run of {time.attempts} attempts will spend about {duration(time.low)} to {duration(time.high)} "
        "on evaluation, beside the agents' own time.",
        _held_out_note(task),
    ]
    if task.files.edit is None:
        notes.append("Agents may change any unprotected file, dev data included. Narrow that in files.edit.")
    return Findings(mean(scores), noise, seconds_by_split["dev"], time, notes)


def _evaluation_time(task: Task, seconds_by_split: dict[str, float]) -> EvaluationTime:
    """At the least, each attempt has one round. At the most, it has all its rounds and goes to the gate."""
    attempts = Limits().or_default().attempts or 0
    round_seconds = seconds_by_split["dev"] + seconds_by_split.get("check", 0)
    gate_seconds = seconds_by_split[task.evaluate.gate_split]
    longest_attempt = task.search.rounds * round_seconds + GATE_EVALUATIONS * gate_seconds
    low = attempts * round_seconds + BASELINE_EVALUATIONS * sum(seconds_by_split.values())
    high = attempts * longest_attempt + FINAL_EVALUATIONS * gate_seconds
    return EvaluationTime(attempts, low, high)


def _held_out_note(task: Task) -> str:
    if not task.evaluate.test:
        return "With no evaluate.test, results will not be held out."
    if not task.files.hide:
        return "Nothing is hidden, so agents can read whatever the test command reads. Set files.hide."
    return f"Hidden from agents: {list_some(task.files.hide, NAMES_LISTED)}. Add any other held-out file to files.hide."
