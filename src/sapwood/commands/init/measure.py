"""Measure a new task's baseline, and say what a user should know of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, stdev

from sapwood.commands.advice import advice_on, crash_notes, is_timing
from sapwood.commands.scratch import SLOW_SECONDS, Tries, baseline_tries, scratch_pool
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.execution.workspace.pool import Pool
from sapwood.search.budget import Limits
from sapwood.search.gate.claim import MOST_PAIRS, MOST_PAIRS_OF_TIMINGS
from sapwood.search.gate.price import CHEAP, DEAR, PATIENCE_SECONDS
from sapwood.task.schema import Task
from sapwood.text import duration, list_some, number

# Dev is repeated, to show its noise.
DEV_RUNS = 3
SLOW_DEV_RUNS = 2
# How often a run measures its baseline.
BASELINE_EVALUATIONS = 2
NAMES_LISTED = 20


@dataclass(frozen=True)
class GateUse:
    """What the gate spends on one kind of evaluator: see docs/gate.md."""

    # Evaluations that it adds to an attempt, on average, where they are cheap.
    per_attempt: float
    final_pairs: int


NEVER_VARIES = GateUse(per_attempt=0.8, final_pairs=2)
NOISY = GateUse(per_attempt=3, final_pairs=MOST_PAIRS)
TIMING = GateUse(per_attempt=6, final_pairs=MOST_PAIRS_OF_TIMINGS)
# For every kind, where they are dear.
DEAR_PER_ATTEMPT = 0.4


@dataclass(frozen=True)
class Baseline:
    # Of each split, and of the check.
    readings: dict[str, list[Reading]]
    # On what the evaluator should do otherwise.
    advice: list[str]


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


async def measure_baseline(project: Project, tell: Callable[[str], None]) -> Baseline:
    """The final split stays sealed."""
    evaluate = project.task.evaluate
    splits = list(evaluate.search_splits)
    if evaluate.check:
        splits.append("check")
    readings = {}
    advice = []
    async with scratch_pool(project) as pool:
        check_patterns(project.repository, pool.settings.rules, pool.settings.layout)
        for split in splits:
            tell(f"Running the {split} command (sandbox: {pool.settings.sandbox.name}).")
            scored = await _measure_split(pool, split)
            readings[split] = [tries.reading for tries in scored]
            advice += crash_notes(split, scored)
        advice += advice_on(pool.settings, readings["dev"])
    return Baseline(readings, advice)


async def _measure_split(pool: Pool, split: str) -> list[Tries]:
    first = await baseline_tries(pool, split, 0)
    scored = [first]
    if split == "dev":
        runs = SLOW_DEV_RUNS if first.reading.seconds > SLOW_SECONDS else DEV_RUNS
        for seed in range(1, runs):
            scored.append(await baseline_tries(pool, split, seed))
    return scored


def findings_from(task: Task, baseline: Baseline) -> Findings:
    readings = baseline.readings
    scores = [reading.score for reading in readings["dev"] if reading.score is not None]
    noise = stdev(scores)
    seconds_by_split = {}
    for split, repeats in readings.items():
        seconds_by_split[split] = mean(reading.seconds for reading in repeats)
    time = _evaluation_time(task, seconds_by_split, _gate_use(task, readings["dev"][0], noise))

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
    notes += baseline.advice
    return Findings(mean(scores), noise, seconds_by_split["dev"], time, notes)


def _gate_use(task: Task, dev: Reading, noise: float) -> GateUse:
    if not noise:
        return NEVER_VARIES
    return TIMING if is_timing(task, dev) else NOISY


def _evaluation_time(task: Task, seconds_by_split: dict[str, float], gate_use: GateUse) -> EvaluationTime:
    """At the least, each attempt has one round, and at the most all its rounds. The rest is the same for both."""
    attempts = Limits().or_default().attempts or 0
    round_seconds = seconds_by_split["dev"] + seconds_by_split.get("check", 0)
    gate_seconds = seconds_by_split[task.evaluate.gate_split]
    looks = attempts * _looks_per_attempt(gate_use, gate_seconds) + 2 * gate_use.final_pairs
    rest = looks * gate_seconds + BASELINE_EVALUATIONS * sum(seconds_by_split.values())
    low = attempts * round_seconds + rest
    high = attempts * task.search.rounds * round_seconds + rest
    return EvaluationTime(attempts, low, high)


def _looks_per_attempt(gate_use: GateUse, seconds: float) -> float:
    """From the figure for cheap looks down to that for dear ones, on a log scale of a look's price."""
    share = max(CHEAP, min(seconds / PATIENCE_SECONDS, DEAR))
    dearness = math.log(share / CHEAP) / math.log(DEAR / CHEAP)
    return gate_use.per_attempt + dearness * (DEAR_PER_ATTEMPT - gate_use.per_attempt)


def _held_out_note(task: Task) -> str:
    if not task.evaluate.test:
        return "With no evaluate.test, results will not be held out."
    if not task.files.hide:
        return "Nothing is hidden, so agents can read whatever the test command reads. Set files.hide."
    return f"Hidden from agents: {list_some(task.files.hide, NAMES_LISTED)}. Add any other held-out file to files.hide."
