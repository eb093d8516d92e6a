"""Build a skill from a repository or its docs, or distil one from a run."""

import os
import re
from itertools import islice
from pathlib import Path

from sapwood.agents.context import lessons
from sapwood.agents.context.briefs import section
from sapwood.agents.llm.read_tool import READ_CHARACTERS
from sapwood.agents.llm.teacher import Teacher
from sapwood.agents.skills.origin import Marks, file_marks, first_commits, marks_of
from sapwood.agents.skills.reading import MAX_FILE_BYTES, is_private, read_skill
from sapwood.commands.skills.store import path_for, save
from sapwood.engine.project import stored_project
from sapwood.errors import UsageError
from sapwood.execution.git import Repository, paths_in
from sapwood.models.errors import RefusedError
from sapwood.models.tools import tools_from
from sapwood.search.tree import Node, Tree
from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.task.hiding import hidden_by_tasks
from sapwood.task.secrets import Secrets
from sapwood.text import clip, list_some, number, one_line

MAX_FILES = 50_000
FILES_NAMED = 300
FILES_SHOWN = 40
DOCS = re.compile(r"(?i)(\.(mdx?|rst|adoc)|readme(\.txt)?|(^|/)docs?/.*\.(txt|html))$")
CODE = re.compile(r"(\.(py|[ch](pp)?|cc|cu|rs|go|java|kt|[jt]sx?|jl|[rR]|rb|cs|swift|sh)|Makefile)$")
SECRETIVE = re.compile(r"(?i)secret|credential|password|(^|/)(node_modules|site-packages)/")
LIST_ITEM = re.compile(r"[-*\d]")

MAX_LESSONS = 40
# A distilled skill opens with this many merges and early setbacks, and lists no more merges than MAX_MERGES.
LEADING_MERGES = 2
LEADING_SETBACKS = 4
MAX_MERGES = 12
# A distilled skill is named for the task's folder, and for the start of a digest of its goal.
NAME_FOLDER_CHARACTERS = 40
NAME_DIGEST_CHARACTERS = 4
GOAL_CHARACTERS = 2000
DESCRIPTION_GOAL_CHARACTERS = 300
HEADING_GOAL_CHARACTERS = 100
INSIGHT_CHARACTERS = 450
HYPOTHESIS_CHARACTERS = 140
LESSON_CHARACTERS = 300
REASON_CHARACTERS = 160


def build(source: Path, name: str | None, teacher: Teacher, *, force: bool) -> Json:
    """Have the teacher write a skill from the docs and code in `source`."""
    repository = _repository_around(source)
    roots = _first_commits(repository)
    paths = _visible_files(source, repository)
    if not paths:
        raise UsageError(f"{source} holds no docs or code that may be read. Ignored and hidden files don't count.")
    contents = (path.read_bytes() for path in paths.values())
    marks = Marks(roots=roots, files=file_marks(content for content in contents if content))
    skill_file = path_for(name or source.name, marks, force=force)

    async def read(path: str) -> str:
        """Read a listed file."""
        if path not in paths:
            raise RefusedError(f"there is no file {path}.")
        return clip(_redacted_text(paths[path], teacher), READ_CHARACTERS)

    description, body = teacher.skill(_material(source, paths, teacher), tools_from([read]))
    return save(skill_file, description, body, f"the files of {source.name}, by {teacher.label}", marks)


def _material(source: Path, paths: dict[str, Path], teacher: Teacher) -> str:
    """The names of the files, in a sixth of the teacher's room, and the start of each, in a tenth."""
    order = sorted(paths, key=_reading_order)
    names = one_line(list_some(order, FILES_NAMED), teacher.room // 6)
    material = f"Write a skill for working with {source.name}.\n\nFiles: {names}"
    for path in order[:FILES_SHOWN]:
        start = _redacted_text(paths[path], teacher)[: teacher.room // 10]
        material += f"\n\n--- The start of {path}\n{start}"
    return material


def _reading_order(path: str) -> tuple[bool, int, bool, str]:
    """Docs before code, shallow before deep, and a README first among its equals."""
    return not DOCS.search(path), path.count("/"), "readme" not in path.lower(), path


def _redacted_text(path: Path, teacher: Teacher) -> str:
    return teacher.secrets.redact(path.read_text(encoding="utf-8", errors="replace"))


def _repository_around(source: Path) -> Repository | None:
    if any((folder / ".git").exists() for folder in (source, *source.parents)):
        return Repository(source)
    return None


def _first_commits(repository: Repository | None) -> frozenset[str]:
    if repository is None:
        return frozenset()
    head = repository.resolve("HEAD")
    return first_commits(repository, head) if head else frozenset()


def _visible_files(source: Path, repository: Repository | None) -> dict[str, Path]:
    """Its docs and code, less what git ignores or any task in or above it hides."""
    if repository:
        unignored = paths_in(repository.run("ls-files", "-z", "--cached", "--others", "--exclude-standard"))
        listed = [repository.root / path for path in unignored]
    else:
        listed = list(islice(source.rglob("*"), MAX_FILES + 1))
    inside = {path.relative_to(source).as_posix(): path for path in listed if path.is_relative_to(source)}
    if len(inside) > MAX_FILES:
        raise UsageError(f"{source} holds over {MAX_FILES:,} files. Give a smaller folder, such as its docs.")
    links = [str(path) for path in listed if path.is_symlink()]
    is_hidden = hidden_by_tasks([str(path) for path in listed], links, [source], _refuse)
    visible = {}
    for name, path in inside.items():
        if not (DOCS.search(f"{source.name}/{name}") or CODE.search(name)):
            continue
        if is_private(Path(name)) or SECRETIVE.search(name) or is_hidden(str(path)):
            continue
        if _is_small_regular_file(path):
            visible[name] = path
    return visible


def _is_small_regular_file(path: Path) -> bool:
    passes_no_link = os.path.realpath(path) == str(path)
    return passes_no_link and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES


def _refuse(folder: str, error: UsageError) -> None:
    raise error


def distil(stored: StoredRun, name: str | None, teacher: Teacher | None, *, force: bool) -> Json:
    """Only the tree is read, which holds what the run's agents saw: never a held-out score or output."""
    state = stored.state
    project = stored_project(stored.root, stored.record, {})
    task = project.task
    repository = project.repository
    tree = state.tree
    if state.state == "running":
        raise UsageError(f"Run {state.id} is still going. Wait for its end, or `sapwood stop` it.")
    learned = _lessons(tree)
    if not learned:
        raise UsageError(f"Run {state.id} finished no attempt, so it has nothing to teach.")

    marks = marks_of(repository, project.rules(), repository.resolve(state.baseline))
    folder_name = (stored.root / project.folder).name
    default_name = f"lessons-{folder_name[:NAME_FOLDER_CHARACTERS]}-{marks.goal[:NAME_DIGEST_CHARACTERS]}"
    skill_file = path_for(name or default_name, marks, force=force)
    earlier = []
    if skill_file.exists() and not force:
        lines = read_skill(skill_file.parent, "user").body.splitlines()
        earlier = [line for line in lines if line not in learned and LIST_ITEM.match(line)]

    aim = f"{one_line(task.goal, DESCRIPTION_GOAL_CHARACTERS)} Metric: {task.metric}, to {task.direction}."
    if teacher:
        material = (
            section(
                "Write a skill for later runs on this task and others like it", [clip(task.goal, GOAL_CHARACTERS), aim]
            )
            + section("Evidence", learned)
            + section("Known before", earlier)
        )
        description, body = teacher.skill(material, {})
        author = teacher.label
    else:
        description = f"What earlier runs learned on this task: {aim}"
        heading = f"From a run on: {one_line(task.goal, HEADING_GOAL_CHARACTERS)}"
        body = "\n".join([heading, *learned, *earlier[:MAX_LESSONS]])
        author = "rule"
    secrets = Secrets.of(task)
    source = f"run {state.id} of {folder_name}, by {author}"
    return save(skill_file, secrets.redact(description), secrets.redact(body), source, marks)


def _lessons(tree: Tree) -> list[str]:
    """The most telling first, since a brief may have room for the start alone."""
    merged = [node for node in tree.finished if node.status == "merged"]
    merged.sort(key=lambda node: -(tree.gain(node) or 0))
    not_merged = [node for node in tree.finished if node.status != "merged"]
    earliest = lessons.earliest(not_merged)
    in_order = [
        *merged[:LEADING_MERGES],
        *earliest[:LEADING_SETBACKS],
        *merged[LEADING_MERGES:MAX_MERGES],
        *earliest,
        *reversed(not_merged),
    ]
    lines = list(dict.fromkeys(_lesson_line(tree, node) for node in in_order))
    if tree.root.insight:
        lines.insert(0, f"- Overall: {one_line(tree.root.insight, INSIGHT_CHARACTERS)}")
    return lines[:MAX_LESSONS]


def _lesson_line(tree: Tree, node: Node) -> str:
    if node.status == "merged":
        outcome = "Worked"
    elif node.dev is None:
        outcome = "Failed"
    else:
        outcome = "Not kept"
    if node.dev is not None:
        outcome += f", dev gain {number(tree.gain(node), signed=True)}"
    reasons = (one_line(node.lesson, LESSON_CHARACTERS), one_line(node.reason, REASON_CHARACTERS))
    why = " ".join(reason for reason in reasons if reason)
    return f"- {outcome}: {one_line(node.hypothesis, HYPOTHESIS_CHARACTERS)} — {why}".rstrip(" —")
