"""A stand-in for a model's server on 127.0.0.1. Sandboxed commands call it with a dummy key, never the real one."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from secrets import compare_digest, token_hex
from typing import Any, Self, TypeVar

import h11
import httpx2

from sapwood.text import one_line

T = TypeVar("T")
Json = dict[str, Any]
MAX_REQUEST_BYTES = 64 * 10**6
RETRIES, LONGEST_PAUSE, SILENT_SECONDS = 6, 300, 900
# No status of HTTP's own: the server gave no answer, or the request never reached it.
UNANSWERED, UNREACHED = 598, 599
# Any other kind of tool runs at the provider, and could reach the web from there.
OWN_TOOLS = {"custom", "function", "namespace", "tool_search", "local_shell", "apply_patch"}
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


class ModelRelay:
    """Answers one command's requests."""

    def __init__(self, answer: Callable[[HttpRequest], Awaitable[HttpReply]]) -> None:
        self._answer = answer
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        # It also keeps the machine's other processes out.
        self.dummy_key = token_hex(16)
        self._error: Exception | None = None

    def serving(self) -> AbstractAsyncContextManager[None]:
        return serving(self._listener, self._attend)

    async def host(self, command: Awaitable[T]) -> T:
        """Wait for the command, or raise what it was aborted with."""
        self._running = running = asyncio.ensure_future(command)
        await asyncio.gather(running, return_exceptions=True)
        if self._error:
            raise self._error
        return running.result()

    async def abort(self, error: Exception) -> HttpReply:
        """End the command. It gets no reply that it could act on: this waits until serving ends."""
        if not self._error:
            self._error = error
            self._running.cancel()
        return await asyncio.Future()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        http = h11.Connection(h11.SERVER)

        async def events() -> AsyncIterator[Any]:
            while not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(2**16))
                else:
                    yield event

        with closing(writer), suppress(ConnectionError, h11.ProtocolError):
            head, body = None, bytearray()
            async for event in events():
                if isinstance(event, h11.Request):
                    head = event
                elif len(body) <= MAX_REQUEST_BYTES:
                    body += event.data
            if head:
                reply = await self._admit(head, bytes(body), reader.at_eof)
                fields = reply.headers | {"content-length": str(len(reply.body)), "connection": "close"}
                writer.write(http.send(h11.Response(status_code=reply.status, headers=[*fields.items()])) + reply.body)
                await writer.drain()

    async def _admit(self, head: h11.Request, body: bytes, abandoned: Callable[[], bool]) -> HttpReply:
        given = dict(head.headers)
        key = given.get(b"x-api-key") or given.get(b"authorization", b"").removeprefix(b"Bearer ")
        if self._error:
            return await self.abort(self._error)
        if not compare_digest(key, self.dummy_key.encode()):
            return HttpReply.refusal(403, "Send the key that Sapwood put in this command's environment.")
        if len(body) > MAX_REQUEST_BYTES:
            return HttpReply.refusal(413, f"A request may hold {MAX_REQUEST_BYTES // 10**6} MB.")
        return await self._answer(HttpRequest(head.target.decode(), _passed_on(httpx2.Headers(given)), body, abandoned))


@asynccontextmanager
async def serving(
    listener: socket.socket, attend: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[None, None, None]]
) -> AsyncIterator[None]:
    """Calls that are still open at the end are cancelled."""
    calls: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        calls.add(call := asyncio.create_task(attend(reader, writer)))
        call.add_done_callback(calls.discard)

    with closing(await asyncio.start_server(accept, sock=listener)):
        try:
            yield
        finally:
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)


def new_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(timeout=httpx2.Timeout(SILENT_SECONDS, connect=30))


async def post(client: httpx2.AsyncClient, url: str, headers: dict[str, str], body: bytes) -> HttpReply:
    try:
        response = await client.post(url, content=body, headers=headers)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        arrived = isinstance(error, httpx2.ReadError | httpx2.ReadTimeout | httpx2.RemoteProtocolError)
        return HttpReply(UNANSWERED if arrived else UNREACHED, f"no answer from {url}: {error!r}".encode())
    return HttpReply(response.status_code, response.content, _passed_on(response.headers))


def refuse_hosted_tools(request: Json) -> None:
    if hosted := set(_tool_kinds(request)) - OWN_TOOLS:
        raise ValueError(f"tools that run at the provider are not allowed: {', '.join(sorted(hosted))}")


def _tool_kinds(node: Any, *, listed: bool = False) -> Iterator[str]:
    """The type of each tool or server that a request offers, at any depth."""
    if isinstance(node, dict):
        if listed:
            yield str(node.get("type") or "custom")
        for name in ("tools", "mcp_servers", "input"):
            for each in node[name] if isinstance(node.get(name), list) else ():
                yield from _tool_kinds(each, listed=name != "input")


def _passed_on(headers: httpx2.Headers) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in NOT_PASSED_ON.split() and value.isascii()}
