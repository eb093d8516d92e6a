"""What the formats' readers share."""

import re
import shlex
from pathlib import Path
from typing import Any

from sapwood.errors import UsageError
from sapwood.text import clip

# A task, or one of its sections, as a task file would hold it.
Table = dict[str, Any]
# The goal is in every prompt.
GOAL_CHARACTERS = 8_000


def text_of(path: Path) -> str:
    """Empty if there is no such file."""
    if not path.is_file():
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def yaml_of(path: Path) -> Table:
    import yaml

    try:
        return dict(yaml.safe_load(text_of(path)) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise UsageError(f"{path} can't be read as a YAML mapping: {error}") from None


def goal_from(summary: str, description: str) -> str:
    """Sapwood's own summary, then as much of the task's description as fits."""
    return clip(f"{summary}\n\n{description}".strip(), GOAL_CHARACTERS)


def pattern(path: str) -> str:
    """The pattern that matches this path alone."""
    return "/" + re.sub(r"[][*?]", r"[\g<0>]", path)


def existing(folder: Path, *paths: str) -> list[str]:
    """A pattern for each of these paths that the folder has."""
    return [pattern(path) for path in paths if (folder / path).exists()]


def runner(name: str, *arguments: str) -> str:
    """The command that runs one of the scripts in `runners`."""
    return f'python "$SAPWOOD_FORMATS/run_{name}.py" {shlex.join(arguments)}'
