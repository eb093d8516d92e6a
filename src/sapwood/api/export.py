"""Turn runs into training data."""

import os
from collections.abc import Sequence
from pathlib import Path

from sapwood.api.common import Place, Progress, folder_of
from sapwood.errors import UsageError
from sapwood.store.record import Json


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
    progress: Progress = lambda _: None,
) -> Json:
    """Write the good trajectories of the runs and episodes under `sources`, or else of this repository."""
    from sapwood.training.export.selection import ROLES
    from sapwood.training.export.writer import WRITERS, Export, check_output, run_folders

    for name, value, known in (
        ("format", format, WRITERS),
        ("role", role, (*ROLES, None)),
        ("split", split, ("train", "validation", None)),
    ):
        if value not in known:
            raise UsageError(f"{name} is {' or '.join(filter(None, known))}, and not {value!r}.")
    if not (0 <= validation < 1 and 0 <= min_score < float("inf")):
        raise UsageError("validation is a share, from 0 to under 1, and min_score a number from 0 up.")
    check_output(target := Path(output).expanduser(), format, force=force)
    folders = run_folders(_paths(sources), folder_of(repo), run, progress)
    work = Export((role,) if role else ROLES, min_score, progress)
    return work.write(folders, target, format, validation, [split] if split else ["train", "validation"])


def _paths(places: Place | Sequence[Place]) -> list[Path]:
    listed = [places] if isinstance(places, str | os.PathLike) else places
    return [Path(place).expanduser() for place in listed]
