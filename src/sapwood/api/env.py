"""Compile and check environments."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sapwood.api.common import Place, Progress, outside_any_loop
from sapwood.api.compare import _names
from sapwood.errors import SapwoodError, UsageError
from sapwood.store.record import Json


def compile_environments(
    sources: Place | Sequence[Place],
    output: Place,
    *,
    model: str | None = None,
    base_url: str | None = None,
    sandbox: str | None = None,
    goal: str | None = None,
    time_limit: float | None = None,
    progress: Progress = lambda _: None,
) -> Json:
    """Make an admitted task in `output`/NAME from each source. `model` is the teacher."""
    from sapwood.task.load import with_default_model
    from sapwood.training.environments.compile import Compiler

    settings = with_default_model({"model": model, "base_url": base_url, "sandbox": sandbox})
    compiler, folder = Compiler(settings, goal, time_limit, progress), Path(output).expanduser().resolve()

    def build(source: Path) -> Json:
        return compiler.compile(source, folder / source.name) | {"folder": str(folder / source.name)}

    return _batch(_paths(sources), build, progress)


def check_environments(
    folders: Place | Sequence[Place], *, sandbox: str | None = None, progress: Progress = lambda _: None
) -> Json:
    """Say of each task whether it is admitted, and if not, why."""
    from sapwood.engine.project import find_project
    from sapwood.training.environments.check import admit

    return _batch(_tasks(folders), lambda path: admit(find_project(path, None, {"sandbox": sandbox})), progress)


def _batch(paths: list[Path], work: Callable[[Path], Json], progress: Progress) -> Json:
    outside_any_loop()
    rows = []
    for number, path in enumerate(paths, 1):
        progress(f"[{number}/{len(paths)}] {path.name}")
        row: Json = {"environment": path.name, "folder": str(path), "admitted": False, "reason": None}
        try:
            if not path.is_dir():
                raise UsageError(f"{path} is not a folder. Unpack or clone it first.")
            found = work(path)
            shown = ("folder", "split", "baseline", "reference", "gain", "notes", "tokens")
            row |= {"admitted": True} | {key: found[key] for key in shown if key in found}
        except (SapwoodError, OSError) as error:
            row["reason"] = str(error)
        rows.append(row)
    return {"ok": all(row["admitted"] for row in rows), "environments": rows}


def _paths(places: Place | Sequence[Place]) -> list[Path]:
    return list(dict.fromkeys(Path(name).expanduser().resolve() for name in _names(places)))


def _tasks(places: Place | Sequence[Place]) -> list[Path]:
    """A folder that is no task stands for the tasks in it."""
    from sapwood.task.load import TASK_FILE

    inside = (
        sorted(path.glob(TASK_FILE)) or sorted(path.glob(f"[!.]*/{TASK_FILE}")) or [path / TASK_FILE]
        for path in _paths(places)
    )
    return list(dict.fromkeys(file.parent for files in inside for file in files))
