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
# Of a command, where the user is told what is running.
QUOTED_CHARACTERS = 60
# The measurements whose logs an agent may read, the most useful first.
SPLITS_WITH_DEV_LOGS = ("dev", "check", f"{OUTDATED}dev")


class SandboxedWorkspace:
    """Implements `agents.interfaces.AgentWorkspace`. `owner` names the agent for the user."""

    def __init__(self, session: Session, workspace: Workspace, timeout: float, owner: str = "an agent") -> None:
        self.skills = session.skills
        self._session = session
        self._workspace = workspace
        self._timeout = timeout
        self._owner = owner
        self._settings = workspace.settings
        # The task's folder with a slash after it, or nothing at the repository's root.
        self._prefix = posixpath.join(self._settings.rules.folder, "")

    def paths(self) -> list[str]:
        everything = [*self._workspace.files(), *self._settings.layout.borrowed]
        return [path.removeprefix(self._prefix) for path in everything if path.startswith(self._prefix)]

    def editable(self) -> list[str]:
        return [self._from_task_folder(path) for path in self._workspace.files() if self._settings.editable(path)]

    def read(self, path: str) -> str:
        if path.startswith(SCHEME):
            return self.skills.read(path)
        full_path = self._workspace.root / self._locate(path)
        try:
            if full_path.is_dir():
                return _listing(full_path)
            if not full_path.is_file():
                raise RefusedError(f"there is no file {path}.")
            if full_path.stat().st_size > MAX_READ_BYTES:
                raise RefusedError(f"{path} is too large to read whole. Use the shell.")
            return self._settings.secrets.redact(full_path.read_bytes().decode())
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
        secrets = self._settings.secrets
        what = "the command"
        # A coding agent, which comes with `during`, has our command line, and that says nothing to the user.
        if not during:
            what += f" `{one_line(secrets.redact(command), QUOTED_CHARACTERS)}`"
        with purpose(f"{what} of {self._owner}"):
            async with self._session.machines.shared(), during or nullcontext():
                outcome = await self._workspace.run(
                    command, timeout=self._timeout, stdin=stdin, holdable=True, **permissions
                )
        await self._settings.held_files.require_no_new_files()

        trouble = None
        if outcome.stopped:
            trouble = outcome.stopped
        elif outcome.code:
            trouble = f"exited with code {outcome.code}"
        if trouble:
            require_room(self._workspace.root)

        stdout = excerpt(outcome.out, PRINTED_CHARACTERS, secrets)
        stderr = excerpt(outcome.err, PRINTED_CHARACTERS, secrets)
        if outcome.paused_seconds and not during:
            paused = duration(outcome.paused_seconds)
            stderr += f"\n[Held still for {paused} beside a timed evaluation, which adds to any wall-clock time.]\n"
        return CommandOutput(stdout, stderr, outcome.code, trouble, outcome.killed)

    def dev_log(self, node: Node) -> str:
        commit = node.last_commit
        if not commit:
            return ""
        git_tree = self._settings.repository.git_tree_of(commit)
        for split in SPLITS_WITH_DEV_LOGS:
            if stored := self._session.journal.record.measurement(git_tree, split):
                return evidence_of(Reading.from_json(stored))
        return ""

    def diff(self, node: Node) -> str:
        change = self._session.state.change_of(node)
        if not change:
            return ""
        return self._settings.repository.diff(*change)

    def _from_task_folder(self, path: str) -> str:
        if path.startswith(self._prefix):
            return path.removeprefix(self._prefix)
        return posixpath.relpath(f"/{path}", f"/{self._prefix}")

    def _locate(self, path: str) -> str:
        """From the repository's root, with links followed. No command runs meanwhile, so none can swap one."""
        root = self._workspace.root
        checkout = self._settings.repository.root
        try:
            given = Path(path)
            if given.is_relative_to(checkout) and not given.is_relative_to(root):
                given = root / given.relative_to(checkout)
            full_path = root / self._prefix / given
            if self._is_borrowed(os.path.relpath(full_path, root)):
                raise RefusedError(f"{path} is ignored by git, so only the shell reaches it.")
            return full_path.resolve().relative_to(root).as_posix()
        except (ValueError, OSError, RuntimeError):
            raise RefusedError(f"{path!r} is not a path in the repository.") from None

    def _is_borrowed(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{borrowed}/") for borrowed in self._settings.layout.borrowed)


def _listing(folder: Path) -> str:
    names = []
    for entry in os.scandir(folder):
        names.append(f"{entry.name}/" if entry.is_dir() else entry.name)
    return "\n".join(sorted(names))


def evidence_of(reading: Reading) -> str:
    """A dev log for a model, which gains nothing from a line of per-item scores."""
    lines = reading.log.splitlines()
    if reading.items:
        lines = [line for line in lines if '"items"' not in line]
    log_has_feedback = any(reading.feedback in line for line in lines)
    if reading.items:
        # The metrics may have been on the line that was dropped.
        lines.append(", ".join(f"{name} {value:.6g}" for name, value in reading.metrics.items()))
    if not log_has_feedback:
        lines.append(reading.feedback)
    return "\n".join(line for line in lines if line)
