"""Score a commit: in a clean workspace, in the sandbox, and held to the way the baseline behaved."""

import posixpath
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from sapwood.execution.evaluation.reading import Admit, BaselineBehaviour, Charge, Reading
from sapwood.execution.folder import RefusedChangeError
from sapwood.execution.output import log_of
from sapwood.execution.result_file import fresh_result
from sapwood.execution.sandbox import Outcome
from sapwood.execution.scores import ScoreError, printed_names, read_score
from sapwood.execution.shortage import require_room
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Cause, Failure
from sapwood.search.timing import is_time
from sapwood.text import clip, list_some, number

LOG_CHARACTERS = 60_000
CODE_SUFFIXES = ("", ".py", ".pyc", ".pth", ".so", ".sh", ".js")


@dataclass(frozen=True)
class _Terms:
    """What holds for every command of one evaluation."""

    env: dict[str, str]
    expected: BaselineBehaviour | None
    timeout: float
    charge: Charge
    admit: Admit


class Evaluator:
    def __init__(self, pool: Pool, baseline: str) -> None:
        self._pool = pool
        self._baseline = baseline
        self._rules = pool.settings.rules
        self._changed = pool.settings.repository.changed
        self._commands = self._rules.task.evaluate
        self._server_known_up = False

    async def measure(
        self,
        commit: str,
        split: str,
        seed: int,
        expected: BaselineBehaviour | None,
        charge: Charge = lambda _: None,
        *,
        timeout: float | None = None,
        admit: Admit = nullcontext,
    ) -> Reading:
        """`split` is dev, test, final or check. `expected` is None for the baseline's first reading.

        Each request to the task's model server is made inside `admit`, and `charge` hears of its reply. Both may
        raise to end the evaluation. `timeout` stands in for the task's.
        """
        env = {"SAPWOOD_SPLIT": "dev" if split == "check" else split, "SAPWOOD_SEED": str(seed)}
        terms = _Terms(env, expected, timeout or self._commands.timeout, charge, admit)
        if expected or split != "dev" or not self._commands.produce:
            return await self._measure(commit, split, terms, with_hidden=split in ("test", "final"))
        # Only a dev grader that can't work without the hidden files gets them. It runs the baseline's code.
        reading = await self._measure(commit, split, terms, with_hidden=False)
        if reading.failure and reading.behaviour.outputs:
            return await self._measure(commit, split, terms, with_hidden=True)
        return reading

    async def _measure(self, commit: str, split: str, terms: _Terms, *, with_hidden: bool) -> Reading:
        expected = terms.expected
        with_hidden = expected.grades_with_hidden if expected else with_hidden
        reading = Reading(behaviour=BaselineBehaviour(grades_with_hidden=with_hidden))
        two_stage = self._commands.produce and split != "check"
        graded = self._baseline if two_stage else commit
        async with self._pool.workspace(graded, held_out=with_hidden) as workspace:
            if two_stage:
                async with self._pool.workspace(commit, apart=split != "dev") as producer:
                    if split != "dev":
                        await in_thread(lambda: self._lend_inputs(workspace, producer))
                    await self._stage(producer, "produce", terms, reading)
                    if not reading.failure:
                        await in_thread(lambda: self._hand_over(producer, workspace, reading, expected))
                    await in_thread(lambda: producer.reset(commit))
            if not reading.failure:
                await self._stage(workspace, split, terms, reading)
            if reading.failure:
                await in_thread(lambda: workspace.reset(graded))
        redact = self._pool.settings.secrets.redact
        reading.log = clip(reading.log, LOG_CHARACTERS)
        reading.feedback = clip(redact(reading.feedback), LOG_CHARACTERS)
        if reading.failure:
            names = tuple(map(redact, reading.failure.names_reported))
            reading.failure = replace(reading.failure, text=redact(reading.failure.text), names_reported=names)
        reading.items = reading.items and {redact(name): score for name, score in reading.items.items()}
        reading.metrics = {redact(name): value for name, value in reading.metrics.items()}
        return reading

    async def _stage(self, workspace: Workspace, name: str, terms: _Terms, reading: Reading) -> None:
        expected = terms.expected
        if expected and expected.touched:
            # What the baseline rebuilt at first is rebuilt each time.
            workspace.set_times(expected.touched, newest=False)
        if workspace.commit != self._baseline:
            workspace.set_times(await in_thread(lambda: self._changed(self._baseline, workspace.commit)), newest=True)
        elif not expected:
            # So the baseline rebuilds whatever a candidate will, and that becomes its habit.
            workspace.set_times(filter(workspace.settings.editable, workspace.files()), newest=True)
        with fresh_result(workspace.results) as result:
            outcome = await self._run(workspace, name, terms)
            reading.seconds += outcome.seconds
            reading.wall_seconds += outcome.seconds
            reading.cpu_seconds += outcome.cpu_seconds
            reading.timed_out = outcome.timed_out
            reading.killed = outcome.killed
            reading.log += log_of(outcome, LOG_CHARACTERS, workspace.settings.secrets)
            try:
                if outcome.stopped or outcome.code:
                    raise ScoreError(f"it {outcome.stopped or f'exited with code {outcome.code}'}", _cause_of(outcome))
                await self._check_untouched(workspace, reading, expected)
                if name not in ("produce", "check"):
                    read = partial(self._read, outcome, result.writes(), result.text(), reading, expected)
                    await in_thread(read)
            except ScoreError as error:
                require_room(self._pool.folder)
                reading.failure = Failure(
                    f"The {name} command failed: {error}.", error.cause, name, error.names_reported
                )

    async def _run(self, workspace: Workspace, name: str, terms: _Terms) -> Outcome:
        command = partial(workspace.run, getattr(self._commands, name), timeout=terms.timeout, scoring=True)
        if not self._commands.server:
            return await command(env=terms.env)
        from sapwood.execution.evaluation.model_server import ModelServerAccess

        relay = ModelServerAccess(self._commands.server, terms.charge, terms.admit, known_up=self._server_known_up)
        outcome = await relay.run(command, terms.env)
        self._server_known_up |= relay.known_up
        return outcome

    def _read(
        self, outcome: Outcome, writes: int, result: str | None, reading: Reading, expected: BaselineBehaviour | None
    ) -> None:
        task = self._rules.task
        try:
            score = read_score(
                task.metric, outcome.out, result, writes=writes, expected=expected.form if expected else None
            )
        except ScoreError:
            if task.metric in printed_names(outcome.err) and task.metric not in printed_names(outcome.out):
                raise ScoreError(f"it printed {task.metric} on standard error; add 2>&1 to the command") from None
            raise
        if expected and expected.took_time:
            self._check_time(score.value)
        took_time = not task.maximize and is_time(task.metric, score.form.unit) and score.value > 0
        reading.score, reading.items, reading.metrics = score.value, score.items, score.metrics
        reading.feedback = score.feedback
        reading.behaviour = replace(reading.behaviour, form=score.form, took_time=took_time)

    def _check_time(self, value: float) -> None:
        metric = self._rules.task.metric
        if value < 0:
            raise ScoreError(
                f"its {metric} is {number(value)}, and no time is negative, so it may be forged", Cause.FORGED
            )
        # A time that no clock has measured, such as a simulated wait, can be zero.
        if value == 0 and self._commands.timed is not False:
            raise ScoreError(
                f"its {metric} is 0, and work takes time. If it was rounded, have the evaluator print more digits; "
                "if no clock measures it, set evaluate.timed = false"
            )

    async def _check_untouched(
        self, workspace: Workspace, reading: Reading, expected: BaselineBehaviour | None
    ) -> None:
        touched = [path for path in await in_thread(workspace.touched_files) if not self._rules.editable(path)]
        if not expected:
            reading.behaviour = replace(reading.behaviour, touched=(*reading.behaviour.touched, *touched))
        elif meddled := sorted(set(touched).difference(expected.touched)):
            raise ScoreError(f"it changed {list_some(meddled)} as it ran, which the baseline's did not", Cause.FORGED)
        if workspace.settings.layout.borrowed or workspace.settings.layout.hidden_borrowed:
            await self._check_ignored_untouched(workspace, reading, expected)

    async def _check_ignored_untouched(
        self, workspace: Workspace, reading: Reading, expected: BaselineBehaviour | None
    ) -> None:
        """Labels are often ignored by git. So are build products, which the baseline writes too."""
        written = [path for path in await in_thread(workspace.written_in_borrowed) if not self._rules.editable(path)]
        if not expected:
            kinds = {*(reading.behaviour.wrote_ignored or ()), *map(self._ignored_kind, written)}
            reading.behaviour = replace(reading.behaviour, wrote_ignored=sorted(kinds))
        elif expected.wrote_ignored is not None:
            usual = set(expected.wrote_ignored)
            unusual = (path for path in written if self._ignored_kind(path) not in usual)
            if meddled := sorted(filter(workspace.lent_before, unusual)):
                raise ScoreError(
                    f"it changed {list_some(meddled)} as it ran, which the baseline's did not", Cause.FORGED
                )

    def _ignored_kind(self, path: str) -> str:
        """A protected file stands for itself, and any other for those with its suffix under the same folder."""
        if self._rules.protected(path) or self._rules.hidden(path):
            return path
        top = path.removeprefix(f"{self._rules.folder}/").partition("/")[0]
        return f"{top}/*{posixpath.splitext(path)[1]}"

    def _lend_inputs(self, grader: Workspace, producer: Workspace) -> None:
        """The reset after `produce` takes them away again."""
        settings = self._pool.settings
        untracked = settings.layout.hidden_borrowed if self._rules.inputs.written else ()
        files = {path: grader.root / path for path in grader.files()}
        # What `setup` made lies over the checkout's, as it does for the grader.
        sources = [(top, settings.borrowed_at(top)) for top in untracked]
        if settings.permissions.layer:
            sources += [(top, settings.permissions.layer / top) for top in untracked]
        for top, source in sources:
            found = (file for file in (source, *source.rglob("*")) if file.is_file())
            files |= {str(top / file.relative_to(source)): file for file in found}
        for path, file in files.items():
            if path in self._rules.inputs and not self._rules.sealed(path) and file.is_file() and not file.is_symlink():
                producer.write(path, file.read_bytes())

    def _hand_over(
        self, producer: Workspace, grader: Workspace, reading: Reading, expected: BaselineBehaviour | None
    ) -> None:
        """Move the outputs alone: any other file could be code that the grader would load."""
        try:
            written = producer.new_files() + producer.touched_files() + producer.written_in_borrowed()
        except RefusedChangeError as error:
            reading.failure = Failure(f"The produce command failed. {error}", command="produce")
            return
        outputs = [path for path in written if producer.is_plain_file(path) and not self._rules.hidden(path)]
        if expected:
            exact = set(expected.outputs)
            kinds = {_kind(path) for path in exact if posixpath.dirname(path) != self._rules.folder}
            kinds = {kind for kind in kinds if kind[1] not in CODE_SUFFIXES}
            outputs = [path for path in outputs if path in exact or _kind(path) in kinds]
            # The grader would take the user's own last output for the candidate's.
            borrowed_at = self._pool.settings.borrowed_at
            if stale := sorted(path for path in exact.difference(outputs) if borrowed_at(path).exists()):
                reading.failure = Failure(
                    f"The produce command failed: it did not write {list_some(stale)}.", command="produce"
                )
        if not outputs and not reading.failure:
            reading.failure = Failure(
                "The produce command failed: it wrote no output file for the grader.", command="produce"
            )
        reading.behaviour = replace(reading.behaviour, outputs=tuple(outputs))
        for path in outputs:
            grader.write(path, producer.root / path)


def _kind(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1]


def _cause_of(outcome: Outcome) -> Cause:
    if outcome.timed_out:
        return Cause.TIMED_OUT
    if outcome.out_of_memory:
        return Cause.OUT_OF_MEMORY
    return Cause.OTHER
