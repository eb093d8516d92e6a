"""Set a repository up: work out its task, prove it in the sandbox, and write the task file."""

import asyncio
import logging
import posixpath
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sapwood.commands.init.guess import guess_evaluators, guess_held_out
from sapwood.commands.init.measure import NAMES_LISTED, Baseline, Findings, findings_from, measure_baseline
from sapwood.commands.init.split_command import run_split_command
from sapwood.commands.init.task_file import task_text
from sapwood.engine.diagnosis import BaselineFailedError
from sapwood.engine.project import project_in
from sapwood.errors import UsageError
from sapwood.execution.git import Repository, paths_in
from sapwood.execution.project import Project
from sapwood.task.files import FileRules, is_junk
from sapwood.task.formats import harbor
from sapwood.task.formats.common import Table, pattern, text_of
from sapwood.task.formats.recognise import recognise
from sapwood.task.load import TASK_FILE
from sapwood.text import list_some

logger = logging.getLogger(__name__)

# Takes a question and its default answer, if it has one.
Ask = Callable[[str, str | None], str]
# The section of the task file that each key belongs to. Any other key is at the top level.
SECTIONS = {
    **dict.fromkeys(("edit", "protect", "hide", "inputs"), "files"),
    **dict.fromkeys(("dev", "test", "final", "check", "produce", "setup", "timeout"), "evaluate"),
    **dict.fromkeys(("read", "env", "network"), "sandbox"),
}
# A new value is added to these, where it replaces any other key's.
ACCUMULATING_KEYS = ("hide", "protect")
ROLE_KEYS = ("model", "agent", "base_url")


@dataclass
class Setup:
    folder: Path
    # The task's keys that the user gave, by their bare names.
    flags: Table
    # What chooses the agents and the sandbox.
    settings: Table
    # None where there is no terminal.
    ask: Ask | None
    tell: Callable[[str], None]
    # With advice for the model, it drafts an evaluator even where the repository has one.
    advice: str = ""
    # The task so far, as its file will hold it.
    table: Table = field(default_factory=dict)
    # Files and folders made here, which go again if the task can't be proved.
    made: list[Path] = field(default_factory=list)
    # The model's draft as the user was shown it, if there was one.
    draft_text: str = ""

    def run(self, *, force: bool, yes: bool) -> Table:
        """`force` replaces a task file, and `yes` accepts a model's draft, without asking."""
        self._repository = Repository(self.folder)
        path = self.folder / TASK_FILE
        if path.exists() and not (force or self._confirm(f"Replace {path}?")):
            raise UsageError(f"{path} exists. `sapwood doctor` checks it, and `sapwood init --force` replaces it.")
        try:
            format_name = self._work_out_task(yes)
            findings = self._prove_task()
        except BaseException:
            self._remove_what_was_made()
            raise
        self._set_roles()
        text = task_text(self.table, findings.notes)
        path.write_text(text, encoding="utf-8")
        new_files = [str(made.relative_to(self.folder)) for made in self.made if made.is_file()]
        return {"file": str(path), "format": format_name, "text": text, "new_files": new_files, **asdict(findings)}

    def _work_out_task(self, yes: bool) -> str | None:
        """Returns the name of the other tool's format, if the task is in one."""
        format_name = self._read_known_format()
        self._set(self.flags)
        if not self.flags.get("hide"):
            self._keep_earlier_hidden_files()
        if not format_name:
            self._choose_evaluator(yes)
            if self.table["evaluate"].get("test"):
                self._hide_held_out()
        if "direction" not in self.table:
            self._need("direction", "Should the score go up or down: maximize or minimize?")
        return format_name

    def _read_known_format(self) -> str | None:
        format_name, self.table = recognise(self.folder) or (None, {})
        if not format_name:
            return None
        logger.debug("%s holds a task of %s", self.folder, format_name)
        if self.flags.get("dev"):
            # The user's own command takes the format's place, but what the format hides stays hidden.
            self.table = {"files": {"hide": self.table["files"].get("hide", [])}}
            return None
        self._write(self.table.pop("new_files", {}))
        if format_name == "Harbor":
            self._choose_harbor_files()
        return format_name

    def _choose_harbor_files(self) -> None:
        """A file that the user names is theirs to open. A folder or a glob leaves the harness in it protected."""
        files = self.table["files"]
        self._set({"edit": self.flags.get("edit")})
        if not files["edit"]:
            self._need("edit", harbor.edit_question(self.folder))
        elif not self.flags.get("edit"):
            return
        named = [posixpath.normpath(path).lstrip("/") for path in _as_list(files["edit"])]
        endings = tuple(map(pattern, named))
        files["protect"] = [protected for protected in files["protect"] if not protected.endswith(endings)]

    def _keep_earlier_hidden_files(self) -> None:
        """What the file being replaced hid stays hidden, also from a model that drafts."""
        with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
            earlier = tomllib.loads(text_of(self.folder / TASK_FILE))
            self._set({"hide": earlier["files"]["hide"]})

    def _choose_evaluator(self, yes: bool) -> None:
        """It is the user's command, the one script that looks like it, a model's draft, or else an answer."""
        paths = self._listed_files()
        if self.flags.get("dev"):
            return
        guesses = [] if self.advice else guess_evaluators(self.folder, paths)
        logger.debug("Scripts that look like an evaluator: %d", len(guesses))
        if len(guesses) == 1:
            self._set(guesses[0] | self.flags)
        elif not guesses and self._project().task.coordinator.model:
            self._draft_evaluator(paths, yes)
        else:
            self._ask_for_commands([guess["dev"] for guess in guesses])

    def _listed_files(self) -> list[str]:
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        paths = paths_in(self._repository.run("-C", str(self.folder), *listing))
        return [path for path in paths if not is_junk(path)]

    def _ask_for_commands(self, suggestions: list[str]) -> None:
        hint = f"Perhaps {list_some(suggestions)}." if suggestions else "--model drafts one."
        self._need("dev", f"Which command prints the score? {hint}")
        self._need("test", "Which command prints it on held-out data?", "")

    def _draft_evaluator(self, paths: list[str], yes: bool) -> None:
        from sapwood.agents.llm.drafting import draft_evaluator

        if "goal" not in self.table:
            self._need("goal", "What should improve? The model drafts an evaluator for that.")
        task = self._project().task
        rules = FileRules(task, "", None)
        visible = [path for path in paths if not rules.hidden(path)]
        draft = asyncio.run(draft_evaluator(task, self.folder, visible, self.tell, self.advice))
        files = draft.pop("files")
        split_command = draft.pop("split")

        self.draft_text = _describe_draft(draft | {"split": split_command}, files)
        self.tell(self.draft_text)
        if not (yes or self._confirm("Add these files, and try them in the sandbox?")):
            raise UsageError("The draft was not confirmed, so nothing was written. --yes accepts a draft unasked.")

        self._write(files)
        self._set(draft | {"protect": [pattern(path) for path in files]})
        self._set(self.flags)
        if split_command:
            data_files = asyncio.run(run_split_command(split_command, self._project()))
            self._write(data_files)

    def _hide_held_out(self) -> None:
        """Also beside --hide, which often names only what can't be guessed."""
        rules = FileRules(self._project().task, "", None)
        # By exact path: `--protect data` must not open data/test.
        kept_readable = {path.strip("/") for path in self.flags.get("protect", ())}

        def needs_hiding(guess: str) -> bool:
            path = guess.lstrip("/")
            if path in kept_readable:
                return False
            if (self.folder / path).is_dir():
                path += "/"
            return not rules.hidden(path)

        guesses = [guess for guess in guess_held_out(self.folder) if needs_hiding(guess)]
        if guesses:
            listed = list_some(guesses, NAMES_LISTED)
            self.tell(f"Hiding what looks held out: {listed}. To keep one readable, name it with --protect.")
        self._set({"hide": guesses})
        if not self.table["files"].get("hide"):
            self._need("hide", "Which file or folder holds the held-out data?", "")

    def _prove_task(self) -> Findings:
        """Measure the baseline, and fill in the keys that had to wait for it."""
        baseline = self._measure_with_any_metric()
        task = self._project().task
        self._set({"metric": task.metric, "direction": task.direction})
        if "goal" not in self.table:
            self._need("goal", "What should the agents aim for?", f"{task.direction.capitalize()} {task.metric}.")
        return findings_from(task, baseline)

    def _measure_with_any_metric(self) -> Baseline:
        """If no metric is set and the default is not reported, take one that is."""
        try:
            return self._measure()
        except BaselineFailedError as error:
            names = error.failure.names_reported
            if "metric" in self.table or not names:
                raise
            if len(names) > 1:
                self._need("metric", f"Which of these is the score: {list_some(names, NAMES_LISTED)}?")
            self.table.setdefault("metric", names[0])
            return self._measure()

    def _measure(self) -> Baseline:
        return asyncio.run(measure_baseline(self._project(), self.tell))

    def _set_roles(self) -> None:
        role = {key: self.settings[key] for key in ROLE_KEYS if self.settings.get(key)}
        if role:
            self.table |= {"coordinator": role, "executor": role}

    def _project(self) -> Project:
        """The task so far. What is still open has a placeholder, which never reaches the file."""
        table = {"goal": "-", "direction": "maximize", **self.table}
        table["evaluate"] = {"dev": "-", **self.table.get("evaluate", {})}
        return project_in(self._repository, self.folder, table, self.settings)

    def _set(self, values: Table) -> None:
        """Put each key into its section, which exists afterwards. An empty value changes nothing else."""
        for key, value in values.items():
            section = self.table
            if key in SECTIONS:
                section = self.table.setdefault(SECTIONS[key], {})
            if not value:
                continue
            if key in ACCUMULATING_KEYS:
                combined = [*section.get(key, ()), *_as_list(value)]
                section[key] = list(dict.fromkeys(combined))
            else:
                section[key] = value

    def _need(self, key: str, question: str, default: str | None = None) -> None:
        """Set the key from its flag, or else from the user's answer, or else to the default."""
        if not self.ask and default is None:
            raise UsageError(f"{question} There is no terminal to ask in, so give the answer with --{key}.")
        value = self.flags.get(key)
        if not value:
            value = self.ask(question, default) if self.ask else default
        self._set({key: value})

    def _confirm(self, question: str) -> bool:
        if self.ask is None:
            return False
        return self.ask(f"{question} (yes or no)", "no").lower() in ("y", "yes")

    def _write(self, files: Mapping[str, str | bytes]) -> None:
        """No file is ever overwritten."""
        for name, content in files.items():
            path = self.folder / name
            self.made += [parent for parent in reversed(path.parents) if not parent.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            data = content.encode(errors="replace") if isinstance(content, str) else content
            with path.open("xb") as file:
                self.made.append(path)
                file.write(data)

    def _remove_what_was_made(self) -> None:
        for path in reversed(self.made):
            if path.is_dir():
                path.rmdir()
            else:
                path.unlink()


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _describe_draft(keys: Table, files: dict[str, str]) -> str:
    lines = ["The model's draft:"]
    lines += [f"{key}: {value}" for key, value in keys.items()]
    lines += [f"\n--- {path}\n{text}" for path, text in files.items()]
    return "\n".join(lines)
