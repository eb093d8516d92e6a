"""Best score against spend as SVG: a panel for each task, and a line for each arm."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from sapwood.search.gate.stats import steady
from sapwood.store.documents import Json
from sapwood.text import count, one_line
from sapwood.views.terminal.text import harmless

# Pixels, from a panel's top left corner. LEFT to BOTTOM are the edges of the area that the lines are drawn in.
WIDTH = 760
LEFT = 90
RIGHT = 720
TOP = 45
BOTTOM = 325
TITLE_Y = 25
SPEND_TICKS_Y = BOTTOM + 20
SPEND_LABEL_Y = BOTTOM + 40
SCORE_TICKS_X = LEFT - 8
LEGEND_Y = 385
LEGEND_ROW_HEIGHT = 20
LEGEND_LINE_WIDTH = 36
LEGEND_TEXT_X = LEFT + 44
# Text sits on its y, so it is lowered by this much to be level with a line.
TEXT_DROP = 4

# As many as fit the width.
TASK_CHARACTERS = 28
METRIC_CHARACTERS = 20
ARM_CHARACTERS = 70

# Okabe and Ito's colours, which most colour-blind readers can tell apart. Dashes differ too, for lines that overlap.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("none", "9 4", "3 3", "12 3 3 3")

STEPS_PER_AXIS = 8
# Allowances for floating-point error, in steps, so that a range which ends on a round number gets no extra tick.
SPAN_SLACK = 0.001
END_SLACK = 1e-9


@dataclass(frozen=True)
class _Axes:
    """Turns a spend and a score into pixels. Each axis runs from its first tick to its last."""

    spend_ticks: list[float]
    score_ticks: list[float]

    def x(self, spend: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * spend / self.spend_ticks[-1], 1)

    def y(self, score: float) -> float:
        lowest = self.score_ticks[0]
        highest = self.score_ticks[-1]
        return round(BOTTOM - (BOTTOM - TOP) * (score - lowest) / (highest - lowest), 1)


def plot(tasks: list[Json]) -> str:
    panel_height = LEGEND_Y + LEGEND_ROW_HEIGHT * len(tasks[0]["arms"])
    panels = []
    for index, task in enumerate(tasks):
        panels.append(f'<g transform="translate(0 {index * panel_height})">{"".join(_panel(task))}</g>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{panel_height * len(tasks)}" font-size="13" '
        f'font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>{"".join(panels)}</svg>\n'
    )


def _panel(task: Json) -> Iterator[str]:
    axes = _axes_around(task["arms"])
    name = one_line(task["task"], TASK_CHARACTERS)
    metric = one_line(task["metric"], METRIC_CHARACTERS)
    better = "higher" if task["direction"] == "maximize" else "lower"
    yield _text(LEFT, TITLE_Y, f"{name}: mean best {metric} on dev ({better} is better)")
    yield _text((LEFT + RIGHT) / 2, SPEND_LABEL_Y, f"{task['resource']} spent by a run", "middle")
    yield from _grid(axes, task["resource"])
    for index, arm in enumerate(task["arms"]):
        yield from _line_and_legend(axes, arm, index)


def _axes_around(arms: list[Json]) -> _Axes:
    spends = []
    scores = []
    for arm in arms:
        for spend, score in arm["curve"]:
            spends.append(spend)
            scores.append(score)
    return _Axes(_ticks(0, max(spends) or 1), _ticks(min(scores), max(scores)))


def _grid(axes: _Axes, resource: str) -> Iterator[str]:
    for tick in axes.spend_ticks:
        if resource == "attempts" and not tick.is_integer():
            continue
        yield f'<path d="M{axes.x(tick)} {TOP}V{BOTTOM}" stroke="#ddd"/>'
        yield _text(axes.x(tick), SPEND_TICKS_Y, f"{tick:,.10g}", "middle")
    for tick in axes.score_ticks:
        yield f'<path d="M{LEFT} {axes.y(tick)}H{RIGHT}" stroke="#ddd"/>'
        yield _text(SCORE_TICKS_X, axes.y(tick) + TEXT_DROP, f"{tick:,.10g}", "end")


def _line_and_legend(axes: _Axes, arm: Json, index: int) -> Iterator[str]:
    colour = COLOURS[index % len(COLOURS)]
    dashes = DASHES[index % len(DASHES)]
    style = f'fill="none" stroke-width="2" stroke="{colour}" stroke-dasharray="{dashes}"'
    if curve := arm["curve"]:
        _, first_score = curve[0]
        steps = "".join(f"H{axes.x(spend)}V{axes.y(score)}" for spend, score in curve[1:])
        yield f'<path d="M{LEFT} {axes.y(first_score)}{steps}" {style}/>'
    row_y = LEGEND_Y + LEGEND_ROW_HEIGHT * index
    label = f"{one_line(arm['arm'], ARM_CHARACTERS)} ({count(arm['seeds'], 'seed')})"
    yield f'<path d="M{LEFT} {row_y}h{LEGEND_LINE_WIDTH}" {style}/>'
    yield _text(LEGEND_TEXT_X, row_y + TEXT_DROP, label)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose a range. A range of one value is first widened by a tenth each way, or by 1 at 0."""
    if steady([low, high]):
        margin = abs(low) / 10 or 1
        low -= margin
        high += margin
    step = _round_step(high - low)
    first = math.floor(low / step + END_SLACK)
    last = math.ceil(high / step - END_SLACK)
    return [step * multiple for multiple in range(first, last + 1)]


def _round_step(span: float) -> float:
    """The least step of 1, 2 or 5 times a power of ten that covers `span` in `STEPS_PER_AXIS` steps."""
    power = 10.0 ** math.floor(math.log10(span / STEPS_PER_AXIS))
    for factor in (1, 2, 5):
        step = power * factor
        if step * (STEPS_PER_AXIS + SPAN_SLACK) >= span:
            return step
    return power * 10


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(harmless(text))}</text>\n'
