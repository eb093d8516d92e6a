"""A workspace as agents get it: paths from the task's folder, and nothing from outside or held out."""

import os
import posixpath
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any

from sapwood.agents.interfaces import CommandOutput
from sapwood.agents.skills.skill_set import SCHEME
from sapwood.engine.session import Session
from sapwood.execution.compute.machine_lock import purpose
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.output import excerpt
from sapwood.execution.shortage import require_room
from sapwood.execution.workspace.workspace import Workspace
from sapwood.models.errors import RefusedError
from sapwood.search.tree import Node
from sapwood.store.record import OUTDATED
from sapwood.text import duration, one_line

MAX_READ_BYTES = 20_000_000
MAX_COMMAND_BYTES = 120_000
# Of each stream. A command agent's whole reply must fit in the last two thirds.
PRINTED_CHARACTERS = 9_000_000


class SandboxedWorkspace:
    def __init__(self, session: Session, workspace: Workspace, timeout: float, owner: str = "an agent") -> None:
        self._owner = owner
        self.skills = session.skills
        self._session = session
        self._workspace = workspace
        self._timeout = timeout
        self._settings = workspace.settings
        self._prefix = posixpath.join(self._settings.rules.folder, "")

    def paths(self) -> list[str]:
        inside = (path for path in self._workspace.files() if path.startswith(self._prefix))
        return [path.removeprefix(self._prefix) for path in (*inside, *self._lent())]

    def editable(self) -> list[str]:
        return [self._shown(path) for path in self._workspace.files() if self._settings.editable(path)]

    def read(self, path: str) -> str:
        if path.startswith(SCHEME):
            return self.skills.read(path)
        full = self._workspace.root / self._locate(path)
        try:
            if full.is_dir():
                return "\n".join(sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(full)))
            if not full.is_file():
                raise RefusedError(f"there is no file {path}.")
            if full.stat().st_size > MAX_READ_BYTES:
                raise RefusedError(f"{path} is too large to read whole. Use the shell.")
            return self._settings.secrets.redact(full.read_bytes().decode())
        except UnicodeDecodeError:
            raise RefusedError(f"{path} is not UTF-8 text.") from None
        except OSError as error:
            raise RefusedError(f"{path} can't be read: {error.strerror}.") from None

    def paused(self, port: int) -> AbstractAsyncContextManager[None]:
        return self._workspace.paused(port)

    async def run(
        self,
        command: str,
        stdin: str = "",
        during: AbstractAsyncContextManager[object] | None = None,
        **permissions: Any,
    ) -> CommandOutput:
        if "\0" in command or len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise RefusedError("the command is too long or holds a NUL. Write it to a file, and run that.")
        # A coding agent's command line is ours, and says nothing to the user.
        quoted = "" if during else f" `{one_line(self._settings.secrets.redact(command), 60)}`"
        with purpose(f"the command{quoted} of {self._owner}"):
            async with self._session.machines.shared(), during or nullcontext():
                outcome = await self._workspace.run(
                    command, timeout=self._timeout, stdin=stdin, holdable=True, **permissions
                )
        await self._settings.held_files.require_no_new_files()
        trouble = outcome.stopped or (f"exited with code {outcome.code}" if outcome.code else None)
        if trouble:
            require_room(self._workspace.root)
        stdout = excerpt(outcome.out, PRINTED_CHARACTERS, self._settings.secrets)
        stderr = excerpt(outcome.err, PRINTED_CHARACTERS, self._settings.secrets)
        if outcome.paused_seconds and not during:
            paused = duration(outcome.paused_seconds)
            stderr += f"\n[Held still for {paused} beside a timed evaluation, which adds to any wall-clock time.]\n"
        return CommandOutput(stdout, stderr, outcome.code, trouble, outcome.killed)

    def dev_log(self, node: Node) -> str:
        commit = node.last_commit
        tree, record = commit and self._settings.repository.git_tree_of(commit), self._session.journal.record
        splits = ("dev", "check", f"{OUTDATED}dev")
        stored = tree and next(filter(None, (record.measurement(tree, split) for split in splits)), None)
        return evidence_of(Reading.from_json(stored)) if stored else ""

    def diff(self, node: Node) -> str:
        change = self._session.state.change_of(node)
        return self._settings.repository.diff(*change) if change else ""

    def _lent(self) -> list[str]:
        return [path for path in self._settings.layout.borrowed if path.startswith(self._prefix)]

    def _shown(self, path: str) -> str:
        if path.startswith(self._prefix):
            return path.removeprefix(self._prefix)
        return posixpath.relpath(f"/{path}", f"/{self._prefix}")

    def _locate(self, path: str) -> str:
        """From the repository's root, with links followed. No command runs meanwhile, so none can swap one."""
        root = self._workspace.root
        try:
            given = Path(path)
            if given.is_relative_to(self._settings.repository.root) and not given.is_relative_to(root):
                given = root / given.relative_to(self._settings.repository.root)
            written = os.path.relpath(root / self._prefix / given, root)
            if any(f"{written}/".startswith(f"{lent}/") for lent in self._settings.layout.borrowed):
                raise RefusedError(f"{path} is ignored by git, so only the shell reaches it.")
            return (root / self._prefix / given).resolve().relative_to(root).as_posix()
        except (ValueError, OSError, RuntimeError):
            raise RefusedError(f"{path!r} is not a path in the repository.") from None


def evidence_of(reading: Reading) -> str:
    """A dev log for a model, which gains nothing from a line of per-item scores."""
    lines = [text for text in reading.log.splitlines() if not (reading.items and '"items"' in text)]
    metrics = ", ".join(f"{name} {value:.6g}" for name, value in reading.metrics.items())
    feedback = "" if any(reading.feedback in text for text in lines) else reading.feedback
    return "\n".join(filter(None, (*lines, metrics if reading.items else "", feedback)))
