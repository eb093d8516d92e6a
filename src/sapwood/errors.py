"""The errors that reach a user. Each message names the cause and, where there is one, the fix."""

from typing import Any


class SapwoodError(Exception):
    """Base of every error that Sapwood raises on purpose."""

    exit_code = 1

    def __init__(self, *args: object, screened: str | None = None) -> None:
        """Give `screened` if the message quotes a command that may have met held-out data."""
        super().__init__(*args)
        self._screened = screened

    @property
    def screened(self) -> str:
        """The message for an agent that steers a run. An error that was raised over another may quote that one."""
        error: BaseException | None = self
        while error:
            if isinstance(error, SapwoodError) and error._screened:
                return error._screened
            error = error.__context__
        return str(self)


class UsageError(SapwoodError):
    """A bad task, baseline or command line. Nothing has been spent."""

    exit_code = 2


class UnreadableRunError(UsageError):
    """A run's record is damaged, or was written by a newer Sapwood."""


class OutageError(SapwoodError):
    """A fault outside any hypothesis, such as a provider that is down. The run can be resumed."""


class RunFailedError(OutageError):
    """An outage stopped a run. `summary` is the run as it stands."""

    def __init__(self, summary: dict[str, Any]) -> None:
        super().__init__(summary["error"])
        self.summary = summary


class RunInterrupted(KeyboardInterrupt):
    """A signal stopped a run. `summary` is the run as it stands."""

    def __init__(self, summary: dict[str, Any]) -> None:
        super().__init__()
        self.summary = summary
