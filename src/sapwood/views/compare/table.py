"""A comparison as a table. Gain, attempts and cost always stand together."""

from sapwood.store.documents import Json
from sapwood.text import one_line
from sapwood.views.compare.rows import PAIRED, TRAITS

METRIC_CHARACTERS = 60
# Sizes in this range are written in full, and others to three significant digits.
WHOLE_FROM = 100
WHOLE_BELOW = 1e15


def table(comparison: Json) -> str:
    lines = []
    for task in comparison["tasks"]:
        lines += [_heading(task), "", *_aligned(_cells(task)), ""]
    if comparison["tasks"]:
        lines.append("Means of a run, ± 95% intervals over seeds. Differences are paired by seed.")
    totals = [f"{cost} {_figure(amount, cost)}" for cost, amount in comparison["spent"].items() if amount]
    lines.append(f"Spent in all: {', '.join(totals) or 'nothing'}.")
    lines += comparison["notes"]
    if comparison["plot"]:
        lines.append(f"Plot: {comparison['plot']}")
    return "\n".join(lines)


def _heading(task: Json) -> str:
    metric = one_line(task["metric"], METRIC_CHARACTERS)
    split = "dev, NOT HELD OUT" if task["split"] == "dev" else f"the held-out {task['split']} split"
    budget = ", ".join(f"{name} {limit:,.10g}" for name, limit in task["budget"].items() if limit)
    return f"{task['task']}: gain in {metric} on {split}. Budget of a run: {budget}."


def _cells(task: Json) -> list[list[str]]:
    """The headings, a row for each arm, and then one for each difference from the first arm."""
    measures = [measure for measure in PAIRED if _is_shown(measure, task["arms"])]
    rows = [["arm", "seeds", *measures, *TRAITS.values(), "verdicts"]]
    for arm in task["arms"]:
        means = [_mean_and_margin(arm[measure], measure) for measure in measures]
        traits = [_mean(arm[trait], trait) for trait in TRAITS]
        rows.append([arm["arm"], str(arm["seeds"]), *means, *traits, _verdicts(arm)])
    differences = task["differences"]
    if differences:
        rows.append([])
        rows.append([f"minus {differences[0]['against']}:"])
    for difference in differences:
        gaps = [_mean_and_margin(difference[measure], measure, signed=True) for measure in measures]
        rows.append([difference["arm"], str(difference["seeds"]), *gaps])
    return rows


def _verdicts(arm: Json) -> str:
    """As in "2 proved, 1 likely"."""
    return ", ".join(f"{runs} {verdict}" for verdict, runs in arm["verdicts"].items())


def _is_shown(measure: str, arms: list[Json]) -> bool:
    """The gain always has a column, and a cost has one if any arm spent some."""
    return measure == "gain" or any(arm[measure] and arm[measure]["mean"] for arm in arms)


def _aligned(rows: list[list[str]]) -> list[str]:
    """A row may be shorter than the first."""
    widths = [0] * len(rows[0])
    for row in rows:
        for column, cell in enumerate(row):
            widths[column] = max(widths[column], len(cell))
    lines = []
    for row in rows:
        padded = [cell.ljust(widths[column]) for column, cell in enumerate(row)]
        lines.append("  ".join(padded).rstrip())
    return lines


def _mean(interval: Json | None, measure: str, *, signed: bool = False) -> str:
    if not interval:
        return "-"
    return _figure(interval["mean"], measure, signed=signed)


def _mean_and_margin(interval: Json | None, measure: str, *, signed: bool = False) -> str:
    text = _mean(interval, measure, signed=signed)
    if interval and interval["high"] is not None:
        margin = interval["high"] - interval["mean"]
        text += f" ± {_figure(margin, measure)}"
    return text


def _figure(value: float, measure: str, *, signed: bool = False) -> str:
    sign = "+" if signed else ""
    if measure == "planning_share":
        return format(value, f"{sign}.0%")
    if WHOLE_FROM <= abs(value) < WHOLE_BELOW:
        return format(value, f"{sign},.0f")
    return format(value, f"{sign}.3g")
