"""Drive a comparison's runs through the ordinary engine, one after another."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from sapwood.agents.team import TeamFactory
from sapwood.commands.compare.plan import Cell
from sapwood.engine import lifecycle
from sapwood.engine.session import build_policy
from sapwood.errors import OutageError, UsageError
from sapwood.execution.workspace.checkout import commit_checkout
from sapwood.models.allowance import Allowance
from sapwood.search.tree import Tree
from sapwood.store import events
from sapwood.store.documents import Json
from sapwood.store.runs import Runs, StoredRun
from sapwood.store.state import Listener, RunState
from sapwood.task.schema import Task
from sapwood.text import count
from sapwood.views.compare import table as comparison

AFRESH = "Give another --name to start afresh."


class _RehearsedError(UsageError):
    """Ends a run that has proved its baseline. As after any refusal, nothing of it is kept."""


class ComparisonRunner:
    def __init__(self, cells: list[Cell], tell: Callable[[str], None]) -> None:
        self.notes: list[str] = []
        self._tell = tell
        self._cells = [(cell, comparison.unstarted(cell.task, cell.arm, cell.project.task)) for cell in cells]
        self._baselines: dict[str, str] = {}
        for cell, row in self._cells:
            if _exists(cell):
                self._recall(cell, row)
        for task, project in {cell.task: cell.project for cell in cells}.items():
            repository = project.repository
            now = commit_checkout(repository, project.rules())
            if repository.git_tree_of(self._baselines.setdefault(task, now)) != repository.git_tree_of(now):
                self.notes.append(f"The files of {task} have changed. Every run starts from the old ones. {AFRESH}")
                tell(self.notes[-1])

    @property
    def rows(self) -> list[Json]:
        return [row for _, row in self._cells]

    def run(self, listener: Listener, batch_name: str) -> None:
        """Raises KeyboardInterrupt on a signal. A run that fails is noted in its row, and the rest go on."""
        repositories = {cell.task: cell.project.repository for cell, _ in self._cells}
        with ExitStack() as stack:
            for task, repository in repositories.items():
                stack.enter_context(repository.keeping(batch_name, self._baselines[task]))
            self._run_unfinished(listener)

    def _run_unfinished(self, listener: Listener) -> None:
        left = [(cell, row) for cell, row in self._cells if row["state"] != "finished"]
        self._tell(f"{count(len(self._cells), 'run')} in all, {len(left):,} to do.")
        self._check([cell for cell, _ in left])
        for number, (cell, row) in enumerate(left, len(self._cells) - len(left) + 1):
            self._tell(f"== {number}/{len(self._cells)}: {comparison.title(row)}")
            try:
                stored = advance(cell, listener, self._baselines[cell.task])
                with closing(stored.record):
                    row |= comparison.outcome(stored)
            except Exception as error:  # A user's policy can raise anything.
                if _exists(cell):
                    self._recall(cell, row)
                row |= {"state": "failed", "error": f"{type(error).__name__}: {error}"}
            if row["state"] == "interrupted":
                raise KeyboardInterrupt
            if row["error"]:
                self._tell(f"That run failed: {row['error']}")

    def _recall(self, cell: Cell, row: Json) -> None:
        stored = _runs(cell).open(cell.run)
        with closing(stored.record):
            row |= comparison.outcome(stored)
        state, repository = stored.state, cell.project.repository
        baseline = self._baselines.setdefault(cell.task, state.baseline)
        # A run hides the task's own skills too. Nothing else can change its file rules.
        task = Task.model_validate(state.task).model_copy(update={"files": cell.project.task.files})
        if repository.git_tree_of(baseline) != state.baseline_git_tree or task != cell.project.task:
            raise UsageError(
                f"Run {cell.run} ({comparison.title(row)}) had other files or settings than the rest, so they "
                f"would not compare. {AFRESH}"
            )

    def _check(self, cells: list[Cell]) -> None:
        """Refuse now whatever a later run would refuse. The cheapest checks come first."""
        arms = {(cell.task, cell.arm): cell for cell in cells}.values()
        for cell in arms:
            build_policy(cell.project.task, Tree("", maximize=True, baseline=0))
        team_factories = {(cell.task, _roles(cell)): (cell, TeamFactory(cell.project.task)) for cell in arms}
        proved = {(cell.task, _roles(cell)) for cell, row in self._cells if row["curve"]}
        unproved = [each for key, each in team_factories.items() if key not in proved]
        for cell, _ in unproved:
            if not _exists(cell):
                self._rehearse(cell)
        for team_factory in {_roles(cell): team_factory for cell, team_factory in unproved}.values():
            try:
                asyncio.run(team_factory.greet())
            except OutageError as error:
                raise UsageError(str(error)) from None

    def _rehearse(self, cell: Cell) -> None:
        def stop_at_baseline(state: RunState, event: events.Event | events.Notice) -> None:
            if isinstance(event, events.BaselineScored):
                raise _RehearsedError

        self._tell(f"Checking {cell.task}.")
        try:
            with suppress(_RehearsedError):
                stored = lifecycle.start(cell.project, stop_at_baseline, cell.run, self._baselines[cell.task])
                stored.record.close()
                raise OutageError(stored.state.error) if stored.state.error else KeyboardInterrupt()
        except UsageError as error:
            raise UsageError(f"{cell.task}: {error}") from None


def advance(cell: Cell, listener: Listener, baseline: str, shared: Allowance | None = None) -> StoredRun:
    """Start the cell's run, or go on with it."""
    if _exists(cell):
        return lifecycle.resume(_runs(cell), cell.run, {}, listener, shared)
    return lifecycle.start(cell.project, listener, cell.run, baseline, shared)


def _runs(cell: Cell) -> Runs:
    return Runs(cell.project.repository.root)


def _exists(cell: Cell) -> bool:
    return (_runs(cell).folder / cell.run).exists()


def _roles(cell: Cell) -> str:
    return cell.project.task.model_dump_json(include={"coordinator", "executor"})
