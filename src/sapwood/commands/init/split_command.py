"""Run the command with which a model's draft splits the data into dev and test."""

from sapwood.commands.scratch import scratch_pool
from sapwood.errors import UsageError
from sapwood.execution.output import log_of
from sapwood.execution.project import Project
from sapwood.text import clip

LOG_CHARACTERS = 2_000


async def run_split_command(command: str, project: Project) -> dict[str, bytes]:
    """Run it in the sandbox. Returns the new files in the task's folder, by their paths from there."""
    prefix = f"{project.folder}/".lstrip("/")
    async with scratch_pool(project) as pool, pool.workspace(pool.settings.baseline, held_out=True) as workspace:
        outcome = await workspace.run(command, timeout=project.task.evaluate.timeout)
        if outcome.stopped or outcome.code:
            log = log_of(outcome, LOG_CHARACTERS, pool.settings.secrets)
            raise UsageError(f"The draft's split command failed:\n{clip(log, LOG_CHARACTERS)}")
        files = {}
        for path in workspace.new_files():
            if path.startswith(prefix) and workspace.is_plain_file(path):
                files[path.removeprefix(prefix)] = (workspace.root / path).read_bytes()
        return files
