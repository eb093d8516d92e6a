"""Check, one by one, all that a run needs."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from sapwood.agents.team import TeamFactory
from sapwood.commands.advice import advice_on, crash_notes
from sapwood.commands.scratch import SLOW_SECONDS, baseline_tries, scratch_pool
from sapwood.errors import SapwoodError
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.store.documents import Json
from sapwood.task.schema import Task
from sapwood.text import count, duration, list_some, number

FILES_NAMED = 5
# As wide as a finding's mark.
NOTE_INDENT = "     "
SEED_NOT_TRIED = "Dev takes over a minute, so it was not run again to see whether its score depends on the seed."


@dataclass(frozen=True)
class Finding:
    check: str
    detail: str
    ok: bool = True
    # In place of a detail that tells of held-out data.
    screened: str | None = None

    @classmethod
    def failed(cls, check: str, error: SapwoodError) -> "Finding":
        return cls(check, str(error), ok=False, screened=error.screened)


Report = Callable[[Finding], None]


async def examine(project: Project, tell: Callable[[str], None], *, screened: bool = False) -> list[Json]:
    """With `screened`, the findings are fit for an agent that steers runs."""
    findings: list[Json] = []

    def report(finding: Finding) -> None:
        detail = finding.screened if screened and finding.screened else finding.detail
        mark = "ok  " if finding.ok else "FAIL"
        tell(f"{mark} {finding.check}: {detail}")
        findings.append({"check": finding.check, "ok": finding.ok, "detail": detail})

    report(_task(project.task))
    await _examine_evaluation(project, report)
    report(await _agents(project.task))
    return findings


def _task(task: Task) -> Finding:
    detail = f"{task.direction} {task.metric}"
    if not task.evaluate.test:
        detail += "; with no evaluate.test, results will not be held out"
    return Finding("task", detail)


async def _examine_evaluation(project: Project, report: Report) -> None:
    """Each step needs the one before, so the first failure ends it."""
    step = "sandbox"
    try:
        async with scratch_pool(project) as pool:
            report(_sandbox(pool.settings))
            step = "files"
            report(_files(pool.settings))
            step = "baseline"
            check_notes = []
            if project.task.evaluate.check:
                check_notes = crash_notes("check", [await baseline_tries(pool, "check", 0)])
            report(await _dev_baseline(pool, check_notes))
            if project.task.evaluate.test:
                report(await _test_baseline(pool))
    except SapwoodError as error:
        report(Finding.failed(step, error))


def _sandbox(settings: WorkspaceSettings) -> Finding:
    if settings.sandbox.name == "none":
        return Finding("sandbox", "none: NOT SEALED")
    return Finding("sandbox", f"{settings.sandbox.name}, seal proved")


def _files(settings: WorkspaceSettings) -> Finding:
    check_patterns(settings.repository, settings.rules, settings.layout)
    files = sorted(settings.layout.files)
    hidden = [*filter(settings.rules.hidden, files), *settings.layout.hidden_borrowed]
    editable = [path for path in files if settings.rules.editable(path)]
    may_edit = f"editable: {list_some(editable, FILES_NAMED)}"
    return Finding("files", f"{may_edit}; hidden: {list_some(hidden, FILES_NAMED) or 'nothing'}", screened=may_edit)


async def _dev_baseline(pool: Pool, check_notes: list[str]) -> Finding:
    scored = [await baseline_tries(pool, "dev", 0)]
    first = scored[0].reading
    notes = list(check_notes)
    # With items there is no advice to give, whatever a second seed would show.
    if not first.items:
        if first.seconds > SLOW_SECONDS:
            notes.append(SEED_NOT_TRIED)
        else:
            scored.append(await baseline_tries(pool, "dev", 1))
    notes += crash_notes("dev", scored)
    notes += advice_on(pool.settings, [tries.reading for tries in scored])
    return Finding("baseline", _describe("dev", first, notes))


async def _test_baseline(pool: Pool) -> Finding:
    tries = await baseline_tries(pool, "test", 0)
    detail = _describe("test", tries.reading, crash_notes("test", [tries]))
    return Finding("baseline", detail, screened="the held-out command works")


def _describe(split: str, reading: Reading, notes: list[str]) -> str:
    summary = f"{split} {number(reading.score)} in {duration(reading.seconds)}"
    if reading.items:
        summary += f", {count(len(reading.items), 'item')}"
    return "\n".join([summary, *(textwrap.indent(note, NOTE_INDENT) for note in notes)])


async def _agents(task: Task) -> Finding:
    try:
        team_factory = TeamFactory(task)
        await team_factory.greet()
    except SapwoodError as error:
        return Finding.failed("agents", error)
    return Finding("agents", f"coordinator {team_factory.coordinator.label}; executor {team_factory.executor.label}")
