"""Check, one by one, all that a run needs."""

from collections.abc import Callable
from dataclasses import dataclass

from sapwood.agents.team import TeamFactory
from sapwood.commands.scratch import baseline_reading, scratch_pool
from sapwood.errors import SapwoodError
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.store.documents import Json
from sapwood.task.schema import Task
from sapwood.text import count, duration, list_some, number

FILES_NAMED = 5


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
            if project.task.evaluate.check:
                await baseline_reading(pool, "check", 0)
            for split in project.task.evaluate.search_splits:
                report(await _baseline(pool, split))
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


async def _baseline(pool: Pool, split: str) -> Finding:
    reading = await baseline_reading(pool, split, 0)
    detail = f"{split} {number(reading.score)} in {duration(reading.seconds)}"
    if reading.items:
        detail += f", {count(len(reading.items), 'item')}"
    return Finding("baseline", detail, screened=None if split == "dev" else "the held-out command works")


async def _agents(task: Task) -> Finding:
    try:
        team_factory = TeamFactory(task)
        await team_factory.greet()
    except SapwoodError as error:
        return Finding.failed("agents", error)
    return Finding("agents", f"coordinator {team_factory.coordinator.label}; executor {team_factory.executor.label}")
