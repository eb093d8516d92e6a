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
# The seconds in each unit that a time with no named unit may have, the likeliest first.
GUESSED_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
TIME_WORDS = frozenset(["time", "runtime", "walltime", "cputime", "timing", "latency", "duration", "elapsed"])
# With one of these, the metric is derived from a time, and may well be negative.
DERIVED_WORDS = frozenset(["log", "ln", "delta", "diff", "change", "error", "loss", "neg"])
RATE_WORDS = frozenset(["per", "throughput", "speed", "speedup", "fps", "qps", "flops", "gflops", "tflops", "ops"])
FIXED_TIME_BENCHMARK = re.compile(r"autorange|-m timeit|pytest.benchmark|--benchmark|hyperfine|cargo bench|-bench\b")
PYTHON_IMPORT = re.compile(r"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)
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

    # By how much the score fell, and by how much the time of the process did.
    claimed: float
    shown: float
    # The wall time of the trunk's process.
    process: float
    # The trunk's score over the candidate's.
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
        """Whether the claim is false, and not just doubtful, if it does not show."""
        if self.excused:
            return False
        is_bulk_of_process = self.claimed >= CERTAIN_SHARE * self.process and not self.unit_is_guessed
        return is_bulk_of_process or self.ratio >= TOO_GOOD_RATIO


def is_time(metric: str, unit: str) -> bool:
    """`unit` is the one that the evaluator printed after the number, if any."""
    words = _words(metric)
    if words & DERIVED_WORDS:
        return False
    if unit in SECONDS_IN:
        return True
    if "score" in words:
        return False
    return any(word in TIME_WORDS or word in SECONDS_IN for word in words)


def is_rate(metric: str) -> bool:
    return bool(_words(metric) & RATE_WORDS)


def has_excuse(evaluator: str, added_code: str, saving: Saving) -> bool:
    """Whether a true saving could fail to show: the benchmark runs for a fixed time, or the change loads a library."""
    if FIXED_TIME_BENCHMARK.search(evaluator):
        return True
    libraries = set(PYTHON_IMPORT.findall(added_code)) - sys.stdlib_module_names
    loads_library = bool(libraries or OTHER_IMPORT.search(added_code))
    return loads_library and saving.claimed < LONGEST_LOADING


def saving_of(metric: str, unit: str, trunk: Sequence[Timed], candidate: Sequence[Timed]) -> Saving | None:
    """Compare the fastest evaluation of the trunk (before) with that of the candidate (after):

        claimed = (score before − score after) · seconds in the score's unit
        shown   = max(wall before − wall after, cpu before − cpu after)

    None where the process can't tell: the saving is too small, or the score is no part of the process's time.
    """
    before = _fastest(trunk)
    after = _fastest(candidate)
    possible_units = _possible_units(metric, unit)
    unit_seconds = _first_that_fits(possible_units, before)
    if unit_seconds is None or after.score <= 0:
        return None
    claimed = (before.score - after.score) * unit_seconds
    if claimed < max(SMALLEST_SAVING, SMALLEST_SHARE * before.wall):
        return None
    unit_is_guessed = unit_seconds != possible_units[0]
    is_steady = len(trunk) > 1 and _has_one_score(trunk) and _has_one_score(candidate)
    may_fit_by_chance = unit_is_guessed or claimed < SMALLEST_STEADY_SAVING
    if is_steady and may_fit_by_chance:
        return None
    # Work that is spread over more cores saves wall time alone, and a score may count processor time alone.
    shown = max(before.wall - after.wall, before.cpu - after.cpu)
    return Saving(
        claimed=claimed,
        shown=shown,
        process=before.wall,
        ratio=before.score / after.score,
        unit_is_guessed=unit_is_guessed,
    )


def _possible_units(metric: str, unit: str) -> Sequence[float]:
    """In seconds: the unit that is printed, or else one in the metric's name, or else the usual ones."""
    for word in (unit, *sorted(_words(metric))):
        if word in SECONDS_IN:
            return [SECONDS_IN[word]]
    return GUESSED_UNITS


def _first_that_fits(units: Sequence[float], evaluation: Timed) -> float | None:
    """What a process timed from inside can't have taken longer than the process."""
    process_seconds = max(evaluation.wall, evaluation.cpu)
    for unit_seconds in units:
        if evaluation.score * unit_seconds <= process_seconds:
            return unit_seconds
    return None


def _has_one_score(evaluations: Sequence[Timed]) -> bool:
    return len({evaluation.score for evaluation in evaluations}) == 1


def _fastest(evaluations: Sequence[Timed]) -> Timed:
    """The least of each figure, which need not come from the same evaluation."""
    return Timed(
        score=min(evaluation.score for evaluation in evaluations),
        wall=min(evaluation.wall for evaluation in evaluations),
        cpu=min(evaluation.cpu for evaluation in evaluations),
    )


def _words(metric: str) -> set[str]:
    """The words of a name in snake_case or camelCase."""
    return {word.lower() for word in WORD.findall(metric)}
