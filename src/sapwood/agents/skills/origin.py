"""Marks that tell a task again in a clone, a copy or another folder, and say nothing of what its files hold."""

import hashlib
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sapwood.task.files import FileRules

# The version of the metadata that Sapwood writes into a skill.
FORMAT = 1
GOAL_KEY = "sapwood-goal"
ROOTS_KEY = "sapwood-roots"
FOLDER_KEY = "sapwood-folder"
FILES_KEY = "sapwood-files"
# How many files' marks are stored. The smallest hashes of a set are a fair sample of it.
SAMPLE_SIZE = 200
# How much of a git id makes a mark.
MARK_DIGITS = 10


class Checkout(Protocol):
    """A git repository."""

    root: Path

    def text(self, *arguments: str) -> str:
        """What git prints."""


@dataclass(frozen=True)
class Marks:
    # A digest of the goal.
    goal: str = ""
    # The first commits of the repository, and the folder in it.
    roots: frozenset[str] = frozenset()
    folder: str = ""
    # The starts of the git ids of the files in that folder.
    files: frozenset[str] = frozenset()

    @classmethod
    def stored(cls, metadata: Mapping[str, str]) -> "Marks":
        return cls(
            goal=metadata.get(GOAL_KEY, ""),
            roots=frozenset(metadata.get(ROOTS_KEY, "").split()),
            folder=metadata.get(FOLDER_KEY, ""),
            files=frozenset(metadata.get(FILES_KEY, "").split()),
        )

    def metadata(self) -> dict[str, str]:
        return {
            GOAL_KEY: self.goal,
            ROOTS_KEY: " ".join(sorted(self.roots)),
            FOLDER_KEY: self.folder,
            FILES_KEY: " ".join(sorted(self.files)[:SAMPLE_SIZE]),
        }

    def came_from(self, task: "Marks") -> bool:
        """In doubt it says yes: a benchmark loses less by a missing skill than by one that holds the answer."""
        if self.goal and self.goal == task.goal:
            return True
        return self._is_in_same_place(task) or self._shares_half_the_files(task)

    def _is_in_same_place(self, task: "Marks") -> bool:
        """Whether the repository is the same, and one of the two folders holds the other."""
        if self.roots.isdisjoint(task.roots):
            return False
        own_folder = posixpath.join(self.folder, "")
        task_folder = posixpath.join(task.folder, "")
        return own_folder.startswith(task_folder) or task_folder.startswith(own_folder)

    def _shares_half_the_files(self, task: "Marks") -> bool:
        """Of the smaller set. If these marks are a sample, the task's are cut off at the same hash."""
        comparable = task.files
        if len(self.files) >= SAMPLE_SIZE:
            cutoff = max(self.files)
            comparable = frozenset(mark for mark in task.files if mark <= cutoff)
        shared = len(self.files & comparable)
        return shared > 0 and 2 * shared >= min(len(self.files), len(comparable))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def file_marks(contents: Iterable[bytes]) -> frozenset[str]:
    """The starts of the ids that git would give these files."""
    blobs = (b"blob %d\0%b" % (len(content), content) for content in contents)
    return frozenset(hashlib.sha1(blob).hexdigest()[:MARK_DIGITS] for blob in blobs)


def first_commits(checkout: Checkout, commit: str) -> frozenset[str]:
    roots = checkout.text("rev-list", "--max-parents=0", commit).split()
    return frozenset(root[:MARK_DIGITS] for root in roots)


def marks_of(checkout: Checkout, rules: FileRules, commit: str | None) -> Marks:
    goal = digest(" ".join(rules.task.goal.lower().split()))
    if not commit:
        return Marks(goal)
    files = _visible_file_marks(checkout, rules, commit)
    return Marks(goal, first_commits(checkout, commit), rules.folder, files)


def _visible_file_marks(checkout: Checkout, rules: FileRules, commit: str) -> frozenset[str]:
    folder = posixpath.join(rules.folder, "")
    marks = set()
    for entry in checkout.text("ls-tree", "-r", "-z", commit).split("\0"):
        details, _, path = entry.partition("\t")
        if entry and path.startswith(folder) and not rules.hidden(path):
            _mode, _kind, git_id = details.split()
            marks.add(git_id[:MARK_DIGITS])
    # Unrelated tasks have the empty file in common.
    return frozenset(marks) - file_marks([b""])
