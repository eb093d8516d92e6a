"""What a live run is doing and waiting for. It is of the moment, so it lies beside the record and not in it."""

import json
from pathlib import Path

from sapwood.store.documents import Json

FILE = "activity.json"


def write(folder: Path, activity: list[Json]) -> None:
    path = folder / FILE
    if not activity:
        path.unlink(missing_ok=True)
        return
    # So that a reader never sees half of it.
    draft = folder / f"{FILE}.draft"
    draft.write_text(json.dumps(activity))
    draft.replace(path)


def read(folder: Path) -> list[Json]:
    try:
        return list(json.loads((folder / FILE).read_text()))
    except (FileNotFoundError, ValueError):
        return []
