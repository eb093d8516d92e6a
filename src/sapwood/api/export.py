"""Turn runs into training data."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path

from sapwood.api.common import Place, Progress, folder_of, paths_of, silent
from sapwood.errors import UsageError
from sapwood.store.documents import Json

SPLITS = ("train", "validation")


def export(
    output: Place,
    sources: Sequence[Place] = (),
    *,
    run: str | None = None,
    repo: Place = ".",
    format: str = "jsonl",
    role: str | None = None,
    min_score: float = 0.5,
    validation: float = 0.2,
    split: str | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Json:
    """Write the good trajectories of the runs and episodes under `sources`, or else of this repository."""
    from sapwood.training.export.selection import ROLES
    from sapwood.training.export.writer import WRITERS, Export, check_output, run_folders

    _check_choice("format", format, WRITERS)
    if role is not None:
        _check_choice("role", role, ROLES)
    if split is not None:
        _check_choice("split", split, SPLITS)
    if not (0 <= validation < 1 and 0 <= min_score < math.inf):
        raise UsageError("validation is a share, from 0 to under 1, and min_score a number from 0 up.")
    target = Path(output).expanduser()
    check_output(target, format, force=force)

    folders = run_folders(paths_of(sources), folder_of(repo), run, progress)
    roles = (role,) if role else ROLES
    splits = [split] if split else list(SPLITS)
    return Export(roles, min_score, progress).write(folders, target, format, validation, splits)


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {' or '.join(choices)}, and not {value!r}.")
