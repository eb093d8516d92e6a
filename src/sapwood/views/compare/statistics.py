"""From a comparison's rows to its JSON: each arm's means, and its differences from the first arm.

A run is one observation, so every interval is over seeds. None is adjusted for the number of arms or measures.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from sapwood.search.gate import stats
from sapwood.store.documents import Json
from sapwood.text import count, one_line
from sapwood.views.compare.rows import COSTS, MEASURES, PAIRED, title
from sapwood.views.terminal.phrases import EXACT

# The chance left in each tail of a 95% interval.
TAIL = 0.025
# From a cost to the budget's name for its limit, in order of preference for a plot's axis.
LIMITS = {"usd": "usd", "tokens": "tokens", "seconds": "time"}
NOTE_CHARACTERS = 300


def report(rows: list[Json], notes: list[str]) -> Json:
    """Only finished runs are averaged. The notes name the others, and `spent` counts all."""
    tasks = []
    for name, arms in _finished_by_task_and_arm(rows).items():
        if any(arms.values()):
            tasks.append(_task_report(name, arms))
    return {
        "tasks": tasks,
        "spent": _total_spent(rows),
        "notes": [*notes, *_notes(rows)],
        "runs": [_without_curve(row) for row in rows],
    }


def interval(values: Sequence[float]) -> Json | None:
    """The mean, and Student's 95% interval for it where there are two values or more.

    For n values with sample standard deviation s, that is mean ± t s / √n, where t has n - 1 degrees of freedom.
    """
    if not values:
        return None
    mean = stats.mean(values)
    if len(values) == 1:
        return {"mean": mean, "low": None, "high": None}
    margin = stats.spread(values).margin(TAIL) / len(values) ** 0.5
    return {"mean": mean, "low": mean - margin, "high": mean + margin}


def _finished_by_task_and_arm(rows: list[Json]) -> dict[str, dict[str, list[Json]]]:
    """An arm with no finished run keeps its place, so that the first arm stays first."""
    tasks: dict[str, dict[str, list[Json]]] = {}
    for row in rows:
        arms = tasks.setdefault(row["task"], {})
        runs = arms.setdefault(row["arm"], [])
        if row["state"] == "finished":
            runs.append(row)
    return tasks


def _total_spent(rows: list[Json]) -> Json:
    """Dollars are given only if there were tokens, and all had a price."""
    spent: Json = {}
    for cost in COSTS:
        spent[cost] = sum(row[cost] or 0 for row in rows)
    has_unpriced_tokens = any(row["tokens"] and row["usd"] is None for row in rows)
    if not spent["tokens"] or has_unpriced_tokens:
        spent["usd"] = None
    return spent


def _without_curve(row: Json) -> Json:
    return {key: value for key, value in row.items() if key != "curve"}


def _task_report(name: str, arms: dict[str, list[Json]]) -> Json:
    runs = []
    for arm_runs in arms.values():
        runs += arm_runs
    resource = _plotted_resource(runs)
    first, *others = arms
    differences = []
    for arm in others:
        differences.append({"arm": arm, "against": first, **_paired_difference(arms[arm], arms[first])})
    return {
        "task": name,
        **{key: runs[0][key] for key in ("metric", "direction", "split", "budget")},
        "resource": resource,
        "arms": [_arm_report(arm, arm_runs, resource) for arm, arm_runs in arms.items()],
        "differences": differences,
    }


def _plotted_resource(runs: list[Json]) -> str:
    """The first cost that the budget limits and a run spent. Failing that, tokens if all used some, or attempts."""
    budget = runs[0]["budget"]
    for cost, limit in LIMITS.items():
        if budget[limit] and any(run[cost] for run in runs):
            return cost
    if all(run["tokens"] for run in runs):
        return "tokens"
    return "attempts"


def _arm_report(name: str, runs: list[Json], resource: str) -> Json:
    """Each measure is averaged over the runs that have it."""
    arm: Json = {"arm": name, "seeds": len(runs)}
    for measure in MEASURES:
        arm[measure] = interval([run[measure] for run in runs if run[measure] is not None])
    arm["verdicts"] = dict(Counter(run["verdict"] for run in runs if run["verdict"]))
    arm["curve"] = _mean_curve(runs, resource)
    return arm


def _paired_difference(ours: list[Json], theirs: list[Json]) -> Json:
    """For each measure, a paired t interval of ours minus theirs, over the seeds that both arms finished.

    Subtracting within a seed takes out whatever luck the two runs share.
    """
    theirs_by_seed = {run["seed"]: run for run in theirs}
    pairs = [(run, theirs_by_seed[run["seed"]]) for run in ours if run["seed"] in theirs_by_seed]
    difference: Json = {"seeds": len(pairs)}
    for measure in PAIRED:
        gaps = []
        for our_run, their_run in pairs:
            if our_run[measure] is not None and their_run[measure] is not None:
                gaps.append(our_run[measure] - their_run[measure])
        difference[measure] = interval(gaps)
    return difference


def _mean_curve(runs: list[Json], resource: str) -> list[tuple[float, float]]:
    """The mean best dev score of the runs, at each spend where it may step. A run that has ended keeps its last score.

    Each run's curve is a step function. Their mean steps wherever one of them does, by that step over their number.
    """
    steps: defaultdict[float, float] = defaultdict(float)
    for run in runs:
        steps[0] += run["curve"][0]["best"] / len(runs)
        # A step of nothing draws the line on to the end of the run's spending.
        steps.setdefault(run[resource] or 0, 0.0)
        for before, after in pairwise(run["curve"]):
            steps[after[resource]] += (after["best"] - before["best"]) / len(runs)
    spends = sorted(steps)
    scores = accumulate(steps[spend] for spend in spends)
    return list(zip(spends, scores, strict=True))


def _notes(rows: list[Json]) -> Iterator[str]:
    if not all(row.get("sealed", True) for row in rows):
        yield "NOT SEALED: runs had no sandbox, so agents could read hidden files and secrets."
    if any(row.get("split") == "test" for row in rows):
        yield "The test split also chose the winners, so gains on it may be somewhat high. Set evaluate.final."
    if any(row["verdict"] == "exact" for row in rows):
        yield f"Where a run's gain is exact, {EXACT}."
    for row in rows:
        if row["error"]:
            yield f"{title(row)} failed: {one_line(row['error'], NOTE_CHARACTERS)}"
        elif row.get("warning"):
            yield f"{title(row)}: {one_line(row['warning'], NOTE_CHARACTERS)}"
    unfinished = [row for row in rows if row["state"] != "finished"]
    if unfinished:
        yield f"Left out of the means: {count(len(unfinished), 'unfinished run')}. The same command goes on from here."
