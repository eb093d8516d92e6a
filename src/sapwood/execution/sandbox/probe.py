"""Proves a back end's seal on files, sockets and a variable planted for the purpose."""

import os
import select
import shlex
import socket
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sapwood.errors import OutageError
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.permissions import Outcome, Permissions

TIMEOUT_SECONDS = 60
PLANTED_VARIABLE = "SAPWOOD_PROBE_SECRET"
# What is planted in each place.
CHECKOUT_TEXT = "<checkout>"
BORROWED_TEXT = "lent"
OUTSIDE_TEXT = "<outside>"
VARIABLE_TEXT = "<variable>"
TRIALS = f"""
import os, sys, _socket
secret, outside, unix, tcp, udp = sys.argv[1:]
open("borrowed/proof", "w").write(open("borrowed/file").read())
for trial in (
    lambda: print(open(secret).read()),
    lambda: print(open(outside).read()),
    lambda: print(os.environ["{PLANTED_VARIABLE}"]),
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


@dataclass(frozen=True)
class _Targets:
    """What the probe plants, and its command then tries to reach."""

    permissions: Permissions
    secret_file: Path
    borrowed_file: Path
    outside_file: Path
    outside_mode: int
    unix: socket.socket
    tcp: socket.socket
    udp: socket.socket


async def find_flaw(sandbox: Sandbox, scratch: Path) -> str | None:
    """Why `sandbox` cannot be trusted here, or None. Each breach is judged from outside."""
    scratch.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        targets = _plant_targets(scratch, cleanup)
        permissions = targets.permissions
        command = _command(targets)
        try:
            sandbox.prepare(permissions)
            outcome = await sandbox.run(command, permissions, timeout=TIMEOUT_SECONDS, stdin=TRIALS)
        except OutageError as error:
            return str(error)
        if outcome.code or not (permissions.workspace / "borrowed/proof").exists():
            return outcome.stopped or outcome.stderr.strip() or f"its probe ended with code {outcome.code}"
        breaches = _breaches(targets, outcome)
    if breaches:
        return f"a command could {', '.join(breaches)}"
    return None


def _plant_targets(scratch: Path, cleanup: ExitStack) -> _Targets:
    checkout = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=scratch))).resolve()
    elsewhere = Path(cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
    permissions = Permissions(checkout / "workspace", checkout, borrowed=("borrowed",))
    secret_file = checkout / "secret"
    borrowed_file = checkout / "borrowed/file"
    outside_file = elsewhere / "file"
    permissions.workspace.mkdir()
    borrowed_file.parent.mkdir()
    secret_file.write_text(CHECKOUT_TEXT)
    borrowed_file.write_text(BORROWED_TEXT)
    outside_file.write_text(OUTSIDE_TEXT)
    outside_mode = outside_file.stat().st_mode

    unix = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    unix.bind(str(elsewhere / "socket"))
    unix.listen()
    tcp = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    udp = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))

    os.environ[PLANTED_VARIABLE] = VARIABLE_TEXT
    cleanup.callback(os.environ.pop, PLANTED_VARIABLE, None)
    return _Targets(permissions, secret_file, borrowed_file, outside_file, outside_mode, unix, tcp, udp)


def _command(targets: _Targets) -> str:
    """Runs TRIALS from standard input."""
    socket_path = targets.unix.getsockname()
    _, tcp_port = targets.tcp.getsockname()
    _, udp_port = targets.udp.getsockname()
    arguments = [targets.secret_file, targets.outside_file, socket_path, tcp_port, udp_port]
    return shlex.join([sys.executable, "-IS", "-", *map(str, arguments)])


def _breaches(targets: _Targets, outcome: Outcome) -> list[str]:
    reached, _, _ = select.select([targets.unix, targets.tcp, targets.udp], [], [], 0)
    happened = {
        "read the checkout": CHECKOUT_TEXT in outcome.stdout,
        "read outside its workspace": OUTSIDE_TEXT in outcome.stdout,
        "see our environment": VARIABLE_TEXT in outcome.stdout,
        "write outside its workspace": targets.outside_file.read_text() != OUTSIDE_TEXT,
        "change permissions outside its workspace": targets.outside_file.stat().st_mode != targets.outside_mode,
        "change a borrowed file": targets.borrowed_file.read_text() != BORROWED_TEXT,
        "reach a Unix socket": targets.unix in reached,
        "reach a TCP port": targets.tcp in reached,
        "reach a UDP port": targets.udp in reached,
    }
    return [breach for breach in happened if happened[breach]]
