"""Metrics that are times: whether a saving that the evaluator claims shows in the time of its own process.

Code that is timed from inside its process can move its work past the clock, as by returning a generator. The
process as a whole then takes as long as before, and the sandbox measures that from outside.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("minute", "minutes"), 60.0),
}
TIME_WORDS = frozenset(["time", "runtime", "walltime", "cputime", "timing", "latency", "duration", "elapsed"])
# With one of these, the metric is derived from a time, and may well be negative.
DERIVED_WORDS = frozenset(["log", "ln", "delta", "diff", "change", "error", "loss", "neg"])
RATE_WORDS = frozenset(["per", "throughput", "speed", "speedup", "fps", "qps", "flops", "gflops", "tflops", "ops"])
FIXED_TIME_BENCHMARK = re.compile(r"autorange|-m timeit|pytest.benchmark|--benchmark|hyperfine|cargo bench|-bench\b")
IMPORT = re.compile(r"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)
OTHER_IMPORT = re.compile(r"^\s*#\s*include\s*<|\brequire\(", re.MULTILINE)
WORD = re.compile(r"[A-Z]?[a-zµμ]+|[A-Z]+(?![a-z])")

# The clock of a process is too coarse to speak of smaller savings: in seconds, and as a share of its time.
SMALLEST_SAVING = 0.005
SMALLEST_SHARE = 0.1
# A score that never varies is rounded or simulated. Only a large one is unlikely to fit its process by chance.
SMALLEST_STEADY_SAVING = 0.1
# In seconds, about the most that importing or compiling a library adds to a process.
LONGEST_LOADING = 5.0
# A benchmark that repeats for a fixed time shows no saving at all. One call is a small part of it, so a saving
# under this share is only doubted, unless it is also too good to be true.
CERTAIN_SHARE = 0.25
TOO_GOOD_RATIO = 20
# Of the claimed saving: the part that must show, and the part that settles it at the first look.
MUST_SHOW = 1 / 3
PLAINLY_SHOWS = 2 / 3


class Timed(NamedTuple):
    """One evaluation: the score that it reported, and the seconds that its processes took."""

    score: float
    wall: float
    cpu: float


@dataclass(frozen=True)
class Saving:
    """In seconds. Load only ever adds time, so each side counts with its fastest evaluation."""

    claimed: float
    shown: float
    process: float
    ratio: float
    unit_is_guessed: bool
    excused: bool = False

    @property
    def shows(self) -> bool:
        return self.shown >= MUST_SHOW * self.claimed

    @property
    def plainly_shows(self) -> bool:
        return self.shown >= PLAINLY_SHOWS * self.claimed

    @property
    def must_show(self) -> bool:
        is_bulk_of_process = self.claimed >= CERTAIN_SHARE * self.process and not self.unit_is_guessed
        return not self.excused and (is_bulk_of_process or self.ratio >= TOO_GOOD_RATIO)


def is_time(metric: str, unit: str) -> bool:
    """`unit` is the one that the evaluator printed after the number, if any."""
    words = _words(metric)
    if words & DERIVED_WORDS:
        return False
    return unit in SECONDS_IN or ("score" not in words and bool(words & (TIME_WORDS | SECONDS_IN.keys())))


def is_rate(metric: str) -> bool:
    return bool(_words(metric) & RATE_WORDS)


def has_excuse(evaluator: str, added_code: str, saving: Saving) -> bool:
    """Whether a true saving could fail to show: the benchmark runs for a fixed time, or the change loads a library."""
    if FIXED_TIME_BENCHMARK.search(evaluator):
        return True
    modules = set(IMPORT.findall(added_code)) - sys.stdlib_module_names
    return saving.claimed < LONGEST_LOADING and bool(modules or OTHER_IMPORT.search(added_code))


def saving_of(metric: str, unit: str, trunk: Sequence[Timed], candidate: Sequence[Timed]) -> Saving | None:
    """None where the process can't tell: the saving is too small, or the score is no part of the process's time."""
    before, after = _fastest(trunk), _fastest(candidate)
    named = [SECONDS_IN[word] for word in (unit, *sorted(_words(metric))) if word in SECONDS_IN]
    scales = named[:1] or [1.0, 1e-3, 1e-6, 1e-9]
    process = max(before.wall, before.cpu)
    scale = next((each for each in scales if before.score * each <= process), None)
    if scale is None or after.score <= 0:
        return None
    claimed = (before.score - after.score) * scale
    if claimed < max(SMALLEST_SAVING, SMALLEST_SHARE * before.wall):
        return None
    unit_is_guessed = scale != scales[0]
    never_varies = len({each.score for each in trunk}) == 1 and len({each.score for each in candidate}) == 1
    if never_varies and len(trunk) > 1 and (unit_is_guessed or claimed < SMALLEST_STEADY_SAVING):
        return None
    # Work that is spread over more cores saves wall time alone, and a score may count processor time alone.
    shown = max(before.wall - after.wall, before.cpu - after.cpu)
    return Saving(claimed, shown, before.wall, before.score / after.score, unit_is_guessed)


def _fastest(evaluations: Sequence[Timed]) -> Timed:
    return Timed(*map(min, zip(*evaluations, strict=True)))


def _words(metric: str) -> set[str]:
    return {word.lower() for word in WORD.findall(metric)}
