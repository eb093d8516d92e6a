"""Check that a task is ready to run."""

import asyncio
from typing import Unpack

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop, path_of, silent
from sapwood.store.documents import Json
from sapwood.task.overrides import Overrides


def doctor(
    task: Place | None = None, *, repo: Place = ".", progress: Progress | None = None, **settings: Unpack[Overrides]
) -> Json:
    """Check the task, the sandbox, the baseline and the agents."""
    from sapwood.commands.doctor import examine
    from sapwood.engine.project import find_project

    outside_any_loop()
    project = find_project(folder_of(repo), path_of(task), settings)
    checks = asyncio.run(examine(project, progress or silent))
    return {"ok": all(check["ok"] for check in checks), "checks": checks}
