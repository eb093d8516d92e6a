"""A comparison as JSON and as a table. Gain, attempts and cost always stand together."""

from sapwood.store.record import Json
from sapwood.text import one_line
from sapwood.views.compare.rows import MEASURES, PAIRED, TRAITS, outcome, title, unstarted
from sapwood.views.compare.statistics import report

__all__ = ["MEASURES", "outcome", "report", "table", "title", "unstarted"]


def table(found: Json) -> str:
    lines = []
    for task in found["tasks"]:
        where = "dev, NOT HELD OUT" if task["split"] == "dev" else f"the held-out {task['split']} split"
        budget = ", ".join(f"{name} {limit:,.10g}" for name, limit in task["budget"].items() if limit)
        lines += [f"{task['task']}: gain in {one_line(task['metric'], 60)} on {where}. Budget of a run: {budget}.", ""]
        shown = [key for key in PAIRED if key == "gain" or any(arm[key] and arm[key]["mean"] for arm in task["arms"])]
        grid = [["arm", "seeds", *shown, *TRAITS.values()]]
        for arm in task["arms"]:
            traits = (_figure(arm[key]["mean"], key) if arm[key] else "-" for key in TRAITS)
            grid.append([arm["arm"], str(arm["seeds"]), *(_bounded(arm[key], key) for key in shown), *traits])
        for index, gap in enumerate(task["differences"]):
            grid += [[], [f"minus {gap['against']}:"]] * (not index)
            grid.append([gap["arm"], str(gap["seeds"]), *(_bounded(gap[key], key, "+") for key in shown)])
        widths = [max(len(row[column]) for row in grid if column < len(row)) for column in range(len(grid[0]))]
        lines += [*("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid), ""]
    lines += ["Means of a run, ± 95% intervals over seeds. Differences are paired by seed."] * bool(lines)
    totals = (f"{cost} {_figure(amount, cost)}" for cost, amount in found["spent"].items() if amount)
    plot = [f"Plot: {found['plot']}"] * bool(found["plot"])
    return "\n".join([*lines, f"Spent in all: {', '.join(totals) or 'nothing'}.", *found["notes"], *plot])


def _bounded(found: Json | None, key: str, sign: str = "") -> str:
    if not found:
        return "-"
    margin = "" if found["high"] is None else f" ± {_figure(found['high'] - found['mean'], key)}"
    return _figure(found["mean"], key, sign) + margin


def _figure(value: float, key: str, sign: str = "") -> str:
    return format(value, sign + (".0%" if key == "planning_share" else ",.0f" if 100 <= abs(value) < 1e15 else ".3g"))
