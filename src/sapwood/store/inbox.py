"""A user's acts on their way to a run. The record has one writer, so others leave it a file."""

import json
import os
import time
from pathlib import Path

from sapwood.store.documents import Act

FOLDER = "inbox"


def post(folder: Path, act: Act) -> Path:
    """The file appears whole or not at all, under a name that sorts by time."""
    inbox = folder / FOLDER
    inbox.mkdir(exist_ok=True)
    draft = inbox / f"{time.time_ns()}-{os.getpid()}.draft"
    draft.write_text(json.dumps(act))
    return draft.rename(draft.with_suffix(".json"))


def waiting(folder: Path) -> list[tuple[Path, Act]]:
    """Oldest first. Whoever carries out an act removes its file."""
    acts = []
    for path in sorted(folder.glob(f"{FOLDER}/*.json")):
        try:
            acts.append((path, json.loads(path.read_text())))
        except ValueError:
            # A power cut can leave the file empty. It would otherwise stop every resume.
            path.unlink()
    return acts
