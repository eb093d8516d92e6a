"""Carries a command's connections to its one port from its node to the driver, so that no key leaves the driver."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count

from sapwood.execution.sandbox import Permissions
from sapwood.models.relay.server import serving

# A connection's number, and bytes from it. No bytes mean that it has ended.
Frame = tuple[int, bytes]


class TunnelEnd:
    def __init__(self) -> None:
        self.outbox: asyncio.Queue[Frame] = asyncio.Queue(16)
        self.writers: dict[int, asyncio.StreamWriter] = {}

    async def read(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                await self.outbox.put((number, data))
        await self.outbox.put((number, b""))

    def write(self, number: int, data: bytes) -> None:
        if data:
            self.writers[number].write(data)
        else:
            self.writers.pop(number).close()

    @asynccontextmanager
    async def on_node(self, permissions: Permissions) -> AsyncIterator[Permissions]:
        """The same jail with a port of this machine, where the driver's may be taken."""
        listener, numbers = socket.create_server(("127.0.0.1", 0)), count()
        port = listener.getsockname()[1]

        async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self.writers[number := next(numbers)] = writer
            await self.read(number, reader)

        env = {
            name: text.replace(f"127.0.0.1:{permissions.port}/", f"127.0.0.1:{port}/")
            for name, text in permissions.env.items()
        }
        async with serving(listener, attend):
            yield replace(permissions, port=port, env=env)

    async def on_driver(
        self, port: int, receive: Callable[[], Awaitable[Frame]], send: Callable[[Frame], Awaitable[None]]
    ) -> None:
        """Runs until it is cancelled."""

        async def sending() -> None:
            while True:
                await send(await self.outbox.get())

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(sending())
            while True:
                number, data = await receive()
                if number not in self.writers:
                    reader, self.writers[number] = await asyncio.open_connection("127.0.0.1", port)
                    tasks.create_task(self.read(number, reader))
                self.write(number, data)
