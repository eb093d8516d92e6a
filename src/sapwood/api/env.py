"""Compile and check environments."""

from collections.abc import Callable
from pathlib import Path

from sapwood.api.common import Place, Places, Progress, outside_any_loop, silent, unique_names
from sapwood.errors import SapwoodError, UsageError
from sapwood.store.documents import Json

# What a caller is shown of an environment's admission.
ADMISSION_KEYS = ("folder", "split", "baseline", "reference", "gain", "notes", "tokens")


def compile_environments(
    sources: Places,
    output: Place,
    *,
    model: str | None = None,
    base_url: str | None = None,
    sandbox: str | None = None,
    goal: str | None = None,
    time_limit: float | None = None,
    progress: Progress = silent,
) -> Json:
    """Make an admitted task in `output`/NAME from each source. `model` is the teacher."""
    from sapwood.task.load import with_default_model
    from sapwood.training.environments.compile import Compiler

    settings = with_default_model({"model": model, "base_url": base_url, "sandbox": sandbox})
    compiler = Compiler(settings, goal, time_limit, progress)
    output_folder = Path(output).expanduser().resolve()

    def compile_one(source: Path) -> Json:
        target = output_folder / source.name
        return compiler.compile(source, target) | {"folder": str(target)}

    return admit_each(_unique_paths(sources), compile_one, progress)


def check_environments(folders: Places, *, sandbox: str | None = None, progress: Progress = silent) -> Json:
    """Say of each task whether it is admitted, and if not, why."""
    from sapwood.engine.project import find_project
    from sapwood.training.environments.check import admit

    def check_one(folder: Path) -> Json:
        return admit(find_project(folder, None, {"sandbox": sandbox}))

    return admit_each(task_folders(folders), check_one, progress)


def admit_each(folders: list[Path], admit: Callable[[Path], Json], progress: Progress) -> Json:
    """`admit` returns a folder's admission, or raises the reason against it. One refusal does not stop the rest."""
    outside_any_loop()
    verdicts = []
    for number, folder in enumerate(folders, 1):
        progress(f"[{number}/{len(folders)}] {folder.name}")
        verdicts.append(_verdict(folder, admit))
    return {"ok": all(verdict["admitted"] for verdict in verdicts), "environments": verdicts}


def _verdict(folder: Path, admit: Callable[[Path], Json]) -> Json:
    verdict: Json = {"environment": folder.name, "folder": str(folder), "admitted": False, "reason": None}
    try:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Unpack or clone it first.")
        admission = admit(folder)
    except (SapwoodError, OSError) as error:
        return verdict | {"reason": str(error)}
    shown = {key: admission[key] for key in ADMISSION_KEYS if key in admission}
    return verdict | {"admitted": True, **shown}


def task_folders(places: Places) -> list[Path]:
    """A folder that is no task stands for the tasks in it."""
    from sapwood.task.load import TASK_FILE

    folders = []
    for path in _unique_paths(places):
        task_files = sorted(path.glob(TASK_FILE)) or sorted(path.glob(f"[!.]*/{TASK_FILE}"))
        if task_files:
            folders.extend([file.parent for file in task_files])
        else:
            folders.append(path)
    return list(dict.fromkeys(folders))


def _unique_paths(places: Places) -> list[Path]:
    paths = [Path(name).expanduser().resolve() for name in unique_names(places)]
    return list(dict.fromkeys(paths))
