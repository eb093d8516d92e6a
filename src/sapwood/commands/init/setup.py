"""Set a repository up: work out its task, prove it in the sandbox, and write the task file."""

import asyncio
import posixpath
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, stdev

from sapwood.commands.init.guess import evaluators, held_out
from sapwood.commands.init.task_file import task_text
from sapwood.commands.scratch import baseline_reading, scratch_pool
from sapwood.engine.diagnosis import BaselineFailedError
from sapwood.engine.project import project_in
from sapwood.errors import UsageError
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.git import Repository, paths_in
from sapwood.execution.output import log_of
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.search.budget import Limits
from sapwood.task.files import FileRules, is_junk
from sapwood.task.formats import harbor
from sapwood.task.formats.common import Table, pattern, text_of
from sapwood.task.formats.recognise import recognise
from sapwood.task.load import TASK_FILE
from sapwood.task.schema import Task
from sapwood.text import clip, duration, list_some, number

# Takes a question and its default answer, if it has one.
Ask = Callable[[str, str | None], str]
SECTIONS = dict.fromkeys(("edit", "protect", "hide", "inputs"), "files")
SECTIONS |= dict.fromkeys(("dev", "test", "final", "check", "produce", "setup", "timeout"), "evaluate")
SECTIONS |= dict.fromkeys(("read", "env", "network"), "sandbox")
REPEATS, SLOW_SECONDS = 3, 60
# What the gate adds at most to an attempt, on average, and the final measurement's pairs: see docs/gate.md.
GATE_EVALUATIONS, FINAL_EVALUATIONS = 2.5, 10


@dataclass
class Setup:
    place: Path
    flags: Table
    settings: Table
    ask: Ask | None
    tell: Callable[[str], None]
    # With advice for the model, it drafts an evaluator even where the repository has one.
    advice: str = ""
    table: Table = field(default_factory=dict)
    # Files made here, which go again if the task can't be proved.
    made: list[Path] = field(default_factory=list)

    def run(self, *, force: bool, yes: bool) -> Table:
        self.repository, path = Repository(self.place), self.place / TASK_FILE
        if path.exists() and not (force or self._confirm(f"Replace {path}?")):
            raise UsageError(f"{path} exists. `sapwood doctor` checks it, and `sapwood init --force` replaces it.")
        try:
            name = self._work_out(yes)
            found = self._measure()
        except BaseException:
            for each in reversed(self.made):
                each.rmdir() if each.is_dir() else each.unlink()
            raise
        if role := {key: self.settings[key] for key in ("model", "agent", "base_url") if self.settings.get(key)}:
            self.table |= {"coordinator": role, "executor": role}
        text = task_text(self.table, found["notes"])
        path.write_text(text, encoding="utf-8")
        made = [str(each.relative_to(self.place)) for each in self.made if each.is_file()]
        return {"file": str(path), "format": name, "text": text, "new_files": made, **found}

    def _work_out(self, yes: bool) -> str | None:
        name, self.table = recognise(self.place) or (None, {})
        if name and self.flags.get("dev"):
            # The user's own command takes the format's place, but what the format hides stays hidden.
            name, self.table = None, {"files": {"hide": self.table["files"].get("hide", [])}}
        self._write(self.table.pop("new_files", {}))
        if name == "Harbor":
            self._choose_harbor_files()
        self._set(self.flags)
        if not self.flags.get("hide"):
            # What the file being replaced hid stays hidden, also from a model that drafts.
            with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
                self._set({"hide": tomllib.loads(text_of(self.place / TASK_FILE))["files"]["hide"]})
        if not name:
            listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            paths = [
                path for path in paths_in(self.repository.run("-C", str(self.place), *listing)) if not is_junk(path)
            ]
            commands = [] if self.flags.get("dev") or self.advice else evaluators(self.place, paths)
            if len(commands) == 1:
                self._set(commands[0] | self.flags)
            elif not (commands or self.flags.get("dev")) and self._project().task.coordinator.model:
                self._draft(paths, yes)
            elif not self.flags.get("dev"):
                options = (
                    f"Perhaps {list_some([each['dev'] for each in commands])}." if commands else "--model drafts one."
                )
                self._need("dev", f"Which command prints the score? {options}")
                self._need("test", "Which command prints it on held-out data?", "")
            if self.table["evaluate"].get("test"):
                self._hide_held_out()
        if "direction" not in self.table:
            self._need("direction", "Should the score go up or down: maximize or minimize?")
        return name

    def _choose_harbor_files(self) -> None:
        """A file that the user names is theirs to open. A folder or a glob leaves the harness in it protected."""
        files = self.table["files"]
        self._set({"edit": self.flags.get("edit")})
        if not files["edit"]:
            self._need("edit", harbor.edit_question(self.place))
        elif not self.flags.get("edit"):
            return
        chosen = [files["edit"]] if isinstance(files["edit"], str) else files["edit"]
        endings = tuple(pattern(posixpath.normpath(each).lstrip("/")) for each in chosen)
        files["protect"] = [each for each in files["protect"] if not each.endswith(endings)]

    def _hide_held_out(self) -> None:
        """Also beside --hide, which often names only what can't be guessed."""
        rules = FileRules(self._project().task, "", None)
        # By exact path: `--protect data` must not open data/test.
        readable = {each.strip("/") for each in self.flags.get("protect", ())}

        def is_open(guess: str) -> bool:
            path = guess.lstrip("/")
            return path not in readable and not rules.hidden(path + "/" * (self.place / path).is_dir())

        found = list(filter(is_open, held_out(self.place)))
        if found:
            self.tell(
                f"Hiding what looks held out: {list_some(found, 20)}. To keep one readable, name it with --protect."
            )
        self._set({"hide": found})
        if not self.table["files"].get("hide"):
            self._need("hide", "Which file or folder holds the held-out data?", "")

    def _draft(self, paths: list[str], yes: bool) -> None:
        from sapwood.agents.llm.drafting import draft_evaluator

        if "goal" not in self.table:
            self._need("goal", "What should improve? The model drafts an evaluator for that.")
        task = self._project().task
        rules = FileRules(task, "", None)
        visible = [path for path in paths if not rules.hidden(path)]
        draft = asyncio.run(draft_evaluator(task, self.place, visible, self.tell, self.advice))
        files, split = draft.pop("files"), draft.pop("split")
        shown = [f"{key}: {value}" for key, value in {**draft, "split": split}.items()]
        self.tell("\n".join(["The model's draft:", *shown, *(f"\n--- {p}\n{text}" for p, text in files.items())]))
        if not (yes or self._confirm("Add these files, and try them in the sandbox?")):
            raise UsageError("The draft was not confirmed, so nothing was written. --yes accepts a draft unasked.")
        self._write(files)
        self._set(draft | {"protect": [pattern(path) for path in files]})
        self._set(self.flags)
        if split:
            self._write(asyncio.run(_outputs_of(split, self._project())))

    def _measure(self) -> Table:
        try:
            readings = asyncio.run(_readings(self._project(), self.tell))
        except BaselineFailedError as error:
            names = error.failure.names_reported
            if "metric" in self.table or not names:
                raise
            if len(names) > 1:
                self._need("metric", f"Which of these is the score: {list_some(names, 20)}?")
            self.table.setdefault("metric", names[0])
            readings = asyncio.run(_readings(self._project(), self.tell))
        task = self._project().task
        self._set({"metric": task.metric, "direction": task.direction})
        if "goal" not in self.table:
            self._need("goal", "What should the agents aim for?", f"{task.direction.capitalize()} {task.metric}.")
        return _findings(task, readings)

    def _project(self) -> Project:
        """The task so far. What is still open has a stand-in, which never reaches the file."""
        table = {"goal": "-", "direction": "maximize", **self.table}
        table["evaluate"] = {"dev": "-", **self.table.get("evaluate", {})}
        return project_in(self.repository, self.place, table, self.settings)

    def _set(self, values: Table) -> None:
        for key, value in values.items():
            section = self.table.setdefault(SECTIONS[key], {}) if key in SECTIONS else self.table
            if value and key in ("hide", "protect"):
                more = [value] if isinstance(value, str) else value
                section[key] = list(dict.fromkeys([*section.get(key, ()), *more]))
            elif value:
                section[key] = value

    def _need(self, key: str, question: str, default: str | None = None) -> None:
        if not self.ask and default is None:
            raise UsageError(f"{question} There is no terminal to ask in, so give the answer with --{key}.")
        self._set({key: self.flags.get(key) or (self.ask(question, default) if self.ask else default)})

    def _confirm(self, question: str) -> bool:
        return self.ask is not None and self.ask(f"{question} (yes or no)", "no").lower() in ("y", "yes")

    def _write(self, files: dict[str, str] | dict[str, bytes]) -> None:
        for name, content in files.items():
            path = self.place / name
            self.made += [folder for folder in reversed(path.parents) if not folder.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                self.made.append(path)
                file.write(content.encode(errors="replace") if isinstance(content, str) else content)


async def _outputs_of(command: str, project: Project) -> dict[str, bytes]:
    inside = f"{project.folder}/".lstrip("/")
    async with scratch_pool(project) as pool, pool.workspace(pool.settings.baseline, held_out=True) as workspace:
        outcome = await workspace.run(command, timeout=project.task.evaluate.timeout)
        if outcome.stopped or outcome.code:
            log = log_of(outcome, 2000, pool.settings.secrets)
            raise UsageError(f"The draft's split command failed:\n{clip(log, 2000)}")
        written = (path for path in workspace.new_files() if path.startswith(inside) and workspace.is_plain_file(path))
        return {path.removeprefix(inside): (workspace.root / path).read_bytes() for path in written}


async def _readings(project: Project, tell: Callable[[str], None]) -> dict[str, list[Reading]]:
    """Dev is repeated, to show its noise. The final split stays sealed."""
    evaluate, readings = project.task.evaluate, {}
    async with scratch_pool(project) as pool:
        check_patterns(project.repository, pool.settings.rules, pool.settings.layout)
        for split in evaluate.search_splits + ["check"] * bool(evaluate.check):
            tell(f"Running the {split} command (sandbox: {pool.settings.sandbox.name}).")
            first = await baseline_reading(pool, split, 0)
            repeats = REPEATS - (first.seconds > SLOW_SECONDS) if split == "dev" else 1
            readings[split] = [first, *[await baseline_reading(pool, split, seed) for seed in range(1, repeats)]]
    return readings


def _findings(task: Task, readings: dict[str, list[Reading]]) -> Table:
    scores = [each.score for each in readings["dev"] if each.score is not None]
    seconds = {split: mean(each.seconds for each in taken) for split, taken in readings.items()}
    attempts, noise = Limits().or_default().attempts or 0, stdev(scores)
    a_round, a_look = seconds["dev"] + seconds.get("check", 0), seconds[task.evaluate.gate_split]
    low = attempts * a_round + 2 * sum(seconds.values())
    high = attempts * (task.search.rounds * a_round + GATE_EVALUATIONS * a_look) + FINAL_EVALUATIONS * a_look
    varies = f"standard deviation {noise:.2g}" if noise else "the same each time"
    notes = [
        f"Baseline on dev: {task.metric} {number(mean(scores))} ({len(scores)} runs, {varies}), "
        f"in {duration(seconds['dev'])} a run.",
        f"A default run of {attempts} attempts will spend about {duration(low)} to {duration(high)} on evaluation, "
        "beside the agents' own time.",
    ]
    if not task.evaluate.test:
        notes.append("With no evaluate.test, results will not be held out.")
    elif not task.files.hide:
        notes.append("Nothing is hidden, so agents can read whatever the test command reads. Set files.hide.")
    else:
        notes.append(
            f"Hidden from agents: {list_some(task.files.hide, 20)}. Add any other held-out file to files.hide."
        )
    if task.files.edit is None:
        notes.append("Agents may change any unprotected file, dev data included. Narrow that in files.edit.")
    cost = {"attempts": attempts, "low": low, "high": high}
    return {"dev": mean(scores), "noise": noise, "seconds": seconds["dev"], "evaluation_seconds": cost, "notes": notes}
