"""Drive a comparison's runs through the ordinary engine, one after another."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress

from sapwood.agents.team import TeamFactory
from sapwood.commands.compare.plan import Cell
from sapwood.engine import lifecycle
from sapwood.engine.session import build_policy
from sapwood.errors import OutageError, UsageError
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import commit_checkout
from sapwood.models.allowance import Allowance
from sapwood.search.tree import Tree
from sapwood.store import events
from sapwood.store.documents import Json
from sapwood.store.runs import Runs, StoredRun
from sapwood.store.state import Listener, RunState
from sapwood.task.schema import Task
from sapwood.text import count
from sapwood.views.compare.rows import outcome, title, unstarted

logger = logging.getLogger(__name__)

AFRESH = "Give another --name to start afresh."


class _BaselineProvedError(UsageError):
    """Ends a run that has proved its baseline. As after any refusal, nothing of it is kept."""


class ComparisonRunner:
    """Holds a row for each cell. The rows of runs that exist already are filled in at once."""

    def __init__(self, cells: list[Cell], tell: Callable[[str], None]) -> None:
        self.notes: list[str] = []
        self._tell = tell
        self._cells = [(cell, unstarted(cell.task, cell.arm, cell.project.task)) for cell in cells]
        self._projects = {cell.task: cell.project for cell in cells}
        # The commit that all of a task's runs start from.
        self._baselines: dict[str, str] = {}
        for cell, row in self._cells:
            if _has_run(cell):
                self._read_stored_run(cell, row)
        for task, project in self._projects.items():
            self._choose_baseline(task, project)

    @property
    def rows(self) -> list[Json]:
        return [row for _, row in self._cells]

    def run(self, listener: Listener, batch_name: str) -> None:
        """Raises KeyboardInterrupt on a signal. A run that fails is noted in its row, and the rest go on."""
        with ExitStack() as stack:
            for task, project in self._projects.items():
                stack.enter_context(project.repository.keeping(batch_name, self._baselines[task]))
            self._run_unfinished(listener)

    def _choose_baseline(self, task: str, project: Project) -> None:
        """It is the checkout, unless an earlier run started from something else."""
        repository = project.repository
        checkout = commit_checkout(repository, project.rules())
        baseline = self._baselines.setdefault(task, checkout)
        if repository.git_tree_of(baseline) != repository.git_tree_of(checkout):
            note = f"The files of {task} have changed. Every run starts from the old ones. {AFRESH}"
            self.notes.append(note)
            self._tell(note)

    def _run_unfinished(self, listener: Listener) -> None:
        total = len(self._cells)
        unfinished = [(cell, row) for cell, row in self._cells if row["state"] != "finished"]
        self._tell(f"{count(total, 'run')} in all, {len(unfinished):,} to do.")
        self._check([cell for cell, _ in unfinished])
        for number, (cell, row) in enumerate(unfinished, start=total - len(unfinished) + 1):
            self._tell(f"== {number}/{total}: {title(row)}")
            self._run_cell(cell, row, listener)
            if row["state"] == "interrupted":
                raise KeyboardInterrupt
            if row["error"]:
                self._tell(f"That run failed: {row['error']}")

    def _run_cell(self, cell: Cell, row: Json, listener: Listener) -> None:
        try:
            _fill_row(row, start_or_resume(cell, listener, self._baselines[cell.task]))
        except Exception as error:  # A user's policy can raise anything.
            if _has_run(cell):
                self._read_stored_run(cell, row)
            row.update(state="failed", error=f"{type(error).__name__}: {error}")

    def _read_stored_run(self, cell: Cell, row: Json) -> None:
        """Fill in the row, and refuse a run that does not compare with the rest."""
        stored = _runs(cell).open(cell.run)
        _fill_row(row, stored)
        state = stored.state
        baseline = self._baselines.setdefault(cell.task, state.baseline)
        # A run hides the task's own skills too. Nothing else can change its file rules.
        task = Task.model_validate(state.task).model_copy(update={"files": cell.project.task.files})
        same_files = cell.project.repository.git_tree_of(baseline) == state.baseline_git_tree
        if not same_files or task != cell.project.task:
            raise UsageError(
                f"Run {cell.run} ({title(row)}) had other files or settings than the rest, so they "
                f"would not compare. {AFRESH}"
            )

    def _check(self, cells: list[Cell]) -> None:
        """Refuse now whatever a later run would refuse. The cheapest checks come first."""
        # Seeds make no difference here, so one cell of each task and arm is enough.
        samples = {(cell.task, cell.arm): cell for cell in cells}.values()
        for cell in samples:
            build_policy(cell.project.task, Tree("", maximize=True, baseline=0))
        unproved = self._unproved_teams(samples)
        for cell, _ in unproved:
            if not _has_run(cell):
                self._prove_baseline(cell)
        factories_by_roles = {_roles(cell): factory for cell, factory in unproved}
        for factory in factories_by_roles.values():
            _greet(factory)

    def _unproved_teams(self, cells: Iterable[Cell]) -> list[tuple[Cell, TeamFactory]]:
        """One for each task and choice of agents that no stored run has got going. Making a factory is a check too."""
        teams = {}
        for cell in cells:
            teams[cell.task, _roles(cell)] = (cell, TeamFactory(cell.project.task))
        proved = {(cell.task, _roles(cell)) for cell, row in self._cells if row["curve"]}
        return [team for key, team in teams.items() if key not in proved]

    def _prove_baseline(self, cell: Cell) -> None:
        """Start the cell's run, and end it as soon as its baseline has a score."""
        self._tell(f"Checking {cell.task}.")
        try:
            with suppress(_BaselineProvedError):
                stored = lifecycle.start(cell.project, _stop_at_baseline, cell.run, self._baselines[cell.task])
                # It ended before that, so by an outage or a signal.
                stored.record.close()
                if stored.state.error:
                    raise OutageError(stored.state.error)
                raise KeyboardInterrupt
        except UsageError as error:
            raise UsageError(f"{cell.task}: {error}") from None


def start_or_resume(cell: Cell, listener: Listener, baseline: str, shared: Allowance | None = None) -> StoredRun:
    """Start the cell's run, or go on with it."""
    if _has_run(cell):
        logger.debug("Resuming run %s", cell.run)
        return lifecycle.resume(_runs(cell), cell.run, {}, listener, shared)
    logger.debug("Starting run %s from %s", cell.run, baseline)
    return lifecycle.start(cell.project, listener, cell.run, baseline, shared)


def _fill_row(row: Json, stored: StoredRun) -> None:
    with closing(stored.record):
        row.update(outcome(stored))


def _stop_at_baseline(state: RunState, event: events.Event | events.Notice) -> None:
    if isinstance(event, events.BaselineScored):
        raise _BaselineProvedError


def _greet(factory: TeamFactory) -> None:
    try:
        asyncio.run(factory.greet())
    except OutageError as error:
        raise UsageError(str(error)) from None


def _runs(cell: Cell) -> Runs:
    return Runs(cell.project.repository.root)


def _has_run(cell: Cell) -> bool:
    return (_runs(cell).folder / cell.run).exists()


def _roles(cell: Cell) -> str:
    """A key that is equal for cells with the same agents."""
    return cell.project.task.model_dump_json(include={"coordinator", "executor"})
