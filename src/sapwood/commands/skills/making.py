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
from sapwood.commands.skills.store import place_for, save
from sapwood.engine.project import stored_project
from sapwood.errors import UsageError
from sapwood.execution.git import Repository, paths_in
from sapwood.models.errors import RefusedError
from sapwood.models.tools import Tool
from sapwood.search.tree import Node, Tree
from sapwood.store.record import Json
from sapwood.store.runs import StoredRun
from sapwood.task.hiding import hidden_by_tasks
from sapwood.task.secrets import Secrets
from sapwood.text import clip, list_some, number, one_line

MAX_FILES, MAX_LESSONS = 50_000, 40
DOCS = re.compile(r"(?i)(\.(mdx?|rst|adoc)|readme(\.txt)?|(^|/)docs?/.*\.(txt|html))$")
CODE = re.compile(r"(\.(py|[ch](pp)?|cc|cu|rs|go|java|kt|[jt]sx?|jl|[rR]|rb|cs|swift|sh)|Makefile)$")
SECRETIVE = re.compile(r"(?i)secret|credential|password|(^|/)(node_modules|site-packages)/")


def build(source: Path, name: str | None, teacher: Teacher, *, force: bool) -> Json:
    paths, roots = _visible_files(source)
    if not paths:
        raise UsageError(f"{source} holds no docs or code that may be read. Ignored and hidden files don't count.")
    marks = Marks(roots=roots, files=file_marks(filter(None, (path.read_bytes() for path in paths.values()))))
    place = place_for(name or source.name, marks, force=force)

    def text(path: str) -> str:
        return teacher.secrets.redact(paths[path].read_text(encoding="utf-8", errors="replace"))

    async def read(path: str) -> str:
        if path not in paths:
            raise RefusedError(f"there is no file {path}.")
        return clip(text(path), READ_CHARACTERS)

    order = sorted(paths, key=lambda path: (not DOCS.search(path), path.count("/"), "readme" not in path.lower(), path))
    material = (
        f"Write a skill for working with {source.name}.\n\nFiles: {one_line(list_some(order, 300), teacher.room // 6)}"
    )
    material += "".join(f"\n\n--- The start of {path}\n{text(path)[: teacher.room // 10]}" for path in order[:40])
    description, body = teacher.skill(material, {"read": Tool("Read a listed file.", read, {"path": str})})
    return save(place, description, body, f"the files of {source.name}, by {teacher.label}", marks)


def _visible_files(source: Path) -> tuple[dict[str, Path], frozenset[str]]:
    """Its docs and code, less what git ignores or any task in or above it hides; and its first commits."""
    if any((place / ".git").exists() for place in (source, *source.parents)):
        repository = Repository(source)
        root, head = repository.root, repository.resolve("HEAD")
        roots = first_commits(repository, head) if head else frozenset()
        unignored = paths_in(repository.run("ls-files", "-z", "--cached", "--others", "--exclude-standard"))
        listed = [root / path for path in unignored]
    else:
        root, roots, listed = source, frozenset(), list(islice(source.rglob("*"), MAX_FILES + 1))
    inside = {path.relative_to(source).as_posix(): path for path in listed if path.is_relative_to(source)}
    if len(inside) > MAX_FILES:
        raise UsageError(f"{source} holds over {MAX_FILES:,} files. Give a smaller folder, such as its docs.")
    hidden = hidden_by_tasks(
        [*map(str, listed)], [str(path) for path in listed if path.is_symlink()], [source], _refuse
    )
    return {
        name: path
        for name, path in inside.items()
        if (DOCS.search(f"{source.name}/{name}") or CODE.search(name))
        and not (is_private(Path(name)) or SECRETIVE.search(name) or hidden(str(path)))
        and os.path.realpath(path) == str(path)
        and path.is_file()
        and path.stat().st_size <= MAX_FILE_BYTES
    }, roots


def _refuse(folder: str, error: UsageError) -> None:
    raise error


def distil(stored: StoredRun, name: str | None, teacher: Teacher | None, *, force: bool) -> Json:
    """Only the tree is read, which holds what the run's agents saw: never a held-out score or output."""
    state, project = stored.state, stored_project(stored.root, stored.record, {})
    task, tree, repository = project.task, state.tree, project.repository
    if state.state == "running":
        raise UsageError(f"Run {state.id} is still going. Wait for its end, or `sapwood stop` it.")
    if not (learned := _lessons(tree)):
        raise UsageError(f"Run {state.id} finished no attempt, so it has nothing to teach.")
    marks = marks_of(repository, project.rules(), repository.resolve(state.baseline))
    home = (stored.root / project.folder).name
    place = place_for(name or f"lessons-{home[:40]}-{marks.goal[:4]}", marks, force=force)
    earlier = read_skill(place.parent, "user").body.splitlines() if place.exists() and not force else []
    earlier = [each for each in earlier if each not in learned and re.match(r"[-*\d]", each)]
    aim = f"{one_line(task.goal, 300)} Metric: {task.metric}, to {task.direction}."
    description = f"What earlier runs learned on this task: {aim}"
    body = "\n".join([f"From a run on: {one_line(task.goal, 100)}", *learned, *earlier[:MAX_LESSONS]])
    if teacher:
        asked = section("Write a skill for later runs on this task and others like it", [clip(task.goal, 2000), aim])
        description, body = teacher.skill(asked + section("Evidence", learned) + section("Known before", earlier), {})
    secrets = Secrets.of(task)
    source = f"run {state.id} of {home}, by {teacher.label if teacher else 'rule'}"
    return save(place, secrets.redact(description), secrets.redact(body), source, marks)


def _lessons(tree: Tree) -> list[str]:
    """The most telling first, since a brief may have room for the start alone."""

    def told(node: Node) -> str:
        verdict = "Worked" if node.status == "merged" else "Failed" if node.dev is None else "Not kept"
        gain = "" if node.dev is None else f", dev gain {number(tree.gain(node), signed=True)}"
        why = " ".join(filter(None, (one_line(node.lesson, 300), one_line(node.reason, 160))))
        return f"- {verdict}{gain}: {one_line(node.hypothesis, 140)} — {why}".rstrip(" —")

    wins = sorted((node for node in tree.finished if node.status == "merged"), key=lambda n: -(tree.gain(n) or 0))
    rest = [node for node in tree.finished if node.status != "merged"]
    walls = lessons.founding(rest)
    lines = list(dict.fromkeys(map(told, [*wins[:2], *walls[:4], *wins[2:12], *walls, *rest[::-1]])))
    return ([f"- Overall: {one_line(tree.root.insight, 450)}"] * bool(tree.root.insight) + lines)[:MAX_LESSONS]
