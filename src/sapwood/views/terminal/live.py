"""The live view of a run in a terminal: progress lines scroll above a panel that is redrawn in place."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.store.state import Listener, RunState
from sapwood.text import count, duration, number, one_line
from sapwood.views.stage import stage
from sapwood.views.terminal.text import harmless

MAX_WORKERS = 8
MAX_INSIGHTS = 3
ID_WIDTH = 20
BAR_WIDTH = 24
AMOUNT_FORMATS: dict[str, Callable[[float], str]] = {
    "attempts": "{:,}".format,
    "tokens": "{:,}".format,
    "usd": "${:.2f}".format,
    "evaluations": "{:,}".format,
    "time": duration,
}


class _Clock(NamedTuple):
    """The run's clock and the machine's, at the last event."""

    run_seconds: float
    monotonic: float


class _Insight(NamedTuple):
    node: str
    text: str


@contextmanager
def watching() -> Iterator[tuple[Callable[[str], None], Listener]]:
    """Yields `progress` and `watch` for `sapwood.run`. Drawing happens in a thread of its own."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    view = LiveView()

    def progress(text: str) -> None:
        # A terminal that has gone away must not end an hours-long run.
        with suppress(OSError):
            console.print(harmless(text), soft_wrap=True)

    live = Live(console=console, get_renderable=view.draw, refresh_per_second=2, transient=True, redirect_stdout=False)
    live.start()
    try:
        yield progress, view.watch
    finally:
        with suppress(OSError):
            live.stop()


class LiveView:
    def __init__(self) -> None:
        self._state: RunState | None = None
        self._clock = _Clock(0.0, 0.0)
        # Newest first.
        self._insights: deque[_Insight] = deque(maxlen=MAX_INSIGHTS)

    def watch(self, state: RunState, event: events.Event | events.Notice) -> None:
        self._state = state
        if not isinstance(event, events.Notice):
            self._clock = _Clock(state.now, time.monotonic())
        if isinstance(event, events.HandedIn) and event.insight:
            self._insights.appendleft(_Insight(event.node, event.insight))
        elif isinstance(event, events.Reflected):
            self._add_reflections(event)

    def draw(self) -> RenderableType:
        """The loop goes on changing the state, so each collection is copied, in one step, before it is read."""
        state = self._state
        if state is None:
            return Group()
        paused = state.steering.paused
        now = self._run_seconds(paused=paused)
        shares = state.ledger.limits.shares(state.ledger.total, now)

        rows = Table.grid(Column(style="dim", no_wrap=True), Column(ratio=1), padding=(0, 2), expand=True)
        rows.add_row("best", _best_score(state))
        _add_budget_rows(rows, state, shares, now)
        running = [node for node in list(state.tree.running.values()) if node.id in state.attempts]
        if running:
            _add_worker_rows(rows, state, running, now)
        elif not paused:
            rows.add_row("working", _cell(_between_attempts(state, shares)))
        for insight in list(self._insights):
            rows.add_row("learned", _cell(insight.text, f"{one_line(insight.node, ID_WIDTH)}:", "cyan"))

        if paused:
            title = Text("PAUSED: `sapwood steer continue` goes on", "bold")
        else:
            title = Text(_time_left(state, shares, now), "bold")
        hint = Text("`sapwood ui` shows more; Ctrl-C stops, and can be resumed")
        return Panel(rows, title=title, title_align="left", subtitle=hint, subtitle_align="right", border_style="dim")

    def _add_reflections(self, event: events.Reflected) -> None:
        for node in event.nodes:
            is_shown = any(insight.node == node for insight in self._insights)
            if node in event.insights and not is_shown:
                self._insights.appendleft(_Insight(node, event.insights[node]))

    def _run_seconds(self, *, paused: bool) -> float:
        clock = self._clock
        if paused:
            return clock.run_seconds
        return clock.run_seconds + (time.monotonic() - clock.monotonic)


def _best_score(state: RunState) -> Text:
    baseline = state.tree.root.dev
    best = state.tree.trunk.dev
    if baseline is None or best is None:
        return _cell("no score yet")
    score = f"{one_line(state.task['metric'], 30)} {number(best)}"
    if not state.merged:
        return _cell("on dev, the baseline", score, "bold")
    start = number(baseline)
    if baseline:
        start += f" ({(best - baseline) / abs(baseline):+.1%})"
    return _cell(f"on dev, from {start} in {count(len(state.merged), 'merge')}", score, "bold green")


def _add_budget_rows(rows: Table, state: RunState, shares: dict[str, float], now: float) -> None:
    total = state.ledger.total
    limits = state.ledger.limits
    amounts = {
        "attempts": total.attempts,
        "tokens": total.tokens,
        "usd": total.usd,
        "evaluations": total.evaluations,
        "time": now,
    }
    for name, used in amounts.items():
        show = AMOUNT_FORMATS[name]
        if name in shares:
            limit = getattr(limits, name)
            rows.add_row(name, _bar(shares[name], f"{show(used)} of {show(limit)}"))
        elif used:
            rows.add_row(name, _cell(show(used)))


def _bar(share: float, caption: str) -> Table:
    filled = ProgressBar(total=1, completed=share, width=BAR_WIDTH, complete_style="green", finished_style="yellow")
    bar = Table.grid(padding=(0, 2))
    bar.add_row(filled, _cell(caption))
    return bar


def _add_worker_rows(rows: Table, state: RunState, running: list[Node], now: float) -> None:
    for node in running[:MAX_WORKERS]:
        elapsed = duration(now - state.attempts[node.id].started_at)
        lead = f"{one_line(node.id, ID_WIDTH)}: {stage(state, node)}, {elapsed}"
        rows.add_row("working", _cell(node.hypothesis, lead, "yellow"))
    if len(running) > MAX_WORKERS:
        rows.add_row("", _cell(f"and {len(running) - MAX_WORKERS} more"))


def _between_attempts(state: RunState, shares: dict[str, float]) -> str:
    if state.tree.root.dev is None:
        return "scoring the baseline"
    if state.steering.awaiting:
        return "waiting for your approval"
    if max(shares.values()) >= 1:
        return "finishing, and measuring the gain afresh"
    return "the coordinator is thinking"


def _time_left(state: RunState, shares: dict[str, float], now: float) -> str:
    """How long the scarcest resource will last at the pace so far."""
    finished = len(state.tree.finished)
    # Attempts are charged as they start, so the pace is that of the finished ones.
    attempt_limit = state.ledger.limits.attempts
    finished_share = finished / attempt_limit if attempt_limit else 0.0
    used = max((shares | {"attempts": finished_share}).values())
    if not finished or not used:
        return ""
    return f"about {duration(now * max(0, 1 - used) / used)} left"


def _cell(text: str, lead: str = "", lead_style: str = "") -> Text:
    if lead:
        lead = harmless(f"{lead}  ")
    return Text.assemble((lead, lead_style), harmless(one_line(text, 300)), no_wrap=True, overflow="ellipsis")
