"""What one evaluation gave."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from sapwood.execution.scores import Form
from sapwood.failure import Cause, Failure
from sapwood.search.budget import Spend

Charge = Callable[[Spend], None]
Admit = Callable[[], AbstractAsyncContextManager[object]]


@dataclass(frozen=True)
class BaselineBehaviour:
    """What the baseline's evaluation did on a split. A candidate's may do that, and no more."""

    form: Form | None = None
    # Tracked files that it wrote to, and the files that `produce` made.
    touched: Sequence[str] = ()
    outputs: Sequence[str] = ()
    grades_with_hidden: bool = False
    # Whether its score was a time, and above zero.
    took_time: bool = False
    # The kinds of ignored file that it wrote. Version 0.1 did not record them.
    wrote_ignored: Sequence[str] | None = None


@dataclass
class Reading:
    """A score or a failure, never both."""

    score: float | None = None
    failure: Failure | None = None
    items: dict[str, float] | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    feedback: str = ""
    log: str = ""
    seconds: float = 0.0
    # Of its commands alone, as the sandbox measured them.
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    timed_out: bool = False
    killed: bool = False
    # What it spent at the task's model server.
    tokens: int = 0
    usd: float = 0.0
    behaviour: BaselineBehaviour = BaselineBehaviour()
    # In a run: its seed, and the stretch of measurements that it was part of.
    seed: int = 0
    sitting: str = ""

    def to_json(self) -> dict[str, Any]:
        # Not `asdict` of the whole, which would copy every item.
        stored = dict(vars(self))
        stored["habits"] = asdict(stored.pop("behaviour"))
        stored["failure"] = self.failure.text if self.failure else None
        stored["cause"] = self.failure.cause if self.failure else None
        stored["failed_command"] = self.failure.command if self.failure else None
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = dict(stored)
        behaviour = dict(fields.pop("habits"))
        if behaviour["form"]:
            behaviour["form"] = Form(**behaviour["form"])
        cause = fields.pop("cause")
        command = fields.pop("failed_command")
        if fields["failure"]:
            fields["failure"] = Failure(fields["failure"], Cause(cause), command)
        return cls(**fields, behaviour=BaselineBehaviour(**behaviour))
