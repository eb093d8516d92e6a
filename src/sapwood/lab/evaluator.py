"""Score a commit: in a clean workspace, in the sandbox, and held to the way the baseline behaved."""

import posixpath
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from sapwood.errors import OutageError
from sapwood.lab.pool import Pool, off_loop
from sapwood.lab.result_file import fresh_result
from sapwood.lab.sandbox import Outcome
from sapwood.lab.scores import Form, ScoreError, plain, printed_names, read_score
from sapwood.lab.workspace import RefusedChangeError, Workspace
from sapwood.search.budget import Spend
from sapwood.text import clip, some

LOG_CHARACTERS = 60_000
MIN_FREE_BYTES = 4_000_000
CODE_SUFFIXES = ("", ".py", ".pyc", ".pth", ".so", ".sh", ".js")

Charge = Callable[[Spend], None]


@dataclass(frozen=True)
class Habits:
    """What the baseline's evaluation did on a split. A candidate's may do that, and no more."""

    form: Form | None = None
    # Tracked files that it wrote to, and the files that `produce` made.
    touched: Sequence[str] = ()
    outputs: Sequence[str] = ()
    grades_with_hidden: bool = False


@dataclass
class Reading:
    """A score or a failure, never both."""

    score: float | None = None
    failure: str | None = None
    items: dict[str, float] | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    feedback: str = ""
    log: str = ""
    seconds: float = 0.0
    # What it spent at the task's model server.
    tokens: int = 0
    usd: float = 0.0
    habits: Habits = Habits()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        habits = data["habits"]
        form = habits["form"] and Form(**habits["form"])
        return cls(**{**data, "habits": Habits(**{**habits, "form": form})})


class Evaluator:
    def __init__(self, pool: Pool, baseline: str) -> None:
        self._pool = pool
        self._baseline = baseline
        self._rules = pool.site.rules
        self._changed = pool.site.repository.changed
        self._commands = self._rules.task.evaluate
        self._server_known_up = False

    async def measure(
        self, commit: str, split: str, seed: int, expected: Habits | None, charge: Charge = lambda _: None
    ) -> Reading:
        """`split` is dev, test, final or check. `expected` is None for the baseline's first reading.

        `charge` hears of each reply from the task's model server, and may raise to end the evaluation.
        """
        if expected or split != "dev" or not self._commands.produce:
            return await self._measure(commit, split, seed, expected, charge, with_hidden=split in ("test", "final"))
        # Only a dev grader that can't work without the hidden files gets them. It runs the baseline's code.
        reading = await self._measure(commit, split, seed, None, charge, with_hidden=False)
        if reading.failure and reading.habits.outputs:
            return await self._measure(commit, split, seed, None, charge, with_hidden=True)
        return reading

    async def _measure(
        self, commit: str, split: str, seed: int, expected: Habits | None, charge: Charge, *, with_hidden: bool
    ) -> Reading:
        with_hidden = expected.grades_with_hidden if expected else with_hidden
        reading = Reading(habits=Habits(grades_with_hidden=with_hidden))
        env = {"SAPWOOD_SPLIT": "dev" if split == "check" else split, "SAPWOOD_SEED": str(seed)}
        two_stage = self._commands.produce and split != "check"
        graded = self._baseline if two_stage else commit
        async with self._pool.workspace(graded, held_out=with_hidden) as workspace:
            if two_stage:
                async with self._pool.workspace(commit, apart=split != "dev") as producer:
                    if split != "dev":
                        await off_loop(lambda: self._lend_inputs(workspace, producer))
                    await self._stage(producer, "produce", env, reading, expected, charge)
                    if not reading.failure:
                        await off_loop(lambda: self._hand_over(producer, workspace, reading, expected))
                    await off_loop(lambda: producer.reset(commit))
            if not reading.failure:
                await self._stage(workspace, split, env, reading, expected, charge)
            if reading.failure:
                await off_loop(lambda: workspace.reset(graded))
        if reading.failure:
            self.check_disk()
        redact = self._pool.site.secrets.redact
        reading.log, reading.feedback = clip(redact(reading.log), LOG_CHARACTERS), redact(reading.feedback)
        reading.failure = reading.failure and redact(reading.failure)
        reading.items = reading.items and {redact(name): score for name, score in reading.items.items()}
        reading.metrics = {redact(name): value for name, value in reading.metrics.items()}
        return reading

    def check_disk(self) -> None:
        """A full disk says nothing about a hypothesis."""
        if shutil.disk_usage(self._pool.folder).free < MIN_FREE_BYTES:
            raise OutageError(f"The disk that holds {self._pool.site.repository.root} is full. Free some space.")

    async def _stage(
        self,
        workspace: Workspace,
        name: str,
        env: dict[str, str],
        reading: Reading,
        expected: Habits | None,
        charge: Charge,
    ) -> None:
        if expected and expected.touched:
            # What the baseline rebuilt at first is rebuilt each time.
            workspace.set_times(expected.touched, newest=False)
        if workspace.commit != self._baseline:
            workspace.set_times(await off_loop(lambda: self._changed(self._baseline, workspace.commit)), newest=True)
        elif not expected:
            # So the baseline rebuilds whatever a candidate will, and that becomes its habit.
            workspace.set_times(filter(workspace.site.editable, workspace.files()), newest=True)
        with fresh_result(workspace.results) as result:
            outcome = await self._run(workspace, name, env, charge)
            reading.seconds += outcome.seconds
            reading.log += plain(output_of(outcome))
            try:
                if outcome.stopped or outcome.code:
                    raise ScoreError(f"it {outcome.stopped or f'exited with code {outcome.code}'}")
                await self._check_untouched(workspace, reading, expected)
                if name not in ("produce", "check"):
                    self._read(outcome, result.writes(), result.text(), reading, expected)
            except ScoreError as error:
                reading.failure = f"The {name} command failed: {error}."

    async def _run(self, workspace: Workspace, name: str, env: dict[str, str], charge: Charge) -> Outcome:
        command = partial(workspace.run, getattr(self._commands, name), timeout=self._commands.timeout, scoring=True)
        if not self._commands.server:
            return await command(env=env)
        from sapwood.lab.relay import Relay

        relay = Relay(self._commands.server, charge, known_up=self._server_known_up)
        outcome = await relay.run(command, env)
        self._server_known_up |= relay.known_up
        return outcome

    def _read(
        self, outcome: Outcome, writes: int, result: str | None, reading: Reading, expected: Habits | None
    ) -> None:
        metric = self._rules.task.metric
        try:
            score = read_score(
                metric, outcome.stdout, result, writes=writes, expected=expected.form if expected else None
            )
        except ScoreError:
            if metric in printed_names(outcome.stderr) and metric not in printed_names(outcome.stdout):
                raise ScoreError(f"it printed {metric} on standard error; add 2>&1 to the command") from None
            raise
        reading.score, reading.items, reading.metrics = score.value, score.items, score.metrics
        reading.feedback = clip(score.feedback, LOG_CHARACTERS)
        reading.habits = replace(reading.habits, form=score.form)

    async def _check_untouched(self, workspace: Workspace, reading: Reading, expected: Habits | None) -> None:
        touched = [path for path in await off_loop(workspace.touched_files) if not self._rules.editable(path)]
        if not expected:
            reading.habits = replace(reading.habits, touched=(*reading.habits.touched, *touched))
        elif meddled := sorted(set(touched).difference(expected.touched)):
            raise ScoreError(f"it changed {some(meddled)} as it ran, which the baseline's did not")

    def _lend_inputs(self, grader: Workspace, producer: Workspace) -> None:
        """The reset after `produce` takes them away again."""
        site = self._pool.site
        untracked = site.layout.hidden_borrowed if self._rules.inputs.written else ()
        files = {path: grader.root / path for path in grader.files()}
        # What `setup` made lies over the checkout's, as it does for the grader.
        for root in filter(None, (site.repository.root, site.jail.layer)):
            found = (file for top in untracked for file in (root / top, *(root / top).rglob("*")))
            files |= {str(file.relative_to(root)): file for file in found if file.is_file()}
        for path, file in files.items():
            if path in self._rules.inputs and not self._rules.sealed(path) and file.is_file() and not file.is_symlink():
                producer.write(path, file.read_bytes())

    def _hand_over(self, producer: Workspace, grader: Workspace, reading: Reading, expected: Habits | None) -> None:
        """Move the outputs alone: any other file could be code that the grader would load."""
        try:
            written = producer.new_files() + producer.touched_files() + producer.written_in_borrowed()
        except RefusedChangeError as error:
            reading.failure = f"The produce command failed. {error}"
            return
        outputs = [path for path in written if producer.is_plain_file(path) and not self._rules.hidden(path)]
        if expected:
            exact = set(expected.outputs)
            kinds = {_kind(path) for path in exact if posixpath.dirname(path) != self._rules.folder}
            kinds = {kind for kind in kinds if kind[1] not in CODE_SUFFIXES}
            outputs = [path for path in outputs if path in exact or _kind(path) in kinds]
            # The grader would take the user's own last output for the candidate's.
            root = self._pool.site.repository.root
            if stale := sorted(path for path in exact.difference(outputs) if (root / path).exists()):
                reading.failure = f"The produce command failed: it did not write {some(stale)}."
        if not outputs and not reading.failure:
            reading.failure = "The produce command failed: it wrote no output file for the grader."
        reading.habits = replace(reading.habits, outputs=tuple(outputs))
        for path in outputs:
            grader.write(path, producer.root / path)


def _kind(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1]


def output_of(outcome: Outcome) -> str:
    return "".join(text if text.endswith("\n") else f"{text}\n" for text in (outcome.stdout, outcome.stderr) if text)
