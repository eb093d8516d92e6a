"""Start or resume a run, and end it in a state that says truly what happened."""

import asyncio
import errno
import logging
import signal
import sqlite3
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from sapwood.agents.skills import retrieval
from sapwood.agents.team import TeamFactory
from sapwood.engine.journal import Journal
from sapwood.engine.opening import RunInputs
from sapwood.engine.project import stored_project
from sapwood.engine.stages import run_stages
from sapwood.engine.stopping import StoppedError
from sapwood.errors import OutageError, SapwoodError, UnreadableRunError, UsageError
from sapwood.execution.folder import discard
from sapwood.execution.project import Project
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.workspace.checkout import commit_checkout
from sapwood.models.allowance import Allowance
from sapwood.store import events, inbox
from sapwood.store.documents import StoredTask
from sapwood.store.record import Record
from sapwood.store.runs import Runs, StoredRun, owning
from sapwood.store.state import Listener, fold

logger = logging.getLogger(__name__)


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
    runs.state_folder()
    baseline = baseline or commit_checkout(repository, project.rules())
    if name:
        project = replace(project, task=retrieval.hiding_own_skills(repository, project.rules(), baseline))
    folder = runs.create(
        task=cast(StoredTask, project.task.model_dump()),
        task_folder=project.folder,
        task_file=project.task_file,
        baseline=baseline,
        baseline_git_tree=repository.git_tree_of(baseline),
        name=name,
    )
    logger.debug("run %s starts from the baseline %s", folder.name, baseline)
    with owning(folder):
        repository.keep(baseline, folder.name)
        try:
            return _run_to_end(folder, RunInputs(project, team_factory, shared), listener)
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
    logger.debug("run %s resumes", folder.name)
    with owning(folder):
        _drop_late_requests(folder)
        with closing(Record(folder)) as record:
            record.verify()
            project = stored_project(runs.root, record, settings)
        return _run_to_end(folder, RunInputs(project, TeamFactory(project.task), shared), listener)


def _drop_late_requests(folder: Path) -> None:
    """A stop, pause or budget that came too late was meant for the process before this one."""
    for path, act in inbox.waiting(folder):
        if act["action"] in ("stop", "pause", "budget"):
            path.unlink()


def _run_to_end(folder: Path, inputs: RunInputs, listener: Listener | None) -> StoredRun:
    journal = Journal(Record(folder), listener)
    try:
        stop_reason = asyncio.run(_run_live(inputs, journal))
        ending = events.Ended("finished", stop_reason)
    except (asyncio.CancelledError, KeyboardInterrupt):
        ending = events.Ended("interrupted", "interrupted")
    except StoppedError:
        ending = events.Ended("interrupted", "stopped")
    except (OutageError, OSError, sqlite3.OperationalError) as error:
        ending = _failed_ending(error, _describe_outage(error))
    except UsageError as error:
        if journal.state.state == "running":
            with suppress(UnreadableRunError, sqlite3.OperationalError):
                journal.emit(_failed_ending(error, str(error)))
                journal.record.commit()
        journal.record.close()
        raise
    except BaseException:
        journal.record.close()
        raise
    finally:
        # This also makes room, on a full disk, to record how the run ended.
        discard(folder / "work")
    _record_ending(journal, ending)
    return StoredRun(folder, journal.record, journal.state)


def _record_ending(journal: Journal, ending: events.Ended) -> None:
    logger.debug("the run ends as %s: %s", ending.state, ending.stop_reason)
    journal.record.set_clock(running=False)
    with suppress(sqlite3.OperationalError):
        journal.emit(ending)
        journal.record.commit()
    # The caller learns how it ended even if that could not be stored.
    journal.state.end(ending)
    journal.state.set_aside_running()


def _failed_ending(error: Exception, text: str) -> events.Ended:
    screened = text
    if isinstance(error, SapwoodError) and error.screened != str(error):
        screened = error.screened
    return events.Ended("failed", "error", text, screened)


def _describe_outage(error: Exception) -> str:
    if _is_disk_full(error):
        return f"The disk is full. Free some space. ({error})"
    return str(error)


def _is_disk_full(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == errno.ENOSPC
    if sqlite_code := getattr(error, "sqlite_errorcode", None):
        return bool(sqlite_code == sqlite3.SQLITE_FULL)
    # With no code, there is only what the error quotes of git or another program.
    return "disk is full" in str(error) or "No space left" in str(error)


async def _run_live(inputs: RunInputs, journal: Journal) -> str:
    """Run the stages beside the task that commits the record. If that task fails, its error ends the run."""
    work = asyncio.create_task(run_stages(inputs, journal))
    if threading.current_thread() is threading.main_thread():
        _cancel_on_signals(work)
    committing = asyncio.create_task(journal.keep_committing())
    committing.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    finally:
        if committing.done():
            committing.result()
        committing.cancel()


def _cancel_on_signals(work: asyncio.Task[str]) -> None:
    def cancel_once() -> None:
        # A second cancellation would interrupt the cleaning up.
        if not work.cancelling():
            work.cancel()

    signals = [signal.SIGINT, signal.SIGTERM]
    # nohup asks that a hang-up be ignored.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, cancel_once)
