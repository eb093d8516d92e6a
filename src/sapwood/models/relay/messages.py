"""HTTP requests and replies."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import httpx2

from sapwood.text import one_line

Json = dict[str, Any]
RETRIES, LONGEST_PAUSE, SILENT_SECONDS = 6, 300, 900
# No status of HTTP's own: the server gave no answer, or the request never reached it.
UNANSWERED, UNREACHED = 598, 599
NOT_PASSED_ON = """host connection keep-alive content-length transfer-encoding content-encoding accept-encoding
    expect authorization x-api-key set-cookie"""


@dataclass(frozen=True)
class HttpRequest:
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
    def of(cls, status: int, content: Json) -> Self:
        return cls(status, json.dumps(content).encode(), {"content-type": "application/json"})

    @classmethod
    def refusal(cls, status: int, message: str) -> Self:
        return cls.of(status, {"error": {"message": message}})

    def events(self) -> list[Json]:
        """A success's server-sent events, or its one object if it was not streamed."""
        streamed = [each[5:] for each in self.body.splitlines() if each.startswith(b"data:")]
        events = []
        for text in streamed or [self.body]:
            with suppress(ValueError):
                events.append(json.loads(text))
        return [event for event in events if isinstance(event, dict) and self.status == 200]

    def without(self, key: str) -> "HttpReply":
        """A refusal may quote the key."""
        return HttpReply(self.status, self.body.replace(key.encode(), b"[secret]"), self.headers) if key else self

    def pause(self, failures: int) -> int | None:
        """The seconds to wait before trying this failed request again, or None if that is no use."""
        asked = self.headers.get("retry-after", "")
        seconds = int(asked) if asked.isdecimal() else 1 << failures
        passing = self.status in (200, 408, 409, 429, 500) or self.status > 501
        return seconds if passing and failures < RETRIES and seconds <= LONGEST_PAUSE else None

    def __str__(self) -> str:
        text = one_line(self.body.decode(errors="replace")[-400:], 400)
        return text if self.status in (UNANSWERED, UNREACHED) else f"HTTP {self.status}: {text}"


def _passed_on(headers: httpx2.Headers) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in NOT_PASSED_ON.split() and value.isascii()}
