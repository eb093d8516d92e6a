"""What ends a tool call or a request early."""

# In place of a limit, when a search of the sources has nothing more to show.
NO_MORE_RESULTS = "no more results"


class RefusedError(Exception):
    """A file operation that an agent may not do, or that makes no sense. The agent is told why."""


class BudgetSpentError(Exception):
    """The next request would pass a limit. The argument names it."""
