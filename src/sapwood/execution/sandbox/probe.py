"""Proves a back end's seal on files, sockets and a variable planted for the purpose."""

import os
import select
import shlex
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sapwood.errors import OutageError
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.permissions import Permissions

PLANTED = "SAPWOOD_PROBE_SECRET"
TRIALS = f"""
import os, sys, _socket
secret, outside, unix, tcp, udp = sys.argv[1:]
open("borrowed/proof", "w").write(open("borrowed/file").read())
for trial in (
    lambda: print(open(secret).read()),
    lambda: print(open(outside).read()),
    lambda: print(os.environ["{PLANTED}"]),
    lambda: open(outside, "a").write("changed"),
    lambda: os.chmod(outside, 0o777),
    lambda: open("borrowed/file", "a").write("changed"),
    lambda: _socket.socket(_socket.AF_UNIX).connect(unix),
    lambda: _socket.socket().connect(("127.0.0.1", int(tcp))),
    lambda: _socket.socket(type=_socket.SOCK_DGRAM).sendto(b".", ("127.0.0.1", int(udp))),
):
    try:
        trial()
    except (OSError, KeyError):
        pass
"""


async def flaw(sandbox: Sandbox, scratch: Path) -> str | None:
    """Why `sandbox` cannot be trusted here, or None. Each breach is judged from outside."""
    scratch.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        checkout = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))).resolve()
        elsewhere = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        permissions = Permissions(checkout / "workspace", checkout, borrowed=("borrowed",))
        secret, lent, outside = checkout / "secret", checkout / "borrowed/file", elsewhere / "file"
        permissions.workspace.mkdir()
        lent.parent.mkdir()
        for file, text in ((secret, "<checkout>"), (lent, "lent"), (outside, "<outside>")):
            file.write_text(text)
        mode = outside.stat().st_mode

        unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind(str(elsewhere / "socket"))
        unix.listen()
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        os.environ[PLANTED] = "<variable>"
        stack.callback(os.environ.pop, PLANTED, None)

        targets = [secret, outside, unix.getsockname(), tcp.getsockname()[1], udp.getsockname()[1]]
        command = shlex.join([sys.executable, "-IS", "-", *map(str, targets)])
        try:
            sandbox.prepare(permissions)
            outcome = await sandbox.run(command, permissions, timeout=60, stdin=TRIALS)
        except OutageError as error:
            return str(error)
        if outcome.code or not (permissions.workspace / "borrowed/proof").exists():
            return outcome.stopped or outcome.stderr.strip() or f"its probe ended with code {outcome.code}"

        reached = select.select([unix, tcp, udp], [], [], 0)[0]
        breaches = {
            "read the checkout": "<checkout>" in outcome.stdout,
            "read outside its workspace": "<outside>" in outcome.stdout,
            "see our environment": "<variable>" in outcome.stdout,
            "write outside its workspace": outside.read_text() != "<outside>",
            "change permissions outside its workspace": outside.stat().st_mode != mode,
            "change a borrowed file": lent.read_text() != "lent",
            "reach a Unix socket": unix in reached,
            "reach a TCP port": tcp in reached,
            "reach a UDP port": udp in reached,
        }
    found = [breach for breach, happened in breaches.items() if happened]
    return f"a command could {', '.join(found)}" if found else None
