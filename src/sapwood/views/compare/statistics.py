"""A comparison's means, intervals and differences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from sapwood.search.gate import stats
from sapwood.store.record import Json
from sapwood.text import count, one_line
from sapwood.views.compare.rows import COSTS, MEASURES, PAIRED, title


def report(rows: list[Json], notes: list[str]) -> Json:
    """Only finished runs are averaged. The notes name the others, and `spent` counts all."""
    finished: defaultdict[str, dict[str, list[Json]]] = defaultdict(dict)
    for row in rows:
        finished[row["task"]].setdefault(row["arm"], []).extend([row] * (row["state"] == "finished"))
    spent = {cost: sum(row[cost] or 0 for row in rows) for cost in COSTS}
    if not spent["tokens"] or any(row["tokens"] and row["usd"] is None for row in rows):
        spent["usd"] = None
    tasks = [_task(name, arms) for name, arms in finished.items() if any(arms.values())]
    runs = [{key: value for key, value in row.items() if key != "curve"} for row in rows]
    return {"tasks": tasks, "spent": spent, "notes": [*notes, *_notes(rows)], "runs": runs}


def interval(values: Sequence[float]) -> Json | None:
    """The mean, and Student's 95% interval for it where there are two values or more."""
    if not values:
        return None
    mean, margin = stats.mean(values), stats.spread(values).margin(0.025) / len(values) ** 0.5
    low, high = (mean - margin, mean + margin) if len(values) > 1 else (None, None)
    return {"mean": mean, "low": low, "high": high}


def _task(name: str, arms: dict[str, list[Json]]) -> Json:
    runs = [run for each in arms.values() for run in each]
    budget = runs[0]["budget"]
    limited = {"usd": budget["usd"], "tokens": budget["tokens"], "seconds": budget["time"]}
    resource = next((each for each, limit in limited.items() if limit and any(run[each] for run in runs)), "attempts")
    if resource == "attempts" and all(run["tokens"] for run in runs):
        resource = "tokens"
    first, *others = arms
    return {
        "task": name,
        **{key: runs[0][key] for key in ("metric", "direction", "split", "budget")},
        "resource": resource,
        "arms": [_arm(arm, each, resource) for arm, each in arms.items()],
        "differences": [{"arm": arm, "against": first, **_difference(arms[arm], arms[first])} for arm in others],
    }


def _arm(name: str, runs: list[Json], resource: str) -> Json:
    means = {key: interval([run[key] for run in runs if run[key] is not None]) for key in MEASURES}
    return {"arm": name, "seeds": len(runs), **means, "curve": _mean_curve(runs, resource)}


def _difference(ours: list[Json], theirs: list[Json]) -> Json:
    by_seed = {run["seed"]: run for run in theirs}
    pairs = [(run, by_seed[run["seed"]]) for run in ours if run["seed"] in by_seed]
    gaps = {key: [a[key] - b[key] for a, b in pairs if None not in (a[key], b[key])] for key in PAIRED}
    return {"seeds": len(pairs)} | {key: interval(values) for key, values in gaps.items()}


def _mean_curve(runs: list[Json], resource: str) -> list[tuple[float, float]]:
    """The spend at each step of the mean best dev score. A run that has ended keeps its last score."""
    steps: defaultdict[float, float] = defaultdict(float)
    for run in runs:
        steps[0] += run["curve"][0]["best"] / len(runs)
        steps[run[resource] or 0] += 0
        for before, after in pairwise(run["curve"]):
            steps[after[resource]] += (after["best"] - before["best"]) / len(runs)
    spends = sorted(steps)
    return list(zip(spends, accumulate(steps[spend] for spend in spends), strict=True))


def _notes(rows: list[Json]) -> Iterator[str]:
    if not all(row.get("sealed", True) for row in rows):
        yield "NOT SEALED: runs had no sandbox, so agents could read hidden files and secrets."
    if any(row.get("split") == "test" for row in rows):
        yield "The test split also chose the winners, so gains on it may be somewhat high. Set evaluate.final."
    for row in rows:
        if trouble := row["error"] or row.get("warning"):
            yield f"{title(row)}{' failed' * bool(row['error'])}: {one_line(trouble, 300)}"
    if left := sum(row["state"] != "finished" for row in rows):
        yield f"Left out of the means: {count(left, 'unfinished run')}. The same command goes on from here."
