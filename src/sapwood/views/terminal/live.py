"""The live view of a run in a terminal: progress lines scroll above a panel that is redrawn in place."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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
from sapwood.views.terminal.text import harmless

MAX_WORKERS = 8
AMOUNTS: dict[str, Callable[[float], str]] = {
    "attempts": "{:,}".format,
    "tokens": "{:,}".format,
    "usd": "${:.2f}".format,
    "time": duration,
}


@contextmanager
def watching() -> Iterator[tuple[Callable[[str], None], Listener]]:
    """Yields `progress` and `watch` for `sapwood.run`. Drawing happens in a thread of its own."""
    console, view = Console(stderr=True, markup=False, emoji=False, highlight=False), LiveView()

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
        self._clock = (0.0, 0.0)
        self._insights: deque[tuple[str, str]] = deque(maxlen=3)

    def watch(self, state: RunState, event: events.Event | events.Notice) -> None:
        self._state = state
        if not isinstance(event, events.Notice):
            self._clock = (state.now, time.monotonic())
        if isinstance(event, events.HandedIn) and event.insight:
            self._insights.appendleft((event.node, event.insight))
        elif isinstance(event, events.Reflected):
            for node in event.nodes:
                if node in event.insights and all(node != each for each, _ in self._insights):
                    self._insights.appendleft((node, event.insights[node]))

    def draw(self) -> RenderableType:
        """The loop goes on changing the state, so each collection is copied, in one step, before it is read."""
        if (state := self._state) is None:
            return Group()
        paused = state.steering.paused
        now = self._clock[0] + (0 if paused else time.monotonic() - self._clock[1])
        rows = Table.grid(Column(style="dim", no_wrap=True), Column(ratio=1), padding=(0, 2), expand=True)
        rows.add_row("best", _best(state))
        total, limits = state.ledger.total, state.ledger.limits
        shares = limits.shares(total, now)
        for name, used in zip(AMOUNTS, (total.attempts, total.tokens, total.usd, now), strict=True):
            if name in shares:
                bar = Table.grid(padding=(0, 2))
                filled = ProgressBar(1, shares[name], 24, complete_style="green", finished_style="yellow")
                bar.add_row(filled, _cell(f"{AMOUNTS[name](used)} of {AMOUNTS[name](getattr(limits, name))}"))
                rows.add_row(name, bar)
            elif used:
                rows.add_row(name, _cell(AMOUNTS[name](used)))
        running = [node for node in list(state.tree.running.values()) if node.id in state.attempts]
        for node in running[:MAX_WORKERS]:
            doing = f"{_doing(state, node)}, {duration(now - state.attempts[node.id].started_at)}"
            rows.add_row("working", _cell(node.hypothesis, f"{one_line(node.id, 20)}: {doing}", "yellow"))
        if len(running) > MAX_WORKERS:
            rows.add_row("", _cell(f"and {len(running) - MAX_WORKERS} more"))
        elif not running and not paused:
            rows.add_row("working", _cell(_between_attempts(state, shares)))
        for node_id, insight in list(self._insights):
            rows.add_row("learned", _cell(insight, f"{one_line(node_id, 20)}:", "cyan"))
        # Attempts are charged as they start, so the pace is that of the finished ones.
        used = max((shares | {"attempts": len(state.tree.finished) / (limits.attempts or float("inf"))}).values())
        left = f"about {duration(now * max(0, 1 - used) / used)} left" if used and state.tree.finished else ""
        title = Text("PAUSED: `sapwood steer continue` goes on" if paused else left, "bold")
        hint = Text("`sapwood ui` shows more; Ctrl-C stops, and can be resumed")
        return Panel(rows, title=title, title_align="left", subtitle=hint, subtitle_align="right", border_style="dim")


def _best(state: RunState) -> Text:
    tree = state.tree
    if tree.root.dev is None or tree.trunk.dev is None:
        return _cell("no score yet")
    change = f" ({(tree.trunk.dev - tree.root.dev) / abs(tree.root.dev):+.1%})" if tree.root.dev else ""
    against = f"on dev, from {number(tree.root.dev)}{change} in {count(len(state.merged), 'merge')}"
    score = f"{one_line(state.task['metric'], 30)} {number(tree.trunk.dev)}"
    return _cell(against if state.merged else "on dev, the baseline", score, "bold green" if state.merged else "bold")


def _doing(state: RunState, node: Node) -> str:
    attempt = state.attempts[node.id]
    if node.id in state.steering.awaiting:
        return "waits for your approval"
    if attempt.handed_in:
        return "in review" if attempt.evidence else "at the gate"
    return f"round {len(node.rounds) + 1}"


def _between_attempts(state: RunState, shares: dict[str, float]) -> str:
    if state.tree.root.dev is None:
        return "scoring the baseline"
    if state.steering.awaiting:
        return "waiting for your approval"
    return "finishing, and measuring the gain afresh" if max(shares.values()) >= 1 else "the coordinator is thinking"


def _cell(text: str, lead: str = "", style: str = "") -> Text:
    parts = ((harmless(f"{lead}  ") if lead else "", style), harmless(one_line(text, 300)))
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")
