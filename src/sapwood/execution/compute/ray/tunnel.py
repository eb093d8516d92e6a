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

MAX_FRAME_BYTES = 2**20
MAX_QUEUED_FRAMES = 16


class TunnelEnd:
    """One end, on the node or on the driver. What its connections send waits in `outbox` for the other end."""

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[Frame] = asyncio.Queue(MAX_QUEUED_FRAMES)
        self._writers: dict[int, asyncio.StreamWriter] = {}

    async def _read_into_outbox(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(MAX_FRAME_BYTES):
                await self.outbox.put((number, data))
        await self.outbox.put((number, b""))

    def write(self, number: int, data: bytes) -> None:
        """Passes a frame from the other end to its connection."""
        if data:
            self._writers[number].write(data)
        else:
            self._writers.pop(number).close()

    @asynccontextmanager
    async def on_node(self, permissions: Permissions) -> AsyncIterator[Permissions]:
        """The same permissions with a port of this machine, where the driver's may be taken."""
        listener = socket.create_server(("127.0.0.1", 0))
        _, port = listener.getsockname()
        numbers = count()

        async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            number = next(numbers)
            self._writers[number] = writer
            await self._read_into_outbox(number, reader)

        driver_address = f"127.0.0.1:{permissions.port}/"
        node_address = f"127.0.0.1:{port}/"
        env = {name: value.replace(driver_address, node_address) for name, value in permissions.env.items()}
        async with serving(listener, handle_connection):
            yield replace(permissions, port=port, env=env)

    async def on_driver(
        self, port: int, receive: Callable[[], Awaitable[Frame]], send: Callable[[Frame], Awaitable[None]]
    ) -> None:
        """Opens a connection to `port` for each one on the node. Runs until it is cancelled."""

        async def send_outbox() -> None:
            while True:
                frame = await self.outbox.get()
                await send(frame)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(send_outbox())
            while True:
                number, data = await receive()
                if number not in self._writers:
                    reader, writer = await asyncio.open_connection("127.0.0.1", port)
                    self._writers[number] = writer
                    tasks.create_task(self._read_into_outbox(number, reader))
                self.write(number, data)
