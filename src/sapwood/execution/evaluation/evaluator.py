"""Score a commit: in a clean workspace, in the sandbox, and held to the way the baseline behaved."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from sapwood.execution.evaluation.reading import Admit, BaselineBehaviour, Charge, Reading
from sapwood.execution.evaluation.tampering import check_files_untouched
from sapwood.execution.evaluation.two_stage import copy_inputs, hand_over_outputs
from sapwood.execution.mentions import printed_names
from sapwood.execution.output import log_of
from sapwood.execution.result_file import fresh_result
from sapwood.execution.sandbox import Outcome
from sapwood.execution.scores import ScoreError, read_score
from sapwood.execution.shortage import require_room
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Cause, Failure
from sapwood.search.timing import is_time
from sapwood.text import clip, number

logger = logging.getLogger(__name__)

LOG_CHARACTERS = 60_000


@dataclass(frozen=True)
class _Conditions:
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
        self._repository = pool.settings.repository
        self._task = pool.settings.rules.task
        self._commands = self._task.evaluate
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
        raise to end the evaluation. `timeout` replaces the task's.
        """
        env = {"SAPWOOD_SPLIT": "dev" if split == "check" else split, "SAPWOOD_SEED": str(seed)}
        conditions = _Conditions(env, expected, timeout or self._commands.timeout, charge, admit)
        with_hidden = split in ("test", "final")
        if expected:
            with_hidden = expected.grades_with_hidden
        reading = await self._measure(commit, split, conditions, with_hidden=with_hidden)

        # Only a dev grader that can't work without the hidden files gets them. It runs the baseline's code.
        is_first_dev_grading = not expected and split == "dev" and bool(self._commands.produce)
        if is_first_dev_grading and reading.failure and reading.behaviour.outputs:
            reading = await self._measure(commit, split, conditions, with_hidden=True)
        return reading

    async def _measure(self, commit: str, split: str, conditions: _Conditions, *, with_hidden: bool) -> Reading:
        """Each step adds to `reading`, and none runs after a failure."""
        reading = Reading(behaviour=BaselineBehaviour(grades_with_hidden=with_hidden))
        two_stage = bool(self._commands.produce) and split != "check"
        # In two stages, the candidate only writes files, and the baseline's code grades them.
        grader_commit = self._baseline if two_stage else commit
        async with self._pool.workspace(grader_commit, held_out=with_hidden) as grader:
            if two_stage:
                await self._produce(commit, split, grader, conditions, reading)
            if not reading.failure:
                await self._run_stage(grader, split, conditions, reading)
            if reading.failure:
                await in_thread(lambda: grader.reset(grader_commit))
        self._redact_and_clip(reading)
        # Never its score or output, since the split may be held out.
        outcome = "failed" if reading.failure else "worked"
        logger.debug("the %s evaluation of %s %s, in %.2f s", split, commit, outcome, reading.seconds)
        return reading

    async def _produce(
        self, commit: str, split: str, grader: Workspace, conditions: _Conditions, reading: Reading
    ) -> None:
        is_held_out = split != "dev"
        async with self._pool.workspace(commit, apart=is_held_out) as producer:
            if is_held_out:
                await in_thread(lambda: copy_inputs(self._pool.settings, grader, producer))
            await self._run_stage(producer, "produce", conditions, reading)
            if not reading.failure:
                await in_thread(
                    lambda: hand_over_outputs(self._pool.settings, producer, grader, reading, conditions.expected)
                )
            await in_thread(lambda: producer.reset(commit))

    def _redact_and_clip(self, reading: Reading) -> None:
        redact = self._pool.settings.secrets.redact
        # The log was redacted as it was read.
        reading.log = clip(reading.log, LOG_CHARACTERS)
        reading.feedback = clip(redact(reading.feedback), LOG_CHARACTERS)
        if reading.failure:
            names = tuple(redact(name) for name in reading.failure.names_reported)
            reading.failure = replace(reading.failure, text=redact(reading.failure.text), names_reported=names)
        if reading.items:
            reading.items = {redact(name): score for name, score in reading.items.items()}
        reading.metrics = {redact(name): value for name, value in reading.metrics.items()}

    async def _run_stage(self, workspace: Workspace, name: str, conditions: _Conditions, reading: Reading) -> None:
        """Run the task's command of this name, and enter its score or its failure in `reading`."""
        expected = conditions.expected
        await self._set_file_times(workspace, expected)
        with fresh_result(workspace.results) as result:
            outcome = await self._run_command(workspace, name, conditions)
            reading.seconds += outcome.seconds
            reading.wall_seconds += outcome.seconds
            reading.cpu_seconds += outcome.cpu_seconds
            reading.timed_out = outcome.timed_out
            reading.killed = outcome.killed
            reading.log += log_of(outcome, LOG_CHARACTERS, workspace.settings.secrets)
            try:
                _require_success(outcome)
                await check_files_untouched(workspace, reading, expected)
                if name not in ("produce", "check"):
                    read = partial(self._read_score, outcome, result.writes(), result.text(), reading, expected)
                    await in_thread(read)
            except ScoreError as error:
                require_room(self._pool.folder)
                text = f"The {name} command failed: {error}."
                reading.failure = Failure(text, error.cause, name, error.names_reported)

    async def _set_file_times(self, workspace: Workspace, expected: BaselineBehaviour | None) -> None:
        """Build tools go by these times."""
        if expected and expected.touched:
            # What the baseline rebuilt at first is rebuilt each time.
            workspace.set_times(expected.touched, newest=False)
        if workspace.commit != self._baseline:
            changed = await in_thread(lambda: self._repository.changed(self._baseline, workspace.commit))
            workspace.set_times(changed, newest=True)
        elif not expected:
            # So the baseline rebuilds whatever a candidate will, and that becomes part of its behaviour.
            editable = [path for path in workspace.files() if workspace.settings.editable(path)]
            workspace.set_times(editable, newest=True)

    async def _run_command(self, workspace: Workspace, name: str, conditions: _Conditions) -> Outcome:
        run = partial(workspace.run, getattr(self._commands, name), timeout=conditions.timeout, scoring=True)
        server = self._commands.server
        if not server:
            return await run(env=conditions.env)

        from sapwood.execution.evaluation.model_server import ModelServerAccess

        access = ModelServerAccess(server, conditions.charge, conditions.admit, known_up=self._server_known_up)
        outcome = await access.run(run, conditions.env)
        if access.known_up:
            self._server_known_up = True
        return outcome

    def _read_score(
        self, outcome: Outcome, writes: int, result: str | None, reading: Reading, expected: BaselineBehaviour | None
    ) -> None:
        metric = self._task.metric
        expected_form = expected.form if expected else None
        try:
            score = read_score(metric, outcome.out, result, writes=writes, expected=expected_form)
        except ScoreError:
            if metric in printed_names(outcome.err) and metric not in printed_names(outcome.out):
                raise ScoreError(f"it printed {metric} on standard error; add 2>&1 to the command") from None
            raise
        if expected and expected.took_time:
            self._require_possible_time(score.value)

        reading.score = score.value
        reading.items = score.items
        reading.metrics = score.metrics
        reading.feedback = score.feedback
        took_time = not self._task.maximize and is_time(metric, score.form.unit) and score.value > 0
        reading.behaviour = replace(reading.behaviour, form=score.form, took_time=took_time)

    def _require_possible_time(self, value: float) -> None:
        metric = self._task.metric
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


def _require_success(outcome: Outcome) -> None:
    if outcome.stopped:
        raise ScoreError(f"it {outcome.stopped}", _cause_of(outcome))
    if outcome.code:
        raise ScoreError(f"it exited with code {outcome.code}", Cause.CRASHED)


def _cause_of(outcome: Outcome) -> Cause:
    if outcome.timed_out:
        return Cause.TIMED_OUT
    if outcome.out_of_memory:
        return Cause.OUT_OF_MEMORY
    return Cause.OTHER
