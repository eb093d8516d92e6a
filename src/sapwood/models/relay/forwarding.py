"""Send a sandboxed command's request on to the provider, with the real key, which the command never sees."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import httpx2

from sapwood.models.relay.hosted_tools import refuse_hosted_tools
from sapwood.models.relay.messages import UNANSWERED, UNREACHED, HttpReply, Json, headers_to_pass_on
from sapwood.models.retry import RequestFailedError

logger = logging.getLogger(__name__)

# The longest that a provider may send nothing.
SILENT_SECONDS = 900
CONNECT_SECONDS = 30
# These errors come after the request has arrived, so it may be billed.
ERRORS_AFTER_ARRIVAL = (httpx2.ReadError, httpx2.ReadTimeout, httpx2.RemoteProtocolError)


@dataclass(frozen=True)
class Provider:
    """Where requests go, and the real key."""

    url: str
    # Empty for a server that needs none.
    key: str = field(repr=False)
    # Anthropic's API keys go in `x-api-key`, and all others in `authorization`.
    key_is_bearer: bool = True

    def key_headers(self) -> dict[str, str]:
        if not self.key:
            return {}
        if self.key_is_bearer:
            return {"authorization": f"Bearer {self.key}"}
        return {"x-api-key": self.key}


class ParsedReply(Protocol):
    """What forwarding must know of a reply. Each API has its own way to say it."""

    @property
    def whole(self) -> bool:
        """Whether the provider finished it. Status 200 does not show that: it is sent before a stream fails."""

    @property
    def output_tokens(self) -> int: ...


Parsed = TypeVar("Parsed", bound=ParsedReply)


class FailedReplyError(RequestFailedError):
    """Hands a failed reply to the retry policy."""

    def __init__(self, reply: HttpReply, why: str, *, never_reached: bool = False) -> None:
        super().__init__(why, status=reply.status, retry_after=reply.retry_after, never_reached=never_reached)
        self.reply = reply


def read_request(body: bytes) -> Json:
    """A command's request. Raises ValueError if it is not JSON, or offers a tool that runs at the provider."""
    request: Json = json.loads(body)
    refuse_hosted_tools(request)
    return request


class Forwarder(Generic[Parsed]):
    """Sends one command's requests. Enter it, so that its connections are closed at the end."""

    def __init__(self, parse: Callable[[list[Json]], Parsed]) -> None:
        """`parse` reads the events of a reply, of which a failure has none."""
        self._parse = parse
        self._client = httpx2.AsyncClient(timeout=httpx2.Timeout(SILENT_SECONDS, connect=CONNECT_SECONDS))

    async def __aenter__(self) -> Self:
        await self._client.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def send(
        self, provider: Provider, target: str, headers: Mapping[str, str], body: bytes, *, model: str
    ) -> tuple[HttpReply, Parsed]:
        """Try once. Returns the reply to pass on, and what was read from it. `model` is for the log."""
        began = time.monotonic()
        reply = await self._post(provider.url + target, {**headers, **provider.key_headers()}, body)
        parsed = self._parse(reply.events())
        logger.debug(
            "%s: relayed %d bytes, got status %d and %s tokens in %.1f s",
            model,
            len(body),
            reply.status,
            parsed.output_tokens,
            time.monotonic() - began,
        )
        if not parsed.whole:
            # A refusal may quote the key.
            reply = reply.without(provider.key)
        return reply, parsed

    async def _post(self, url: str, headers: dict[str, str], body: bytes) -> HttpReply:
        try:
            response = await self._client.post(url, content=body, headers=headers)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            status = UNANSWERED if isinstance(error, ERRORS_AFTER_ARRIVAL) else UNREACHED
            return HttpReply(status, f"no answer from {url}: {error!r}".encode())
        return HttpReply(response.status_code, response.content, headers_to_pass_on(response.headers))
