"""The MCP server's end of a worker."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

from sapwood.cli.mcp import worker
from sapwood.errors import UsageError
from sapwood.store.documents import Json

POLL_SECONDS = 0.2


class WorkerProcess:
    """It has a session of its own, so a run outlives the server. Its messages have no name on disk."""

    def __init__(self, folder: Path, job: worker.Job, arguments: Json, **env: str) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        self._messages = TemporaryFile()  # noqa: SIM115
        descriptor = self._messages.fileno()
        self._process = subprocess.Popen(
            # Without -P, a file in the repository could stand in for one of our modules, outside the sandbox.
            [sys.executable, "-P", "-m", worker.__name__, job, json.dumps(given), str(descriptor)],
            cwd=folder,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[descriptor],
            start_new_session=True,
        )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def run_id(self) -> str | None:
        return self._said().get("run")

    async def result(self) -> Json:
        """If the client cancels the call or goes away, the worker is interrupted, and spends no more."""
        try:
            while self.is_running():
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self._process.send_signal(signal.SIGINT)
        said = self._said()
        if "result" in said:
            return said["result"]
        unexplained = f"Sapwood ended with code {self._process.returncode}. Ask the user to look."
        raise UsageError(said.get("error", unexplained))

    def _said(self) -> worker.Message:
        descriptor = self._messages.fileno()
        written = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        said = worker.Message()
        # What follows the last newline is still being written.
        for line in written.split(b"\n")[:-1]:
            said.update(json.loads(line))
        return said
