"""From a judge problem or a repository to an admitted task, in a git repository of its own."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from sapwood.agents.llm.drafting import overview
from sapwood.agents.llm.teacher import Teacher, listing
from sapwood.commands.init.setup import Setup
from sapwood.commands.init.task_file import task_text
from sapwood.engine.project import find_project
from sapwood.errors import UsageError
from sapwood.execution.git import Repository, paths_in
from sapwood.execution.project import Project
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.workspace.checkout import commit_checkout, lay_out
from sapwood.store.record import Json
from sapwood.task.files import is_junk, is_secret, reaching_out
from sapwood.task.formats.common import text_of
from sapwood.task.load import ROLES, TASK_FILE
from sapwood.text import clip, one_line
from sapwood.training.environments.check import BrokenReferenceError, admit
from sapwood.training.environments.judge import REFERENCE, Problem, is_problem, refuse_stray_links
from sapwood.training.environments.judge_grader import LANGUAGES

TRIES = 3
CODE_CHARACTERS = 100_000
TWO_STAGES = "Grade many cases, so that the score moves in small steps. Use `produce`, `inputs` and `hide`."
# All that a source's own task file may set. Any other key could widen the sandbox, or send a key to its server.
HARMLESS: dict[str, Any] = dict.fromkeys(("goal", "metric", "direction", "files", "gate", "budget", "search"), True)
HARMLESS |= dict.fromkeys(ROLES, frozenset({"model", "agent", "command", "price", "timeout"}))
HARMLESS["evaluate"] = {"dev", "test", "final", "check", "produce", "timeout", "timed"}
HARMLESS |= {"sandbox": {"mount", "memory_gb"}, "resources": {"cpus", "gpus"}}
# Where a teacher's reference goes in a repository, which may well have a folder named reference.
TAUGHT = "sapwood-reference"


@dataclass(frozen=True)
class Compiler:
    # The teacher's model and address, and the sandbox.
    settings: Json
    goal: str | None
    seconds: float | None
    tell: Callable[[str], None]

    def compile(self, source: Path, target: Path) -> Json:
        """The environment appears whole and admitted, or not at all."""
        if target.exists():
            raise UsageError(f"{target} exists. Remove it, or give another folder.")
        if target.is_relative_to(source):
            raise UsageError(f"{target} lies inside its source. Give another folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        place = Path(mkdtemp(prefix=f".{target.name}-", dir=target.parent))
        try:
            Repository(place, create=True)
            found = self._from_problem(Problem(source), place) if is_problem(source) else self._from_code(source, place)
            place.rename(target)
        finally:
            remove(str(place))
        return found

    def _from_problem(self, problem: Problem, place: Path) -> Json:
        lack = f"{problem.source} has no accepted solution in one Python, C or C++ file."
        for path in problem.solutions[:TRIES]:
            solution = problem.lay_out(place, LANGUAGES[path.suffix], self.seconds)
            _write_files(place / REFERENCE, {solution: text_of(path)})
            try:
                return self._admit(place, pass_fail=not problem.objective)
            except BrokenReferenceError as error:
                lack = f"{path}: {error}"
            for each in place.glob("[!.]*"):
                remove(str(each))
        teacher = self._teacher(lack)
        problem.lay_out(place, ".py", self.seconds)
        return self._teach_reference(teacher, place, place / REFERENCE, pass_fail=not problem.objective)

    def _from_code(self, source: Path, place: Path) -> Json:
        untracked = ("--work-tree", str(source), "ls-files", "-z", "--others", "--exclude-standard")
        # To the new, empty repository, every file of the source is untracked.
        paths = paths_in(Repository(place).run(*untracked))
        paths = [path for path in paths if not (is_junk(path) or is_secret(path) or path.endswith("/"))]
        refuse_stray_links(source, (source / path for path in paths))
        for path in paths:
            (place / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / path, place / path, follow_symlinks=False)
        if (place / TASK_FILE).is_symlink():
            raise UsageError(f"{source / TASK_FILE} is a link. Put the file there.")
        if not (place / TASK_FILE).exists():
            self._teach_task(self._teacher(f"{source} is no judge problem, and has no {TASK_FILE}."), place, paths)
        task = self._project(place).task
        if not (task.evaluate.test and task.files.hide):
            raise UsageError(f"{source / TASK_FILE} has no hidden data. Set evaluate.test and files.hide.")
        if task.files.reference:
            return self._admit(place)
        teacher = self._teacher(f"{source / TASK_FILE} sets no files.reference.")
        text = re.sub(r"(?im)^\[files\].*$", rf'\g<0>\nreference = "{TAUGHT}"', text_of(place / TASK_FILE))
        (place / TASK_FILE).write_text(text)
        return self._teach_reference(teacher, place, place / TAUGHT)

    def _teach_task(self, teacher: Teacher, place: Path, paths: list[str]) -> None:
        goal, setback = self.goal or teacher.goal(overview(place, paths)), ""
        for _ in range(TRIES):
            said: list[str] = []
            setup = Setup(place, {"goal": goal}, self.settings, None, said.append, advice=f"{TWO_STAGES}\n\n{setback}")
            try:
                recognised = setup.run(force=True, yes=True)["format"]
                if not (recognised or setup.table["evaluate"].get("produce")):
                    for path in (place / TASK_FILE, *reversed(setup.made)):
                        remove(str(path))
                    raise UsageError("It has no `produce` command, so candidate code would meet the answers.")
            except UsageError as error:
                self.tell(one_line(failure := f"The teacher's evaluator failed. {error}", 200))
                draft = next((text for text in said if text.startswith("The model's draft")), "")
                setback = f"{clip(draft, CODE_CHARACTERS)}\n\nThat draft failed, and was removed. Repair it.\n{error}"
            else:
                # The teacher is no part of the task.
                (place / TASK_FILE).write_text(task_text(setup.table | {"coordinator": {}, "executor": {}}, []))
                return
        raise UsageError(f"{failure}\nThat was the last of {TRIES} drafts.")

    def _teach_reference(self, teacher: Teacher, place: Path, folder: Path, *, pass_fail: bool = False) -> Json:
        project, setback = self._project(place), ""
        rules, repository = project.rules(), project.repository
        paths = sorted(filter(rules.editable, lay_out(repository, rules, commit_checkout(repository, rules)).files))
        code = {path: text_of(place / path) for path in paths if not (place / path).is_symlink()}
        if sum(map(len, code.values())) > CODE_CHARACTERS:
            raise UsageError(f"The teacher reads {CODE_CHARACTERS:,} characters of code at most. Narrow files.edit.")
        for _ in range(TRIES):
            _write_files(folder, files := teacher.reference(project.task.goal, code, setback))
            try:
                return self._admit(place, pass_fail=pass_fail)
            except BrokenReferenceError as error:
                self.tell(one_line(failure := f"The teacher's reference failed. {error}", 200))
                setback = f"Your last reference:\n{listing(files)}\n\nRepair it. {error}"
        raise UsageError(f"{failure}\nThat was the last of {TRIES} drafts.")

    def _admit(self, place: Path, *, pass_fail: bool = False) -> Json:
        """Each try is a first commit, so that no failed draft stays in the history."""
        project = self._project(place)
        repository = project.repository
        repository.run("add", "--all", "--force", "--", ".", ":!.sapwood")
        repository.run("update-ref", "HEAD", repository.commit(repository.text("write-tree"), None, "Add the task"))
        return admit(project, pass_fail=pass_fail)

    def _project(self, place: Path) -> Project:
        own = find_project(place, None, {}).task
        sections = own.model_dump(exclude_defaults=True, exclude=HARMLESS)
        asks = [f"{name}.{key}" for name, section in sections.items() for key in section]
        if word := reaching_out([*own.evaluate.commands, *own.files.hide, *own.files.inputs], place):
            asks.append(f"a path outside it, {word}")
        if asks:
            raise UsageError(
                f"Its {TASK_FILE} sets {asks[0]}, and a source may not reach beyond the sandbox. "
                "If you trust it, use `sapwood env check` on it as it is."
            )
        return find_project(place, None, {"sandbox": self.settings["sandbox"]})

    def _teacher(self, lack: str) -> Teacher:
        if not self.settings.get("model"):
            raise UsageError(f"{lack.strip()}\nWith --model, a teacher writes what is missing.")
        return Teacher(self.settings["model"], self.settings["base_url"], self.tell)


def _write_files(folder: Path, files: dict[str, str]) -> None:
    remove(str(folder))
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, errors="replace")
