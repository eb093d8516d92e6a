"""The one policy for failed requests to a model: which failures pass, how long to wait, and how often to try."""

import asyncio
import logging
import math
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from sapwood.text import one_line

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Anthropic's status for "overloaded".
OVERLOADED = 529
RATE_LIMITS = (HTTPStatus.TOO_MANY_REQUESTS, OVERLOADED)
# Any other status below 500 says that the request itself is at fault.
PASSING_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
LONGEST_PAUSE_SECONDS = 300
NOTICE_CHARACTERS = 120


class RequestFailedError(Exception):
    """One try at a request has failed. Its text says why, in words for the user."""

    def __init__(self, why: str, *, status: int | None, retry_after: float | None, never_reached: bool) -> None:
        super().__init__(why)
        self.status = status
        # The seconds that the server asked us to wait.
        self.retry_after = retry_after
        # Nothing is at the address, and nothing has answered there before.
        self.never_reached = never_reached
        # The number of tries, once the policy has used them all up.
        self.exhausted_after: int | None = None


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """Waits as long as the server asks, or else twice as long after each failure."""

    retries: int = 6
    rate_limit_retries: int = 6
    # For a server that was never reached, whose address is probably wrong.
    first_contact_retries: int = 6

    first_pause_seconds: float = 1
    longest_backoff_seconds: float = math.inf
    # Up to this share is taken off a back-off at random, so that workers don't all come back at once.
    jitter: float = 0.0
    # If the server asks for more than the longest pause: whether to try again after that pause, or give up.
    shortens_long_retry_after: bool = False

    # A server that fails part of the way through its reply has already sent status 200.
    retries_broken_reply: bool = True
    retries_not_implemented: bool = False
    # If set, no other status is tried again.
    only_status: int | None = None

    async def run(
        self,
        name: str,
        try_once: Callable[[], Awaitable[T]],
        before_pause: Callable[[RequestFailedError, float], None] | None = None,
    ) -> T:
        """Call `try_once` until it returns. Its last `RequestFailedError` is raised when no further try is due.

        `name` is for the log. `before_pause` is given each failure that is waited out, and the seconds of the wait.
        """
        failures = 0
        while True:
            try:
                return await try_once()
            except RequestFailedError as failure:
                failures += 1
                if not self._may_pass(failure):
                    raise
                if failures > self._retries_for(failure):
                    failure.exhausted_after = failures
                    raise
                pause = self._pause(failure, failures)
                # The failure's text stays out of the log: a server may quote a held-out evaluation's request.
                logger.debug("%s: try %d failed (status %s); waiting %.1f s", name, failures, failure.status, pause)
                if before_pause:
                    before_pause(failure, pause)
            await asyncio.sleep(pause)

    def _may_pass(self, failure: RequestFailedError) -> bool:
        """Whether the same request may succeed after a wait that we are willing to make."""
        asks_too_long = failure.retry_after is not None and failure.retry_after > LONGEST_PAUSE_SECONDS
        if asks_too_long and not self.shortens_long_retry_after:
            return False
        status = failure.status
        if self.only_status is not None:
            return status == self.only_status
        if not status:
            return True
        if status == HTTPStatus.OK:
            return self.retries_broken_reply
        if status == HTTPStatus.NOT_IMPLEMENTED:
            return self.retries_not_implemented
        return status in PASSING_CLIENT_ERRORS or status >= HTTPStatus.INTERNAL_SERVER_ERROR

    def _retries_for(self, failure: RequestFailedError) -> int:
        if failure.never_reached:
            return self.first_contact_retries
        if failure.status in RATE_LIMITS:
            return self.rate_limit_retries
        return self.retries

    def _pause(self, failure: RequestFailedError, failures: int) -> float:
        if failure.retry_after is not None:
            return min(failure.retry_after, LONGEST_PAUSE_SECONDS)
        backoff = min(self.longest_backoff_seconds, self.first_pause_seconds * 2.0 ** (failures - 1))
        if self.jitter:
            backoff *= random.uniform(1 - self.jitter, 1)
        return min(backoff, LONGEST_PAUSE_SECONDS)


# Sapwood's own requests.
CLIENT_RETRIES = RetryPolicy(
    rate_limit_retries=10,
    first_contact_retries=3,
    first_pause_seconds=0.5,
    longest_backoff_seconds=60,
    jitter=0.25,
    shortens_long_retry_after=True,
    retries_broken_reply=False,
    retries_not_implemented=True,
)
# Requests that are relayed for a coding agent, and for an evaluation command.
CODING_AGENT_RETRIES = RetryPolicy()
EVALUATION_RETRIES = RetryPolicy(first_contact_retries=0)
# The trivial request that shows whether an evaluation's server works at all.
GREETING_RETRIES = RetryPolicy(only_status=HTTPStatus.TOO_MANY_REQUESTS)


def retry_notice(name: str, failure: RequestFailedError, pause: float) -> str:
    """What the user is told before a pause."""
    return f"{name}: {one_line(str(failure), NOTICE_CHARACTERS)}; trying again in {pause:.0f} s"
