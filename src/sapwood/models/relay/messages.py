"""The HTTP requests and replies that pass through the relay."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any, Self

from sapwood.text import one_line

Json = dict[str, Any]

# No statuses of HTTP's own: the server gave no answer, or the request never reached it.
UNANSWERED = 598
UNREACHED = 599
# How much of a failed reply the user is shown.
SHOWN_CHARACTERS = 400
EVENT_PREFIX = b"data:"
# These describe one connection or one encoding of the body, or hold a credential.
HEADERS_NOT_PASSED_ON = {
    "host",
    "connection",
    "keep-alive",
    "expect",
    "content-length",
    "transfer-encoding",
    "content-encoding",
    "accept-encoding",
    "authorization",
    "x-api-key",
    "set-cookie",
}


@dataclass(frozen=True)
class HttpRequest:
    # The path with its query.
    target: str
    headers: dict[str, str]
    body: bytes
    # Whether the caller has stopped waiting.
    abandoned: Callable[[], bool]

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


@dataclass(frozen=True)
class HttpReply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, status: int, content: Json) -> Self:
        return cls(status, json.dumps(content).encode(), {"content-type": "application/json"})

    @classmethod
    def refusal(cls, status: int, message: str) -> Self:
        return cls.from_json(status, {"error": {"message": message}})

    @property
    def refuses_key(self) -> bool:
        return self.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)

    @property
    def retry_after(self) -> int | None:
        """The seconds that the server asks us to wait."""
        seconds = self.headers.get("retry-after", "")
        return int(seconds) if seconds.isdecimal() else None

    def events(self) -> list[Json]:
        """A success's server-sent events, or its one object if it was not streamed."""
        if self.status != HTTPStatus.OK:
            return []
        lines = self.body.splitlines()
        streamed = [line.removeprefix(EVENT_PREFIX) for line in lines if line.startswith(EVENT_PREFIX)]
        events = []
        for text in streamed or [self.body]:
            with suppress(ValueError):
                events.append(json.loads(text))
        return [event for event in events if isinstance(event, dict)]

    def without(self, key: str) -> Self:
        """This reply with the key blanked out."""
        if not key:
            return self
        return replace(self, body=self.body.replace(key.encode(), b"[secret]"))

    def __str__(self) -> str:
        ending = self.body.decode(errors="replace")[-SHOWN_CHARACTERS:]
        text = one_line(ending, SHOWN_CHARACTERS)
        if self.status in (UNANSWERED, UNREACHED):
            return text
        return f"HTTP {self.status}: {text}"


def headers_to_pass_on(headers: Mapping[str, str]) -> dict[str, str]:
    """The names in `headers` are in lower case."""
    return {name: value for name, value in headers.items() if name not in HEADERS_NOT_PASSED_ON and value.isascii()}
