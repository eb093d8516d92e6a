"""A stand-in for a model's server on 127.0.0.1. Sandboxed commands call it with a dummy key, never the real one."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from secrets import compare_digest, token_hex
from typing import Any, TypeVar

import h11
import httpx2

from sapwood.models.relay.messages import (
    HttpReply,
    HttpRequest,
    _passed_on,
)

T = TypeVar("T")
MAX_REQUEST_BYTES = 64 * 10**6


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
