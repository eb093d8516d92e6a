"""What `sapwood runs` prints."""

from sapwood.store.documents import Json
from sapwood.text import one_line

GOAL_WIDTH = 50


def render_runs(runs: list[Json]) -> str:
    rows = [_row("run", "state", _figures("attempts", "gain", "verdict", "goal"))]
    for run in runs:
        rows.append(_row(run["run"], run["state"], _result(run)))
    return "\n".join(rows)


def _row(run: str, state: str, rest: str) -> str:
    return f"{run:<22}{state:<13}{rest}"


def _figures(attempts: int | str, gain: str, verdict: str, goal: str) -> str:
    return f"{attempts:>8}{gain:>12}  {verdict:<7}  {goal}"


def _result(run: Json) -> str:
    if run["state"] == "unreadable":
        return str(run["error"])
    gain = run["gain"] or {"value": None, "verdict": "-"}
    value = "-" if gain["value"] is None else f"{gain['value']:+.4g}"
    goal = " ".join([*_warning_marks(run), one_line(run["goal"], GOAL_WIDTH)])
    return _figures(run["spent"]["attempts"], value, gain["verdict"], goal)


def _warning_marks(run: Json) -> list[str]:
    marks = []
    if run["objection"]:
        has_loss = run["gain"] and run["gain"]["value"] is not None
        why = "worse" if has_loss else "failed"
        marks.append(f"[DO NOT APPLY: {why}]")
    if not run["held_out"]:
        marks.append("[not held out]")
    if not run["sealed"]:
        marks.append("[NOT SEALED]")
    return marks
