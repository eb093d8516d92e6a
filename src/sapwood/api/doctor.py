"""Check that a task is ready to run."""

import asyncio
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop, path_of
from sapwood.store.record import Json


def doctor(task: Place | None = None, *, repo: Place = ".", progress: Progress | None = None, **settings: Any) -> Json:
    """Check the task, the sandbox, the baseline and the agents."""
    from sapwood.commands.doctor import examine
    from sapwood.engine.project import find_project

    outside_any_loop()
    checks = asyncio.run(examine(find_project(folder_of(repo), path_of(task), settings), progress or (lambda _: None)))
    return {"ok": all(check["ok"] for check in checks), "checks": checks}
