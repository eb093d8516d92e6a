"""A finished episode's row, which `collect` leaves in its run's folder for `export`."""

import json
from pathlib import Path

from sapwood.store.documents import Json

EPISODE_FILE = "episode.json"


def write_episode(run_folder: Path, row: Json) -> None:
    """The file appears whole or not at all."""
    draft = run_folder / f"{EPISODE_FILE}.draft"
    draft.write_text(json.dumps(row))
    draft.replace(run_folder / EPISODE_FILE)


def read_episode(run_folder: Path) -> Json:
    """It is empty for a run that is no finished episode."""
    path = run_folder / EPISODE_FILE
    if not path.is_file():
        return {}
    row: Json = json.loads(path.read_text())
    return row
