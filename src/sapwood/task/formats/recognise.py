"""Tell which tool's task a folder holds. Nothing in the folder is run."""

from collections.abc import Callable
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.formats import autoresearch, harbor, mlebench, openevolve
from sapwood.task.formats.common import Table

# A reader returns None for a folder that is not in its format, and raises UsageError for one that it can't run.
# The first reader that returns a table wins.
READERS: dict[str, Callable[[Path], Table | None]] = {
    "Harbor": harbor.read,
    "OpenEvolve": openevolve.read,
    "autoresearch": autoresearch.read,
    "MLE-bench": mlebench.read,
}


def recognise(folder: Path) -> tuple[str, Table] | None:
    """The format's name, and the task as a task file would hold it. It lacks what the folder does not say."""
    for name, read in READERS.items():
        try:
            if table := read(folder):
                return name, table
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise UsageError(f"{folder} looks like a task of {name}, but can't be read as one: {error!r}") from None
    return None
