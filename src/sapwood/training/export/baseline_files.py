"""Search a task's files as they were at a run's baseline. Hidden files are searched too."""

from sapwood.execution.git import Repository, paths_in
from sapwood.store.state import RunState


class BaselineFiles:
    def __init__(self, repository: Repository, state: RunState) -> None:
        self._repository = repository
        self._commit = state.baseline
        self._folder = state.folder or "."

    def containing(self, text: str) -> list[str]:
        return self._grep("-Fe", text)

    def matching(self, pattern: str) -> list[str]:
        """The pattern is an extended regular expression, and case is ignored."""
        return self._grep("-iEe", pattern)

    def _grep(self, flags: str, pattern: str) -> list[str]:
        pathspec = f":(literal){self._folder}"
        # Git exits with 1 if nothing matches.
        listing = self._repository.run("grep", "-lzI", flags, pattern, self._commit, "--", pathspec, ok=(0, 1))
        return [path.removeprefix(f"{self._commit}:") for path in paths_in(listing)]
