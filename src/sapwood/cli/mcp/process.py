"""A `sapwood` process that the MCP server has started."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from sapwood.errors import UsageError

Json = dict[str, Any]
POLL_SECONDS = 0.2


class Command:
    """It has a session of its own, so a run outlives the server. Its output has no name on disk."""

    def __init__(self, folder: Path, name: str, flags: Json, *words: str, **env: str) -> None:
        listed = ((key, each) for key, value in flags.items() for each in (value if type(value) is list else [value]))
        # Without -P, a file in the repository could stand in for one of our modules, outside the sandbox.
        argv = [sys.executable, "-P", "-m", "sapwood", name, "--json"]
        argv += [f"--{key}={value}" for key, value in listed if value is not None]
        self._stdout, self._stderr = TemporaryFile(), TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*argv, "--", *words],
            cwd=folder,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
            start_new_session=True,
        )

    async def result(self) -> Json:
        """If the client cancels the call or goes away, the command is interrupted, and spends no more."""
        try:
            while (code := self.process.poll()) is None:
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self.process.send_signal(signal.SIGINT)
        found: Json = json.loads(_read(self._stdout) or "{}")
        if "run" not in found and (found.get("error") or not found):
            raise UsageError(found.get("error") or f"Sapwood ended with code {code}. Ask the user to look.")
        return found

    def run_id(self) -> str | None:
        found = re.search(r"^Run (\S+):", _read(self._stderr), re.MULTILINE)
        return found[1] if found else None


def _read(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
