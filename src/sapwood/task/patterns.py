"""Gitignore-style patterns."""

import posixpath
import re
from collections.abc import Collection, Iterable

from pathspec import GitIgnoreSpec

from sapwood.errors import UsageError


class Patterns:
    """Gitignore-style patterns, written in `folder`."""

    def __init__(self, key: str, patterns: Iterable[str], folder: str) -> None:
        self.written = list(patterns)
        self.anchored = [_anchor(pattern, folder) for pattern in self.written]
        try:
            self._spec = GitIgnoreSpec.from_lines(self.anchored)
        except (ValueError, re.error) as error:
            raise UsageError(f"files.{key} holds a bad pattern: {error}") from None

    def __contains__(self, path: str) -> bool:
        return bool(self.written) and self._spec.match_file(path)

    def each(self, paths: Collection[str]) -> Iterable[tuple[str, list[str]]]:
        """Each pattern that selects, as it was written, with the paths that it matches."""
        for written, anchored in zip(self.written, self.anchored, strict=True):
            if not written.startswith("!"):
                yield written, list(GitIgnoreSpec.from_lines([anchored]).match_files(paths))


def _anchor(pattern: str, folder: str) -> str:
    negation, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    body = re.sub(r"\\(?=[\w.])", "/", body)  # a Windows path, not an escape
    if "/" not in body.rstrip("/") and body.rstrip("/") != ".":
        body = f"**/{body}"
    base = re.sub(r"([][*?\\])", r"\\\1", folder)
    path = posixpath.normpath(posixpath.join(base, body.lstrip("/")))
    return negation + ("**" if path == "." else f"/{path}{'/' if body.endswith('/') else ''}")
