"""Gitignore-style patterns, as a task file lists them."""

import posixpath
import re
from collections.abc import Collection, Iterable

from pathspec import GitIgnoreSpec

from sapwood.errors import UsageError

# A backslash here is part of a Windows path, and no escape.
WINDOWS_SEPARATOR = re.compile(r"\\(?=[\w.])")
SPECIAL_CHARACTER = re.compile(r"([][*?\\])")


class Patterns:
    """Patterns that were written in `folder`, and that match paths from the repository's root."""

    def __init__(self, key: str, patterns: Iterable[str], folder: str) -> None:
        """`key` names the list in the task file's `files` table, for an error message."""
        self.written = list(patterns)
        self.anchored = [_anchor(pattern, folder) for pattern in self.written]
        try:
            self._spec = GitIgnoreSpec.from_lines(self.anchored)
        except (ValueError, re.error) as error:
            raise UsageError(f"files.{key} holds a bad pattern: {error}") from None

    def __contains__(self, path: str) -> bool:
        if not self.written:
            return False
        return self._spec.match_file(path)

    def each(self, paths: Collection[str]) -> Iterable[tuple[str, list[str]]]:
        """Each pattern that selects, as it was written, with the paths that it matches."""
        for written, anchored in zip(self.written, self.anchored, strict=True):
            if not written.startswith("!"):
                spec = GitIgnoreSpec.from_lines([anchored])
                yield written, list(spec.match_files(paths))


def _anchor(pattern: str, folder: str) -> str:
    """The pattern that means the same at the repository's root."""
    negation = "!" if pattern.startswith("!") else ""
    body = WINDOWS_SEPARATOR.sub("/", pattern.removeprefix("!"))
    name = body.rstrip("/")
    if "/" not in name and name != ".":
        # A bare name matches at any depth.
        body = f"**/{body}"
    escaped_folder = SPECIAL_CHARACTER.sub(r"\\\1", folder)
    path = posixpath.normpath(posixpath.join(escaped_folder, body.lstrip("/")))
    if path == ".":
        return f"{negation}**"
    if body.endswith("/"):
        return f"{negation}/{path}/"
    return f"{negation}/{path}"
