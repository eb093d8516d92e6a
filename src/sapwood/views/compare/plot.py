"""Best score against spend as SVG: a panel for each task, and a line for each arm."""

import math
from collections.abc import Iterator
from html import escape
from itertools import cycle

from sapwood.search.gate.stats import steady
from sapwood.store.record import Json
from sapwood.text import count, one_line
from sapwood.views.terminal.text import harmless

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 90, 720, 45, 325
LEGEND, ROW = 385, 20
# Okabe and Ito's colours, which most colour-blind readers can tell apart. Dashes differ too, for lines that overlap.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("none", "9 4", "3 3", "12 3 3 3")


def plot(tasks: list[Json]) -> str:
    height = LEGEND + ROW * len(tasks[0]["arms"])
    panels = (f'<g transform="translate(0 {n * height})">{"".join(_panel(task))}</g>' for n, task in enumerate(tasks))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height * len(tasks)}" font-size="13" '
        f'font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>{"".join(panels)}</svg>\n'
    )


def _panel(task: Json) -> Iterator[str]:
    spends, scores = zip(*(point for arm in task["arms"] for point in arm["curve"]), strict=True)
    across, up = _ticks(0, max(spends) or 1), _ticks(min(scores), max(scores))

    def x(spend: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * spend / across[-1], 1)

    def y(score: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (score - up[0]) / (up[-1] - up[0]), 1)

    better = "higher" if task["direction"] == "maximize" else "lower"
    yield _text(
        LEFT, 25, f"{one_line(task['task'], 28)}: mean best {one_line(task['metric'], 20)} on dev ({better} is better)"
    )
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 40, f"{task['resource']} spent by a run", "middle")
    for tick in (each for each in across if task["resource"] != "attempts" or each.is_integer()):
        yield f'<path d="M{x(tick)} {TOP}V{BOTTOM}" stroke="#ddd"/>'
        yield _text(x(tick), BOTTOM + 20, f"{tick:,.10g}", "middle")
    for tick in up:
        yield f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#ddd"/>'
        yield _text(LEFT - 8, y(tick) + 4, f"{tick:,.10g}", "end")
    for n, (arm, colour, dashes) in enumerate(zip(task["arms"], cycle(COLOURS), cycle(DASHES))):
        pen = f'fill="none" stroke-width="2" stroke="{colour}" stroke-dasharray="{dashes}"'
        if curve := arm["curve"]:
            steps = "".join(f"H{x(spend)}V{y(score)}" for spend, score in curve[1:])
            yield f'<path d="M{LEFT} {y(curve[0][1])}{steps}" {pen}/>'
        yield f'<path d="M{LEFT} {LEGEND + ROW * n}h36" {pen}/>'
        yield _text(LEFT + 44, LEGEND + ROW * n + 4, f"{one_line(arm['arm'], 70)} ({count(arm['seeds'], 'seed')})")


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose a range."""
    if steady([low, high]):
        low, high = low - (margin := abs(low) / 10 or 1), high + margin
    unit = 10.0 ** math.floor(math.log10((high - low) / 8))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 8.001 >= high - low)
    return [step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(harmless(text))}</text>\n'
