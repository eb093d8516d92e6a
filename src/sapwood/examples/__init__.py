"""Small repositories to try Sapwood on: each folder here that has a sapwood.toml."""

import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path

from sapwood.errors import UsageError

HOME = Path(__file__).resolve().parent
# Each example's name, with the first sentence of its goal.
EXAMPLES: dict[str, str] = {
    file.parent.name: tomllib.loads(file.read_text(encoding="utf-8"))["goal"].partition(". ")[0].strip().rstrip(".")
    for file in sorted(HOME.glob("*/sapwood.toml"))
}


def copy_example(name: str, destination: Path) -> None:
    """Copy an example's files into a folder that is new or empty."""
    if name not in EXAMPLES:
        width = max(map(len, EXAMPLES))
        listing = "".join(f"\n  {each:{width}}  {goal}." for each, goal in EXAMPLES.items())
        raise UsageError(f"There is no example called {name!r}. Choose one of these:{listing}")
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UsageError(f"{destination} already exists. Choose a new or empty folder for the example.")
    source = HOME / name
    # The modes are left behind, since an installed package may be read-only.
    for file in source.rglob("*"):
        relative = file.relative_to(source)
        if file.is_file() and "__pycache__" not in relative.parts:
            (destination / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, destination / relative)


def originals_of(goal: str, hides: Callable[[Path], bool]) -> list[Path]:
    """What to hide from a task that began as an example, since a sandbox can read the installation.

    That is every example, as some share their data. Such a task has an example's goal, or `hides` one of its files.
    """
    folders = [HOME / name for name in EXAMPLES]
    files = (file.relative_to(folder) for folder in folders for file in folder.rglob("*"))
    return folders if any(each in goal for each in EXAMPLES.values()) or any(map(hides, files)) else []
