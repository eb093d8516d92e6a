"""Check, one by one, all that a run needs."""

from collections.abc import Callable

from sapwood.agents.team import TeamFactory
from sapwood.commands.scratch import baseline_reading, scratch_pool
from sapwood.errors import SapwoodError
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.store.record import Json
from sapwood.text import count, duration, list_some, number


async def examine(project: Project, tell: Callable[[str], None]) -> list[Json]:
    findings: list[Json] = []

    def found(check: str, detail: str, *, ok: bool = True) -> None:
        tell(f"{'ok  ' if ok else 'FAIL'} {check}: {detail}")
        findings.append({"check": check, "ok": ok, "detail": detail})

    task, evaluate = project.task, project.task.evaluate
    held_out = "" if evaluate.test else "; with no evaluate.test, results will not be held out"
    found("task", f"{task.direction} {task.metric}{held_out}")
    step = "sandbox"
    try:
        async with scratch_pool(project) as pool:
            settings = pool.settings
            found(
                step, "none: NOT SEALED" if settings.sandbox.name == "none" else f"{settings.sandbox.name}, seal proved"
            )
            step = "files"
            check_patterns(settings.repository, settings.rules, settings.layout)
            files = sorted(settings.layout.files)
            hidden = [*filter(settings.rules.hidden, files), *settings.layout.hidden_borrowed]
            editable = [path for path in files if settings.rules.editable(path)]
            found(step, f"editable: {list_some(editable, 5)}; hidden: {list_some(hidden, 5) or 'nothing'}")
            step = "baseline"
            if evaluate.check:
                await baseline_reading(pool, "check", 0)
            for split in evaluate.search_splits:
                reading = await baseline_reading(pool, split, 0)
                items = f", {count(len(reading.items), 'item')}" if reading.items else ""
                found(step, f"{split} {number(reading.score)} in {duration(reading.seconds)}{items}")
    except SapwoodError as error:
        found(step, str(error), ok=False)
    try:
        team_factory = TeamFactory(task)
        await team_factory.greet()
        found("agents", f"coordinator {team_factory.coordinator.label}; executor {team_factory.executor.label}")
    except SapwoodError as error:
        found("agents", str(error), ok=False)
    return findings
