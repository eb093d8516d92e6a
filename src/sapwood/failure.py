"""Why a candidate has no score. Code decides by `cause` and `command`, so the words are free to change."""

from dataclasses import dataclass
from enum import StrEnum

# The task's commands that may meet held-out data. What they print is never for agents.
HELD_OUT_COMMANDS = ("test", "final", "produce", "setup")


class Cause(StrEnum):
    """The values are stored with runs."""

    # The command exited with an error.
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    # The command worked, and reported nothing under the metric's name.
    NO_VALUE = "no_value"
    # The score or the evaluation's files look tampered with.
    FORGED = "forged"
    # A change to a file that is protected, hidden or not editable.
    FORBIDDEN_CHANGE = "forbidden_change"
    OTHER = "other"


@dataclass(frozen=True)
class Failure:
    text: str
    cause: Cause = Cause.OTHER
    # Which of the task's commands failed, if one did.
    command: str | None = None
    # With `NO_VALUE`: the names under which it did report numbers.
    names_reported: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text

    @property
    def is_held_out(self) -> bool:
        return self.command in HELD_OUT_COMMANDS

    @property
    def screened(self) -> str:
        """As an agent that steers the run may read it."""
        return withheld(self.command) if self.is_held_out else self.text


def withheld(command: str | None) -> str:
    """What stands in for the output of a command that may have met held-out data."""
    advice = "ask the user to look, with `sapwood doctor` or `status`"
    return f"The {command} command failed. Its output is held out: {advice}."
