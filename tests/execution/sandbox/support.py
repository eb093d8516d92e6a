"""What the sandbox tests share. A back end that is missing on Linux fails its tests."""

import asyncio
import functools
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from sapwood.execution.sandbox import Permissions, choose_sandbox
from sapwood.execution.sandbox.backends.bubblewrap import Bubblewrap

# The older variants are what Ubuntu 24.04 offers: bubblewrap without overlays, and Landlock's fourth ABI.
SEALED = ["bubblewrap", "old-bubblewrap", "landlock", "old-landlock"] if sys.platform == "linux" else ["seatbelt"]
sealed = pytest.mark.parametrize("backend", SEALED)
every = pytest.mark.parametrize("backend", [*SEALED, "none"])


@functools.cache
def _proven(name):
    with tempfile.TemporaryDirectory() as scratch:
        return asyncio.run(choose_sandbox(name, Path(scratch)))


def make_sandbox(backend):
    proven = _proven(backend.removeprefix("old-"))
    if proven.name == "bubblewrap":
        return Bubblewrap(overlay=proven._overlay and backend == "bubblewrap")
    if proven.name == "landlock":
        return type(proven)(proven._abi if backend == "landlock" else min(proven._abi, 4))
    return type(proven)()


def plant(path, text="SECRET"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def python(code, *arguments):
    return shlex.join([sys.executable, "-c", code, *map(str, arguments)])


class Bench:
    """A checkout with one workspace, and a fresh sandbox."""

    def __init__(self, backend, folder):
        self.sandbox = make_sandbox(backend)
        self.checkout = folder / "my répo"
        self.workspace = self.checkout / ".sapwood/workspaces/0"
        self.workspace.mkdir(parents=True)

    def permissions(self, **settings):
        return Permissions(**{"workspace": self.workspace, "checkout": self.checkout} | settings)

    def run(self, command, timeout=60, stdin="", **settings):
        permissions = self.permissions(**settings)
        self.sandbox.prepare(permissions)
        return asyncio.run(self.sandbox.run(command, permissions, timeout=timeout, stdin=stdin))

    def output(self, command, **settings):
        outcome = self.run(command, **settings)
        assert outcome.code == 0, outcome
        return outcome.stdout.strip()

    def read(self, *paths, **settings):
        """Whatever a command can read of these files."""
        return self.output(f"cat {shlex.join(map(str, paths))}; true", **settings)


@pytest.fixture
def bench(backend, tmp_path):
    return Bench(backend, tmp_path)
