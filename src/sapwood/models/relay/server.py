"""The relay's server on 127.0.0.1. Sandboxed commands call it with a dummy key, never the real one."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from http import HTTPStatus
from secrets import compare_digest, token_hex
from typing import Any, TypeVar

import h11
import httpx2

from sapwood.models.relay.messages import HttpReply, HttpRequest, headers_to_pass_on

T = TypeVar("T")
ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[None, None, None]]

MAX_REQUEST_MEGABYTES = 64
MAX_REQUEST_BYTES = MAX_REQUEST_MEGABYTES * 10**6
READ_BYTES = 2**16
DUMMY_KEY_BYTES = 16


class ModelRelay:
    """Serves one command. `answer` gives the reply to each request that has the dummy key."""

    # Set by `wait_for`.
    _command: asyncio.Future[Any]

    def __init__(self, answer: Callable[[HttpRequest], Awaitable[HttpReply]]) -> None:
        self._answer = answer
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        # It also keeps the machine's other processes out.
        self.dummy_key = token_hex(DUMMY_KEY_BYTES)
        self._abort_error: Exception | None = None

    def serving(self) -> AbstractAsyncContextManager[None]:
        return serving(self._listener, self._handle_connection)

    async def wait_for(self, command: Awaitable[T]) -> T:
        """Wait for the command, or raise what it was aborted with."""
        running = asyncio.ensure_future(command)
        self._command = running
        await asyncio.gather(running, return_exceptions=True)
        if self._abort_error:
            raise self._abort_error
        return running.result()

    async def abort(self, error: Exception) -> HttpReply:
        """End the command. It gets no reply that it could act on: this waits until serving ends."""
        if not self._abort_error:
            self._abort_error = error
            self._command.cancel()
        return await asyncio.Future()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Each connection carries one request."""
        connection = h11.Connection(h11.SERVER)
        with closing(writer), suppress(ConnectionError, h11.ProtocolError):
            head, body = await _receive(connection, reader)
            if head:
                reply = await self._reply_to(head, body, abandoned=reader.at_eof)
                await _send(connection, writer, reply)

    async def _reply_to(self, head: h11.Request, body: bytes, abandoned: Callable[[], bool]) -> HttpReply:
        if self._abort_error:
            return await self.abort(self._abort_error)
        headers = dict(head.headers)
        key = headers.get(b"x-api-key") or headers.get(b"authorization", b"").removeprefix(b"Bearer ")
        if not compare_digest(key, self.dummy_key.encode()):
            advice = "Send the key that Sapwood put in this command's environment."
            return HttpReply.refusal(HTTPStatus.FORBIDDEN, advice)
        if len(body) > MAX_REQUEST_BYTES:
            limit = f"A request may hold {MAX_REQUEST_MEGABYTES} MB."
            return HttpReply.refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limit)
        passed_on = headers_to_pass_on(httpx2.Headers(headers))
        return await self._answer(HttpRequest(head.target.decode(), passed_on, body, abandoned))


@asynccontextmanager
async def serving(listener: socket.socket, attend: ConnectionHandler) -> AsyncIterator[None]:
    """Run `attend` for each connection. Those that are still open at the end are cancelled."""
    handlers: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handler = asyncio.create_task(attend(reader, writer))
        handlers.add(handler)
        handler.add_done_callback(handlers.discard)

    server = await asyncio.start_server(accept, sock=listener)
    with closing(server):
        try:
            yield
        finally:
            for handler in handlers:
                handler.cancel()
            await asyncio.gather(*handlers, return_exceptions=True)


async def _receive(connection: h11.Connection, reader: asyncio.StreamReader) -> tuple[h11.Request | None, bytes]:
    """A request's head, if one came, and its body. Of a body that is too long, only enough to show that is kept."""
    head = None
    body = bytearray()
    while True:
        event = connection.next_event()
        if isinstance(event, h11.EndOfMessage | h11.ConnectionClosed):
            return head, bytes(body)
        if event is h11.NEED_DATA:
            connection.receive_data(await reader.read(READ_BYTES))
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data) and len(body) <= MAX_REQUEST_BYTES:
            body += event.data


async def _send(connection: h11.Connection, writer: asyncio.StreamWriter, reply: HttpReply) -> None:
    headers = reply.headers | {"content-length": str(len(reply.body)), "connection": "close"}
    head = connection.send(h11.Response(status_code=reply.status, headers=list(headers.items())))
    writer.write(head + reply.body)
    await writer.drain()
