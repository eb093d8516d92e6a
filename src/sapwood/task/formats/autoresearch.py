"""An autoresearch repository: program.md, and a train.py that prints its metric."""

import os
import re
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.formats.common import Table, existing, text_of

CACHE = "~/.cache/autoresearch"
USUAL_METRIC = "val_bpb"


def read(folder: Path) -> Table | None:
    program = text_of(folder / "program.md")
    train = text_of(folder / "train.py")
    if not (program and train):
        return None
    if grepped := re.search(r"""grep ["']\^(\w+):""", program):
        metric = grepped[1]
    elif USUAL_METRIC in program + train:
        metric = USUAL_METRIC
    else:
        return None
    uses_cache = re.search(r"\.cache\W+autoresearch", text_of(folder / "prepare.py") + train)
    if uses_cache and not os.path.isdir(os.path.expanduser(CACHE)):
        raise UsageError(f"This autoresearch repository keeps its data in {CACHE}. Run `uv run prepare.py` first.")
    # This is what `uv run` starts, once it has synced, which would need the network.
    python = ".venv/bin/python" if (folder / ".venv/bin/python").exists() else "python"

    table: Table = {
        "goal": f"Improve the {metric} that train.py prints. program.md says what may change. Ignore its "
        "instructions on branches, logging and the experiment loop, which Sapwood runs.",
        "metric": metric,
    }
    if metric == USUAL_METRIC:
        table["direction"] = "minimize"
    table["files"] = {"edit": ["/train.py"], "protect": existing(folder, "prepare.py", "program.md")}
    # Training stops by the clock, so a busy machine would change the score.
    table["evaluate"] = {"dev": f"HF_HUB_OFFLINE=1 {python} train.py", "timeout": "10m", "timed": True}
    table["sandbox"] = {"read": [CACHE] if uses_cache else []}
    return table
