"""Check, one by one, all that a run needs."""

from collections.abc import Callable

from sapwood.agents.team import Casting
from sapwood.commands.scratch import baseline_reading, scratch_pool
from sapwood.errors import SapwoodError
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.store.record import Json
from sapwood.text import count, duration, number, some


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
            site = pool.site
            found(step, "none: NOT SEALED" if site.sandbox.name == "none" else f"{site.sandbox.name}, seal proved")
            step = "files"
            check_patterns(site.repository, site.rules, site.layout)
            files = sorted(site.layout.files)
            hidden = [*filter(site.rules.hidden, files), *site.layout.hidden_borrowed]
            editable = [path for path in files if site.rules.editable(path)]
            found(step, f"editable: {some(editable, 5)}; hidden: {some(hidden, 5) or 'nothing'}")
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
        casting = Casting(task)
        await casting.greet()
        found("agents", f"coordinator {casting.coordinator.label}; executor {casting.executor.label}")
    except SapwoodError as error:
        found("agents", str(error), ok=False)
    return findings
