"""What an error from a provider means for the request that caused it."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from http import HTTPStatus

from pydantic_ai import exceptions

from sapwood.task.secrets import Secrets
from sapwood.text import one_line

# A reply that can't be parsed is a ValueError.
PROVIDER_ERRORS = (exceptions.AgentRunError, exceptions.UserError, ValueError)
MESSAGE_CHARACTERS = 400

REFUSES_TOOLS = re.compile(r"\btools?\b|tool[_ -](choice|call|use)|function[_ -]call", re.IGNORECASE)
TOO_LONG = re.compile(r"context.{0,20}(length|size|window)|too (long|many tokens)", re.IGNORECASE)
TOO_LONG_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
INVALID_REQUEST_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
REJECTION_STATUSES = (*INVALID_REQUEST_STATUSES, HTTPStatus.NOT_FOUND, HTTPStatus.NOT_IMPLEMENTED)


class FaultKind(Enum):
    # The conversation does not fit in the model's context window.
    TOO_LONG = auto()
    KEY_REFUSED = auto()
    # No wait will help: the quota is spent, or the model can't do what was asked.
    PERMANENT = auto()
    # The request never arrived.
    UNREACHABLE = auto()
    # The retry policy judges it by its status.
    OTHER = auto()


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    status: int | None
    # What the provider said, in one line and without secrets.
    message: str
    # The message after the status or the error's name.
    description: str
    retry_after: float | None
    # Whether the request's form was turned down, so that a simpler one may work.
    rejects_request: bool
    refuses_tools: bool


def classify(error: Exception, secrets: Secrets) -> Fault:
    status = _status(error)
    body = getattr(error, "body", None) or error
    message = secrets.redact(one_line(str(body), MESSAGE_CHARACTERS))
    label = f"HTTP {status}" if status else type(error).__name__
    rejects_request = status in REJECTION_STATUSES or isinstance(error, exceptions.UserError)
    may_be_about_tools = rejects_request or status == HTTPStatus.INTERNAL_SERVER_ERROR
    return Fault(
        kind=_kind(error, message),
        status=status,
        message=message,
        description=f"{label}: {message}",
        retry_after=getattr(error, "retry_after", None),
        rejects_request=rejects_request,
        refuses_tools=may_be_about_tools and REFUSES_TOOLS.search(message) is not None,
    )


def is_invalid_request(error: Exception) -> bool:
    return _status(error) in INVALID_REQUEST_STATUSES


def is_unbilled(error: Exception) -> bool:
    """A request that never arrived, or was turned down before the model ran, is not billed."""
    if _is_unreachable(error):
        return True
    status = _status(error)
    return status is not None and HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR


def _kind(error: Exception, message: str) -> FaultKind:
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return FaultKind.TOO_LONG
    if _status(error) in TOO_LONG_STATUSES and TOO_LONG.search(message):
        return FaultKind.TOO_LONG
    if isinstance(error, exceptions.ModelAuthenticationError):
        return FaultKind.KEY_REFUSED
    if isinstance(error, exceptions.ModelQuotaExceededError | exceptions.UserError):
        return FaultKind.PERMANENT
    if _is_unreachable(error):
        return FaultKind.UNREACHABLE
    return FaultKind.OTHER


def _status(error: Exception) -> int | None:
    return getattr(error, "status_code", None)


def _is_unreachable(error: Exception) -> bool:
    return isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect")
