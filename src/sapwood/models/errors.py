"""What ends a tool call or a request early."""


class RefusedError(Exception):
    """A file operation that an agent may not do, or that makes no sense. The agent is told why."""


class BudgetSpentError(Exception):
    """The next request would pass a limit. The argument names it."""
