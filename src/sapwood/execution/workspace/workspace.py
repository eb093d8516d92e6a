"""A plain folder that holds one commit's files. It has no .git, so no history can be read from it."""

import logging
import os
import stat
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from sapwood.execution import result_file
from sapwood.execution.folder import MAX_NEW_FILES, Changes, Folder, Stamp, stamp
from sapwood.execution.sandbox import Outcome
from sapwood.execution.workspace.settings import WorkspaceSettings

logger = logging.getLogger(__name__)

LONG_AGO_NS = 10**18  # the year 2001
NEW_FILE_MODE = 0o644


class Workspace(Folder):
    def __init__(self, settings: WorkspaceSettings, home: Path, *, held_out: bool) -> None:
        """It is empty until the first `reset`. Only one that is `held_out` gets the hidden files."""
        layout = settings.layout
        home = home.resolve()
        permissions = replace(settings.permissions, workspace=home / "files", borrowed=layout.borrowed)
        if held_out:
            self._permissions = permissions.widened(borrowed=layout.hidden_borrowed, read=layout.hidden_outside)
            self._is_left_out = settings.rules.sealed
        else:
            self._permissions = permissions.widened(deny=layout.hidden_outside)
            self._is_left_out = settings.rules.hidden
        super().__init__(permissions.workspace, ignored=self._permissions.borrowed)
        self.settings = settings
        # The folder of the file at SAPWOOD_RESULT.
        self.results = home / "result"
        # That of the last reset, and empty before the first.
        self.commit = ""
        self.last_snapshot: tuple[str, list[str]] | None = None
        # What the sandbox had put at the borrowed paths, at the last reset.
        self._borrowed_stamps: dict[str, Stamp] = {}
        self._used = False
        self.root.mkdir(parents=True)
        self.results.mkdir()

    def holds(self, commit: str) -> bool:
        """Whether a reset to this commit would have nothing to do."""
        return self.commit == commit and not self._used

    def reset(self, commit: str) -> None:
        """Hold exactly this commit's files, and nothing that an earlier command left."""
        settings = self.settings
        is_first_reset = not self.commit
        # Both commits are known by how they differ from the baseline, which git is asked only once.
        old_delta = settings.repository.delta(settings.baseline, self.commit or settings.baseline)
        new_delta = settings.repository.delta(settings.baseline, commit)
        differing = {path for path, _ in old_delta.items() ^ new_delta.items()}
        if is_first_reset:
            stale = differing | settings.layout.files
        else:
            changes = self.changes()
            stale = self._clear(differing.union(changes.touched, changes.new))

        files = [path for path in stale if self._should_hold(path, new_delta)]
        logger.debug("Resetting %s to %s: %d files to write", self.root, commit, len(files))
        settings.repository.check_out(commit, files, self.root)
        folders = (settings.rules.folder, *settings.layout.empty_folders)
        self._make_folders(folders)
        settings.sandbox.prepare(self._permissions)

        if is_first_reset:
            self._record_all()
        else:
            self._record([*stale, *folders, *self._permissions.borrowed])
        self._borrowed_stamps = self._stamp_borrowed_files()
        self.commit = commit
        self._changes = Changes(touched=[], new=[])
        self.last_snapshot = None
        self._used = False

    def _should_hold(self, path: str, delta: dict[str, str | None]) -> bool:
        """Whether it belongs here, at the commit that differs from the baseline by `delta`."""
        if path in delta:
            return delta[path] is not None and not self._is_left_out(path)
        return path in self.settings.layout.files and not self._is_left_out(path)

    async def run(
        self, command: str, *, timeout: float, scoring: bool = False, stdin: str = "", **wider: Any
    ) -> Outcome:
        """`scoring` lets it write SAPWOOD_RESULT. `wider` adds to its permissions, as in `Permissions.widened`."""
        self._mark_used()
        await self._let_clock_tick()
        permissions = self._permissions.widened(**wider)
        if scoring:
            result = self.settings.sandbox.inside(permissions, self.results / result_file.NAME)
            permissions = permissions.widened(write=[self.results], env={result_file.VARIABLE: str(result)})
        return await self.settings.machines.run(command, permissions, timeout=timeout, stdin=stdin)

    @asynccontextmanager
    async def paused(self, port: int) -> AsyncIterator[None]:
        """Pause the running command that was given this port, so that its files can be read or written."""
        async with self.settings.sandbox.paused(str(port)), self.settings.machines.aside():
            try:
                yield
            finally:
                self._mark_used()

    def write(self, path: str, content: bytes | Path) -> None:
        """Put a file in place, by moving it if it is a path. It gets a new inode, so that no scan misses it."""
        self._mark_used()
        target = self.root / path
        if not target.parent.resolve().is_relative_to(self.root):
            raise PermissionError(f"{path} leads out of the workspace")
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            content.replace(target)
            return
        draft = self.root.with_name("draft")
        draft.write_bytes(content)
        if target.is_file():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        else:
            draft.chmod(NEW_FILE_MODE)
        draft.replace(target)

    def set_times(self, paths: Iterable[str], *, newest: bool) -> None:
        """A checkout gives a committed build product any age, so make could take it for up to date."""
        when = time.time_ns() if newest else LONG_AGO_NS
        touched = set(self.changes().touched)
        for path in paths:
            if self._was_plain_file(path) and path not in touched:
                full = f"{self.root}/{path}"
                os.utime(full, ns=(when, when))
                self._known[path] = stamp(os.lstat(full))
        self._recorded_at = time.monotonic()

    def modified(self, paths: list[str]) -> list[str]:
        """Of these touched files, those that were not written back as they were."""
        present = {path for path in paths if self.is_file_or_link(path)}
        gone = sorted(set(paths) - present)
        return gone + self.settings.repository.modified(self.commit, present, self.root)

    def written_in_borrowed(self) -> list[str]:
        """The files that commands have made or changed at borrowed paths."""
        now = self._stamp_borrowed_files()
        return [path for path in now if now[path] != self._borrowed_stamps.get(path)]

    def lent_before(self, path: str) -> bool:
        """Whether commands find a file at this borrowed path before they write one."""
        if os.path.isfile(self.settings.borrowed_at(path)):
            return True
        layer = self.settings.permissions.layer
        return layer is not None and os.path.isfile(layer / path)

    def put_back(self, paths: list[str]) -> None:
        """Undo the changes to these paths."""
        self._mark_used()
        for path in paths:
            self.remove(path)
        tracked = [path for path in paths if self._was_file(path)]
        self.settings.repository.check_out(self.commit, tracked, self.root)
        self._record(tracked)

    def _stamp_borrowed_files(self) -> dict[str, Stamp]:
        paths = islice(self._files_under(self._permissions.borrowed), MAX_NEW_FILES)
        return {path: stamp(os.lstat(self.root / path)) for path in paths if self.is_file_or_link(path)}

    def _mark_used(self) -> None:
        """The files may be changing, so forget what was worked out from them."""
        self._changes = None
        self.last_snapshot = None
        self._used = True
