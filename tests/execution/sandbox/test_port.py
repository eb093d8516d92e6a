"""A command that is given a port reaches that one alone, and can be paused."""

import asyncio
import select
import socket
from pathlib import Path

from sapwood.execution.sandbox.supervisor_client import supervisor
from tests.execution.sandbox import support as support
from tests.execution.sandbox.support import every, python, sealed

bench = support.bench

CALLER = """
import socket, sys
given, other, datagrams = (("127.0.0.1", int(port)) for port in sys.argv[1:])
with socket.create_connection(given, timeout=30) as line:
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    line.sendall(b"x" * 10**6)
    line.shutdown(socket.SHUT_WR)
    print(line.makefile().read())
for trial in (lambda: socket.create_connection(other), lambda: socket.socket(type=2).sendto(b".", datagrams)):
    try:
        trial()
    except OSError:
        pass
"""


async def serve(bench, handle, command, timeout=60):
    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        return await bench.sandbox.run(command(port), bench.permissions(port=port), timeout=timeout)


@sealed
def test_only_the_given_port_is_reached(bench):
    async def count(reader, writer):
        writer.write(b"%d" % len(await reader.read()))
        writer.close()

    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        others = tcp.getsockname()[1], udp.getsockname()[1]
        outcome = asyncio.run(serve(bench, count, lambda port: python(CALLER, port, *others)))
        assert (outcome.stdout, outcome.stderr) == ("1000000\n", "")
        assert not select.select([tcp, udp], [], [], 0)[0]


@every
def test_a_pause_stops_the_whole_tree_and_its_clock(bench):
    ticks, sizes = bench.workspace / "ticks", []

    async def hold(reader, writer):
        async with bench.sandbox.paused(writer.get_extra_info("sockname")[1]):
            for seconds in (0.1, 2):
                await asyncio.sleep(seconds)
                sizes.append(ticks.stat().st_size)
        writer.close()

    def command(port):
        call = python(f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)")
        ticking = "(while sleep 0.02; do echo >> ticks; done) &"
        return f"touch ticks; {ticking} {call}; rm ticks; until [ -e ticks ]; do sleep 0.02; done"

    outcome = asyncio.run(serve(bench, hold, command, timeout=2))
    assert (outcome.code, outcome.stopped) == (0, None)
    assert sizes[0] == sizes[1]
    assert not list(Path(supervisor().root).glob("pause-*"))
