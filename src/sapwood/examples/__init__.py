"""Small repositories to try Sapwood on: each folder here that has a sapwood.toml."""

import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path

from sapwood.errors import UsageError

HOME = Path(__file__).resolve().parent


def _first_sentence_of_goal(task_file: Path) -> str:
    goal: str = tomllib.loads(task_file.read_text(encoding="utf-8"))["goal"]
    first_sentence = goal.partition(". ")[0]
    return first_sentence.strip().rstrip(".")


# Each example's name, with the first sentence of its goal.
EXAMPLES = {file.parent.name: _first_sentence_of_goal(file) for file in sorted(HOME.glob("*/sapwood.toml"))}


def copy_example(name: str, destination: Path) -> None:
    """Copy an example's files into a folder that is new or empty."""
    if name not in EXAMPLES:
        raise UsageError(f"There is no example called {name!r}. Choose one of these:{_listing()}")
    if destination.exists() and not _is_empty_folder(destination):
        raise UsageError(f"{destination} already exists. Choose a new or empty folder for the example.")
    source = HOME / name
    for file in source.rglob("*"):
        relative = file.relative_to(source)
        if not file.is_file() or "__pycache__" in relative.parts:
            continue
        copy = destination / relative
        copy.parent.mkdir(parents=True, exist_ok=True)
        # The mode is left behind, since an installed package may be read-only.
        shutil.copyfile(file, copy)


def _listing() -> str:
    width = max(len(name) for name in EXAMPLES)
    return "".join(f"\n  {name:{width}}  {goal}." for name, goal in EXAMPLES.items())


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def originals_of(goal: str, hides: Callable[[Path], bool]) -> list[Path]:
    """What to hide from a task that began as an example, since a sandbox can read the installation.

    That is every example, as some share their data. Such a task has an example's goal, or `hides` one of its files.
    """
    folders = [HOME / name for name in EXAMPLES]
    if any(example_goal in goal for example_goal in EXAMPLES.values()):
        return folders
    for folder in folders:
        if any(hides(file.relative_to(folder)) for file in folder.rglob("*")):
            return folders
    return []
