"""From a judge problem or a repository to an admitted task, in a git repository of its own."""

import logging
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
from sapwood.store.documents import Json
from sapwood.task.command_paths import path_outside
from sapwood.task.files import is_junk, is_secret
from sapwood.task.formats.common import text_of
from sapwood.task.load import ROLES, TASK_FILE
from sapwood.task.schema import Task
from sapwood.text import clip, one_line
from sapwood.training.environments.check import BrokenReferenceError, admit
from sapwood.training.environments.judge import Problem, is_problem, refuse_stray_links
from sapwood.training.environments.judge_grader import LANGUAGES
from sapwood.training.environments.judge_task import REFERENCE, write_task

logger = logging.getLogger(__name__)

TRIES = 3
CODE_CHARACTERS = 100_000
FAILURE_CHARACTERS = 200
EVALUATOR_ADVICE = "Grade many cases, so that the score moves in small steps. Use `produce`, `inputs` and `hide`."
# All that a source's own task file may set, where True is a whole section.
# Any other key could widen the sandbox, or send a key to its server.
ALLOWED_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("goal", "metric", "direction", "files", "gate", "budget", "search"), True),
    **dict.fromkeys(ROLES, frozenset({"model", "agent", "command", "price", "timeout"})),
    "evaluate": {"dev", "test", "final", "check", "produce", "timeout", "timed"},
    "sandbox": {"mount", "memory_gb"},
    "resources": {"cpus", "gpus"},
}
# Where a teacher's reference goes in a repository, which may well have a folder named reference.
TEACHER_REFERENCE = "sapwood-reference"
FILES_HEADING = re.compile(r"^\[files\].*$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Compiler:
    """Builds environments. A teacher, if there is one, is a model that writes what a source lacks."""

    # The teacher's model and address, and the sandbox.
    settings: Json
    goal: str | None
    # A judge problem's time limit, in place of its own.
    seconds: float | None
    tell: Callable[[str], None]

    def compile(self, source: Path, target: Path) -> Json:
        """The environment appears whole and admitted, or not at all."""
        if target.exists():
            raise UsageError(f"{target} exists. Remove it, or give another folder.")
        if target.is_relative_to(source):
            raise UsageError(f"{target} lies inside its source. Give another folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(mkdtemp(prefix=f".{target.name}-", dir=target.parent))
        try:
            Repository(folder, create=True)
            if is_problem(source):
                admission = self._from_problem(Problem(source), folder)
            else:
                admission = self._from_code(source, folder)
            folder.rename(target)
        finally:
            remove(str(folder))
        return admission

    def _from_problem(self, problem: Problem, folder: Path) -> Json:
        pass_fail = not problem.objective
        why_needed = f"{problem.source} has no accepted solution in one Python, C or C++ file."
        for accepted in problem.solutions[:TRIES]:
            logger.debug("Trying %s as the reference", accepted)
            solution = write_task(problem, folder, LANGUAGES[accepted.suffix], self.seconds)
            _replace_folder(folder / REFERENCE, {solution: text_of(accepted)})
            try:
                return self._admit(folder, pass_fail=pass_fail)
            except BrokenReferenceError as error:
                why_needed = f"{accepted}: {error}"
            for path in folder.glob("[!.]*"):
                remove(str(path))
        teacher = self._teacher(why_needed)
        write_task(problem, folder, ".py", self.seconds)
        return self._draft_reference(teacher, folder, folder / REFERENCE, pass_fail=pass_fail)

    def _from_code(self, source: Path, folder: Path) -> Json:
        paths = _copy_source(source, folder)
        task_file = folder / TASK_FILE
        if task_file.is_symlink():
            raise UsageError(f"{source / TASK_FILE} is a link. Put the file there.")
        if not task_file.exists():
            teacher = self._teacher(f"{source} is no judge problem, and has no {TASK_FILE}.")
            self._draft_task(teacher, folder, paths)
        task = self._project(folder).task
        if not task.evaluate.test or not task.files.hide:
            raise UsageError(f"{source / TASK_FILE} has no hidden data. Set evaluate.test and files.hide.")
        if task.files.reference:
            return self._admit(folder)
        teacher = self._teacher(f"{source / TASK_FILE} sets no files.reference.")
        text = FILES_HEADING.sub(rf'\g<0>\nreference = "{TEACHER_REFERENCE}"', text_of(task_file))
        task_file.write_text(text)
        return self._draft_reference(teacher, folder, folder / TEACHER_REFERENCE)

    def _draft_task(self, teacher: Teacher, folder: Path, paths: list[str]) -> None:
        """Have the teacher write an evaluator and a task file, as `sapwood init` would."""
        goal = self.goal or teacher.goal(overview(folder, paths))
        setback = ""
        for _ in range(TRIES):
            advice = f"{EVALUATOR_ADVICE}\n\n{setback}"
            setup = Setup(folder, {"goal": goal}, self.settings, None, lambda _: None, advice=advice)
            try:
                _set_up_in_two_stages(setup, folder)
            except UsageError as error:
                failure = f"The teacher's evaluator failed. {error}"
                self.tell(one_line(failure, FAILURE_CHARACTERS))
                draft = clip(setup.draft_text, CODE_CHARACTERS)
                setback = f"{draft}\n\nThat draft failed, and was removed. Repair it.\n{error}"
            else:
                # The teacher is no part of the task.
                table: Json = setup.table | {"coordinator": {}, "executor": {}}
                (folder / TASK_FILE).write_text(task_text(table, []))
                return
        raise _out_of_tries(failure)

    def _draft_reference(self, teacher: Teacher, folder: Path, reference: Path, *, pass_fail: bool = False) -> Json:
        """Have the teacher write solutions into `reference`, until one admits the task."""
        project = self._project(folder)
        code = _editable_code(project, folder)
        setback = ""
        for _ in range(TRIES):
            files = teacher.reference(project.task.goal, code, setback)
            _replace_folder(reference, files)
            try:
                return self._admit(folder, pass_fail=pass_fail)
            except BrokenReferenceError as error:
                failure = f"The teacher's reference failed. {error}"
                self.tell(one_line(failure, FAILURE_CHARACTERS))
                setback = f"Your last reference:\n{listing(files)}\n\nRepair it. {error}"
        raise _out_of_tries(failure)

    def _admit(self, folder: Path, *, pass_fail: bool = False) -> Json:
        """Each try is a first commit, so that no failed draft stays in the history."""
        project = self._project(folder)
        repository = project.repository
        repository.run("add", "--all", "--force", "--", ".", ":!.sapwood")
        git_tree = repository.text("write-tree")
        commit = repository.commit(git_tree, None, "Add the task")
        repository.run("update-ref", "HEAD", commit)
        return admit(project, pass_fail=pass_fail)

    def _project(self, folder: Path) -> Project:
        _refuse_unsafe_settings(find_project(folder, None, {}).task, folder)
        return find_project(folder, None, {"sandbox": self.settings["sandbox"]})

    def _teacher(self, why_needed: str) -> Teacher:
        if not self.settings.get("model"):
            raise UsageError(f"{why_needed.strip()}\nWith --model, a teacher writes what is missing.")
        return Teacher(self.settings["model"], self.settings["base_url"], self.tell)


def _copy_source(source: Path, folder: Path) -> list[str]:
    """Copy all but ignored files, junk, secrets and nested repositories. Returns the paths copied."""
    # To the new, empty repository, every file of the source is untracked.
    untracked = Repository(folder).run("--work-tree", str(source), "ls-files", "-z", "--others", "--exclude-standard")
    paths = [path for path in paths_in(untracked) if _is_worth_copying(path)]
    refuse_stray_links(source, [source / path for path in paths])
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / path, folder / path, follow_symlinks=False)
    return paths


def _is_worth_copying(path: str) -> bool:
    is_nested_repository = path.endswith("/")
    return not (is_junk(path) or is_secret(path) or is_nested_repository)


def _refuse_unsafe_settings(task: Task, folder: Path) -> None:
    unsafe = []
    for name, section in task.model_dump(exclude_defaults=True, exclude=ALLOWED_SETTINGS).items():
        unsafe += [f"{name}.{key}" for key in section]
    if word := path_outside([*task.evaluate.commands, *task.files.hide, *task.files.inputs], folder):
        unsafe.append(f"a path outside it, {word}")
    if unsafe:
        raise UsageError(
            f"Its {TASK_FILE} sets {unsafe[0]}, and a source may not reach beyond the sandbox. "
            "If you trust it, use `sapwood env check` on it as it is."
        )


def _set_up_in_two_stages(setup: Setup, folder: Path) -> None:
    """A drafted evaluator must run the candidate apart from grading it. One that doesn't is removed."""
    known_format = setup.run(force=True, yes=True)["format"]
    if known_format or setup.table["evaluate"].get("produce"):
        return
    for path in (folder / TASK_FILE, *reversed(setup.made)):
        remove(str(path))
    raise UsageError("It has no `produce` command, so candidate code would meet the answers.")


def _editable_code(project: Project, folder: Path) -> dict[str, str]:
    repository = project.repository
    rules = project.rules()
    layout = lay_out(repository, rules, commit_checkout(repository, rules))
    code = {}
    for path in sorted(layout.files):
        if rules.editable(path) and not (folder / path).is_symlink():
            code[path] = text_of(folder / path)
    if sum(len(text) for text in code.values()) > CODE_CHARACTERS:
        raise UsageError(f"The teacher reads {CODE_CHARACTERS:,} characters of code at most. Narrow files.edit.")
    return code


def _out_of_tries(last_failure: str) -> UsageError:
    return UsageError(f"{last_failure}\nThat was the last of {TRIES} drafts.")


def _replace_folder(folder: Path, files: dict[str, str]) -> None:
    remove(str(folder))
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, errors="replace")
