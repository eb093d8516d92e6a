"""Start or resume a run, and end it in a state that says truly what happened."""

import asyncio
import signal
import sqlite3
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, cast

from sapwood.agents.skills import retrieval
from sapwood.agents.skills.skill_set import SkillSet
from sapwood.agents.team import TeamFactory
from sapwood.agents.tune import has_constants
from sapwood.engine.activity import reporting_activity
from sapwood.engine.agent_workspace import SandboxedWorkspace
from sapwood.engine.budget_guard import BudgetGuard
from sapwood.engine.journal import Journal
from sapwood.engine.literature import LiteratureSearch
from sapwood.engine.loop import Search
from sapwood.engine.measuring import bring_scores_up_to_date, measure_baseline, measure_gain
from sapwood.engine.project import stored_project
from sapwood.engine.scorer import Scorer
from sapwood.engine.session import Session, build_policy
from sapwood.engine.stopping import StoppedError, cut_off_when, is_stuck_after_stop, stop_has_waited
from sapwood.errors import OutageError, SapwoodError, UnreadableRunError, UsageError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.folder import discard
from sapwood.execution.project import Project
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.workspace.checkout import check_patterns, commit_checkout
from sapwood.execution.workspace.held_files import ChangedFilesError, differing
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.preparation import prepare_workspaces
from sapwood.models.allowance import Allowance
from sapwood.search.tree import Tree
from sapwood.store import events, inbox
from sapwood.store.documents import StoredTask
from sapwood.store.record import Record
from sapwood.store.runs import Runs, StoredRun, owning
from sapwood.store.state import Listener, fold
from sapwood.text import list_some

# Times in a row that the ignored files may change, with no attempt ending in between.
MAX_FRESH_STARTS = 3


@dataclass(frozen=True)
class _Parts:
    project: Project
    team_factory: TeamFactory
    shared: Allowance | None


def start(
    project: Project,
    listener: Listener | None,
    name: str | None = None,
    baseline: str = "",
    shared: Allowance | None = None,
) -> StoredRun:
    """`shared` is a budget that this run has in common with others."""
    repository = project.repository
    team_factory = TeamFactory(project.task)
    runs = Runs(repository.root)
    runs.scratch()
    baseline = baseline or commit_checkout(repository, project.rules())
    if name:
        project = replace(project, task=retrieval.hiding_own_skills(repository, project.rules(), baseline))
    facts = {"task": project.task.model_dump(), "folder": project.folder, "task_file": project.task_file}
    folder = runs.create({**facts, "baseline": baseline, "baseline_tree": repository.git_tree_of(baseline)}, name)
    with owning(folder):
        repository.keep(baseline, folder.name)
        try:
            return _drive(folder, _Parts(project, team_factory, shared), listener)
        except UsageError:
            if not _has_begun_searching(folder):
                remove(str(folder))
                repository.release(folder.name)
            raise


def _has_begun_searching(folder: Path) -> bool:
    with closing(Record(folder)) as record:
        return len(fold(record).tree.nodes) > 1


def resume(
    runs: Runs, run: str | None, settings: Mapping[str, Any], listener: Listener | None, shared: Allowance | None = None
) -> StoredRun:
    folder = runs.find(run)
    with owning(folder):
        # A stop, pause or budget that came too late was meant for the process before this one.
        for path, act in inbox.waiting(folder):
            if act["action"] in ("stop", "pause", "budget"):
                path.unlink()
        with closing(Record(folder)) as record:
            record.verify()
            project = stored_project(runs.root, record, settings)
        return _drive(folder, _Parts(project, TeamFactory(project.task), shared), listener)


def _drive(folder: Path, parts: _Parts, listener: Listener | None) -> StoredRun:
    journal = Journal(Record(folder), listener)
    ending = events.Ended("interrupted", "interrupted")
    try:
        ending = events.Ended("finished", asyncio.run(_live(parts, journal)))
    except (asyncio.CancelledError, KeyboardInterrupt):
        pass
    except StoppedError:
        ending = events.Ended("interrupted", "stopped")
    except (OutageError, OSError, sqlite3.OperationalError) as error:
        ending = _failed(error, _plainly(error))
    except UsageError as error:
        if journal.state.state == "running":
            with suppress(UnreadableRunError, sqlite3.OperationalError):
                journal.emit(_failed(error, str(error)))
                journal.record.commit()
        journal.record.close()
        raise
    except BaseException:
        journal.record.close()
        raise
    finally:
        # This also makes room, on a full disk, to record how the run ended.
        discard(folder / "work")
    journal.record.set_clock(running=False)
    with suppress(sqlite3.OperationalError):
        journal.emit(ending)
        journal.record.commit()
    journal.state.end(ending)
    journal.state.set_aside_running()
    return StoredRun(folder, journal.record, journal.state)


def _failed(error: Exception, text: str) -> events.Ended:
    screened = text
    if isinstance(error, SapwoodError) and error.screened != str(error):
        screened = error.screened
    return events.Ended("failed", "error", text, screened)


def _plainly(error: Exception) -> str:
    if "disk is full" in str(error) or "No space left" in str(error):
        return f"The disk is full. Free some space. ({error})"
    return str(error)


async def _live(parts: _Parts, journal: Journal) -> str:
    work = asyncio.create_task(_search_on_steady_files(parts, journal))
    if threading.current_thread() is threading.main_thread():
        # nohup asks that a hang-up be ignored.
        hang_up = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN)
        for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
            asyncio.get_running_loop().add_signal_handler(number, lambda: work.cancelling() or work.cancel())
    committing = asyncio.create_task(journal.keep_committing())
    committing.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    finally:
        if committing.done():
            committing.result()
        committing.cancel()


async def _search_on_steady_files(parts: _Parts, journal: Journal) -> str:
    """When ignored files change under the run, it goes on as after a resume, which measures afresh."""
    finished_at_changes: list[int] = []
    while True:
        try:
            return await _search(parts, journal, is_first=not finished_at_changes)
        except ChangedFilesError:
            finished_at_changes.append(len(journal.state.tree.finished))
            if finished_at_changes.count(finished_at_changes[-1]) >= MAX_FRESH_STARTS:
                raise


async def _search(parts: _Parts, journal: Journal, *, is_first: bool) -> str:
    state = journal.state
    async with AsyncExitStack() as stack:
        async with cut_off_when(partial(stop_has_waited, journal)):
            session = await _open_session(parts, journal, is_first=is_first)
            stack.callback(session.machines.close)
            literature = stack.enter_context(closing(LiteratureSearch(session)))
            await stack.enter_async_context(reporting_activity(session))
            if state.tree.root.dev is None:
                await _check_task(session, parts.team_factory)
                if session.team.researcher:
                    await literature.open()
                journal.note("Measuring the baseline")
                await measure_baseline(session)
                spent = None
            else:
                spent = await bring_scores_up_to_date(session)
        await session.move_branch()
        stop_reason = spent or await _search_until_stopped(session, literature)
        async with cut_off_when(partial(stop_has_waited, journal)):
            await literature.catch_up(before_ideas=False)
            if state.result is None or state.result_outdated:
                await measure_gain(session)
        await session.move_branch()
    return stop_reason


async def _search_until_stopped(session: Session, literature: LiteratureSearch) -> str:
    try:
        async with cut_off_when(partial(is_stuck_after_stop, session)):
            return await Search(session, literature).run()
    except StoppedError:
        session.journal.note("Some work was stuck, so it is left for `sapwood resume`.")
        return "stopped"


async def _open_session(parts: _Parts, journal: Journal, *, is_first: bool) -> Session:
    project, folder = parts.project, journal.record.folder
    task, state = project.task, journal.state
    if not project.repository.resolve(state.trunk):
        raise UsageError(f"This run's commits are no longer in {project.repository.root}, so it can't go on.")
    # A wrong name is refused now, not after the baseline.
    build_policy(task, Tree("", maximize=True, baseline=0))
    discard(folder / "work")
    settings = await prepare_workspaces(project, state.baseline, folder / "work", hold_still=True)
    if is_first:
        began = datetime.now(UTC).isoformat()
        journal.emit(
            events.SessionBegan(task=cast(StoredTask, task.model_dump()), sandbox=settings.sandbox.name, began=began)
        )
    _note_what_is_lent(journal, settings.held_files.digests)
    if task.search.skills and state.tree.root.dev is None and is_first:
        outside = (*settings.layout.hidden_outside, *settings.permissions.deny)
        retrieval.stock(
            folder, settings.repository, settings.rules, state.baseline, outside, settings.secrets, journal.note
        )
    skills = retrieval.skill_set_of(folder) if task.search.skills else SkillSet()
    pool, machines = Pool(settings, folder / "work"), settings.machines
    budget_guard = BudgetGuard(journal, machines, task.search.parallel, parts.shared)
    scorer = Scorer(journal, settings, Evaluator(pool, state.baseline), budget_guard)
    return Session(
        task,
        journal,
        pool,
        machines,
        scorer,
        budget_guard,
        parts.team_factory.team(budget_guard, settings.secrets),
        skills,
    )


def _note_what_is_lent(journal: Journal, digests: dict[str, str]) -> None:
    """Scores compare only if they were measured on the same ignored files."""
    before = journal.state.lent
    if before == digests:
        return
    changed = [] if before is None else differing(before, digests)
    if changed:
        journal.record.outdate_measurements()
    journal.emit(events.FilesLent(digests=digests, changed=changed))


async def _check_task(session: Session, team_factory: TeamFactory) -> None:
    settings = session.pool.settings
    if (room := settings.machines.side_by_side) and room < session.task.search.parallel:
        session.journal.note(f"The GPUs have room for {room} at a time. If the task needs none, add --gpus 0.")
    check_patterns(settings.repository, settings.rules, settings.layout)
    if locked := sorted(
        path for path in settings.rules.named if path in settings.rules.edit and path not in settings.rules.protect
    ):
        session.journal.note(
            f"Protected as part of the evaluation: {list_some(locked)}. To free one, list it in files.edit."
        )
    if "tune" in (team_factory.coordinator.agent, team_factory.executor.agent):
        async with session.pool.workspace(session.state.baseline) as workspace:
            if not has_constants(SandboxedWorkspace(session, workspace, 0)):
                raise UsageError(
                    "The tune agent searches numeric constants, and the editable files have none. "
                    "Use a model: `--model local` needs no key."
                )
