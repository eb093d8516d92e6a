"""A plain folder that holds one commit's files. It has no .git, so no history can be read from it."""

import os
import stat
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from sapwood.execution.folder import MAX_NEW_FILES, Changes, Folder, Stamp, stamp
from sapwood.execution.result_file import NAME, VARIABLE
from sapwood.execution.sandbox import Outcome
from sapwood.execution.workspace.settings import WorkspaceSettings

LONG_AGO = 10**18  # nanoseconds: the year 2001


class Workspace(Folder):
    def __init__(self, settings: WorkspaceSettings, home: Path, *, held_out: bool) -> None:
        layout, home = settings.layout, home.resolve()
        permissions = replace(settings.permissions, workspace=home / "files", borrowed=layout.borrowed)
        if held_out:
            self._permissions = permissions.widened(borrowed=layout.hidden_borrowed, read=layout.hidden_outside)
        else:
            self._permissions = permissions.widened(deny=layout.hidden_outside)
        super().__init__(permissions.workspace, ignored=self._permissions.borrowed)
        self.settings = settings
        self.results = home / "result"
        self.commit = ""  # that of the last reset
        self._is_left_out = settings.rules.sealed if held_out else settings.rules.hidden
        self._stand_ins: dict[str, Stamp] = {}
        self.last_snapshot: tuple[str, list[str]] | None = None
        self._used = False
        self.root.mkdir(parents=True)
        self.results.mkdir()

    def holds(self, commit: str) -> bool:
        return self.commit == commit and not self._used

    def reset(self, commit: str) -> None:
        """Hold exactly this commit's files, and nothing that an earlier command left."""
        settings = self.settings
        # Both commits are known by how they differ from the baseline, which git is asked only once.
        old, new = (
            settings.repository.delta(settings.baseline, each or settings.baseline) for each in (self.commit, commit)
        )
        differing = {path for path, _ in old.items() ^ new.items()}
        stale = self._clear(differing.union(*self.changes())) if self.commit else differing | settings.layout.files
        files = [path for path in stale if new.get(path, path in settings.layout.files) and not self._is_left_out(path)]
        settings.repository.check_out(commit, files, self.root)
        folders = (settings.rules.folder, *settings.layout.empty_folders)
        self._make_folders(folders)
        settings.sandbox.prepare(self._permissions)
        if self.commit:
            self._note([*stale, *folders, *self._permissions.borrowed])
        else:
            self._note_all()
        self._stand_ins = self._borrowed_files()
        self.commit, self._changes, self.last_snapshot, self._used = commit, Changes([], []), None, False

    async def run(
        self, command: str, *, timeout: float, scoring: bool = False, stdin: str = "", **wider: Any
    ) -> Outcome:
        """`scoring` lets it write SAPWOOD_RESULT. `wider` adds to the fields of its jail."""
        self._touch()
        await self._let_clock_tick()
        permissions = self._permissions.widened(**wider)
        if scoring:
            result = self.settings.sandbox.inside(permissions, self.results / NAME)
            permissions = permissions.widened(write=[self.results], env={VARIABLE: str(result)})
        return await self.settings.machines.run(command, permissions, timeout=timeout, stdin=stdin)

    @asynccontextmanager
    async def paused(self, port: int) -> AsyncIterator[None]:
        async with self.settings.sandbox.paused(str(port)), self.settings.machines.aside():
            try:
                yield
            finally:
                self._touch()

    def write(self, path: str, content: bytes | Path) -> None:
        """Put a file in place, by moving it if it is a path. It gets a new inode, so that no scan misses it."""
        self._touch()
        target = self.root / path
        if not target.parent.resolve().is_relative_to(self.root):
            raise PermissionError(f"{path} leads out of the workspace")
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            draft = self.root.with_name("draft")
            draft.write_bytes(content)
            draft.chmod(stat.S_IMODE(target.stat().st_mode) if target.is_file() else 0o644)
            content = draft
        content.replace(target)

    def set_times(self, paths: Iterable[str], *, newest: bool) -> None:
        """A checkout gives a committed build product any age, so make could take it for up to date."""
        when, touched = time.time_ns() if newest else LONG_AGO, set(self.changes().touched)
        for path in paths:
            if path in self._known and stat.S_ISREG(self._known[path][0]) and path not in touched:
                os.utime(full := f"{self.root}/{path}", ns=(when, when))
                self._known[path] = stamp(os.lstat(full))
        self._noted_at = time.monotonic()

    def modified(self, paths: list[str]) -> list[str]:
        """Of these touched files, those that were not written back as they were."""
        present = set(filter(self.is_file_or_link, paths))
        return sorted({*paths} - present) + self.settings.repository.modified(self.commit, present, self.root)

    def written_in_borrowed(self) -> list[str]:
        return [path for path, now in self._borrowed_files().items() if self._stand_ins.get(path) != now]

    def lent_before(self, path: str) -> bool:
        """Whether commands find a file at this borrowed path before they write one."""
        layer = self.settings.permissions.layer
        return os.path.isfile(self.settings.borrowed_at(path)) or bool(layer and os.path.isfile(layer / path))

    def put_back(self, paths: list[str]) -> None:
        self._touch()
        for path in paths:
            self.remove(path)
        tracked = list(filter(self._was_file, paths))
        self.settings.repository.check_out(self.commit, tracked, self.root)
        self._note(tracked)

    def _borrowed_files(self) -> dict[str, Stamp]:
        paths = islice(self._files_under(self._permissions.borrowed), MAX_NEW_FILES)
        return {path: stamp(os.lstat(self.root / path)) for path in filter(self.is_file_or_link, paths)}

    def _touch(self) -> None:
        self._changes, self.last_snapshot, self._used = None, None, True
