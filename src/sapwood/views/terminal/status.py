"""What `sapwood status` prints, as does a run when it ends."""

from sapwood.store.documents import Json
from sapwood.text import number, one_line
from sapwood.views.terminal import phrases

LABEL_WIDTH = 22
SCORE_WIDTH = 13
MAX_MERGES = 10
# By stop reason.
BUDGET_FLAGS = {
    "attempts": "--attempts N",
    "tokens": "--tokens N",
    "usd": "--usd N",
    "time": "--time TIME",
    "evaluations": "--evaluations N",
}
SEE_TREE = "`sapwood tree` shows what was tried and learned."


def render_status(run: Json) -> str:
    merged = [node for node in run["nodes"] if node["status"] == "merged"]
    lines = [
        *phrases.objection_lines(run),
        f"Run {run['run']}: {phrases.state_and_reason(run)}",
        f"Goal: {one_line(run['goal'], 200)}",
        "",
        *_score_table(run),
        "",
        phrases.gain_sentence(run),
        f"Spent: {phrases.spent(run['spent'])}.",
        *phrases.other_notes(run),
    ]
    if merged:
        lines += ["", f"Merged into {run['branch']}:"]
        for node in merged[-MAX_MERGES:]:
            lines.append(f"  {node['id']}  {one_line(node['hypothesis'], 100)}")
    if run["paused"]:
        lines += ["", "Paused: `sapwood steer continue` goes on."]
    for approval in run["awaiting"]:
        lines.append(phrases.awaiting(approval["node"], approval["kind"]))
    if run["activity"]:
        lines += ["", *phrases.activities(run)]
    if advice := _next_step(run, has_merges=bool(merged)):
        lines += ["", f"Next: {advice}"]
    return "\n".join(lines)


def _score_table(run: Json) -> list[str]:
    splits = phrases.measured_splits(run)
    rows = [_row(one_line(run["metric"], LABEL_WIDTH), splits)]
    for side in ("baseline", "best"):
        scores = [number(run[side].get(split)) for split in splits]
        rows.append(_row(side, scores))
    return rows


def _row(label: str, cells: list[str]) -> str:
    columns = "".join(cell.rjust(SCORE_WIDTH) for cell in cells)
    return f"  {label.ljust(LABEL_WIDTH)}{columns}"


def _next_step(run: Json, *, has_merges: bool) -> str | None:
    if run["state"] in ("interrupted", "failed"):
        return "`sapwood resume` goes on from here."
    if run["objection"]:
        return f"keep your own code. {SEE_TREE}"
    if run["state"] != "finished":
        return None
    if has_merges:
        return f"`sapwood apply` puts the change into your working tree; {SEE_TREE}"
    return f"{_how_to_go_on(run['stop_reason'])}; {SEE_TREE}"


def _how_to_go_on(stop_reason: str) -> str:
    """A resume ends again at once, unless it lifts what ended the run."""
    if stop_reason in BUDGET_FLAGS:
        return f"`sapwood resume {BUDGET_FLAGS[stop_reason]}` goes on, up to that new total"
    if stop_reason == "patience":
        return "`sapwood resume --patience N` goes on, with a larger N"
    if stop_reason == "target":
        return "`sapwood resume --target SCORE` goes on, to a further target"
    if stop_reason == "exhausted":
        return "`sapwood steer add TEXT`, then `sapwood resume`, tries an idea of yours"
    return "`sapwood resume` goes on"
