"""Joining a Ray cluster, or starting one."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from sapwood.errors import UsageError

DEFAULT_PORT = 6379
CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connected(address: str, *, network: bool) -> Iterator[None]:
    """Stays connected to Ray inside. `network` says whether sandboxed commands can reach the network."""
    # Ray refuses a driver whose mode is not the cluster's, so ours tells whether its ports are open.
    if network and os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        raise UsageError(
            "With sandbox.network, a command could leave its sandbox through Ray's ports. "
            "Start the cluster with token authentication, and unset RAY_AUTH_MODE."
        )
    if ray.is_initialized():  # The program that calls Sapwood has its own connection.
        yield
        return
    if "://" in address:
        raise UsageError(f"--ray takes HOST:PORT, auto or local, not {address}. Run Sapwood on a node of the cluster.")
    # Ray has no setting for this: it reports a lost node on standard output, which is kept for results.
    ray._private.worker.print_to_stdstream = _print_to_stderr
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        _connect(address)
        if signal.getsignal(signal.SIGTERM) is not on_terminate:  # Ray's handler would exit with no record.
            signal.signal(signal.SIGTERM, on_terminate)
        yield
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    try:
        if address not in ("auto", "local"):
            _check_reachable(address)
        # Ray puts the current folder on its workers' import path, and they run unsealed.
        with chdir("/"):
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"Can't use the Ray cluster at {address}: {error}") from None


def _check_reachable(address: str) -> None:
    """Ray would go on trying for many minutes."""
    head = urlsplit(f"//{address}")
    connection = socket.create_connection((head.hostname, head.port or DEFAULT_PORT), timeout=CONNECT_TIMEOUT_SECONDS)
    connection.close()


def _print_to_stderr(data: dict[str, Any], **_: object) -> None:
    print(*data["lines"], file=sys.stderr)
