"""What a live run is doing and waiting for. It is of the moment, so it lies beside the record and not in it."""

import json
from pathlib import Path

from sapwood.store.documents import Json

FILE = "activity.json"


def write(folder: Path, activity: list[Json]) -> None:
    if not activity:
        (folder / FILE).unlink(missing_ok=True)
        return
    draft = folder / f"{FILE}.draft"
    draft.write_text(json.dumps(activity))
    draft.replace(folder / FILE)


def read(folder: Path) -> list[Json]:
    try:
        return list(json.loads((folder / FILE).read_text()))
    except (FileNotFoundError, ValueError):
        return []
