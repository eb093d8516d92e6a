"""What a task asks of the gate."""

import re

from sapwood.search.gate.history import Goal
from sapwood.search.timing import is_rate, is_time
from sapwood.task.schema import Task

MAY_BE_TIMING = re.compile(r"time|sec|latency|duration|elapsed|throughput|speed|flops|(\b|_)([mnu]?s|fps|qps)\b", re.I)
MOST_REPEATS = 20


def goal_of(task: Task) -> Goal:
    wanted = task.gate.min_gain
    return Goal(
        maximize=task.maximize,
        split=task.evaluate.gate_split,
        min_gain=float(wanted.removesuffix("%")) / 100 if isinstance(wanted, str) else wanted,
        relative=isinstance(wanted, str),
        is_timing=_is_timing(task),
        max_repeats=min(task.gate.max_repeats or MOST_REPEATS, MOST_REPEATS),
    )


def is_timed(task: Task, *, varies: bool) -> bool:
    """Whether an evaluation gets the machine to itself. Any score that varies may be a timing, so that is safest."""
    if task.evaluate.timed is not None:
        return task.evaluate.timed
    return varies or bool(MAY_BE_TIMING.search(task.metric))


def _is_timing(task: Task) -> bool:
    if task.evaluate.timed is not None:
        return task.evaluate.timed
    return bool(MAY_BE_TIMING.search(task.metric)) and (is_time(task.metric, "") or is_rate(task.metric))
