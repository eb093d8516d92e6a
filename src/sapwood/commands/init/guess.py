"""What a repository's file names suggest about its evaluator and its held-out data."""

import re
import shlex
import shutil
from pathlib import Path

from sapwood.task.formats.common import Table, pattern, text_of

EVALUATOR = re.compile(r"(\w+/)?(run_)?(eval|evaluate|evaluator|bench|benchmark|score|grade)\.(py|sh)")
HELD_OUT = re.compile(
    r"(\w+[_.-])?(test|held.?out|holdout|final)([_-]\w+)?(\.(?!(py|sh|c|cc|cpp|go|rs|js|ts|rb|java)$)\w+)*"
)


def evaluators(place: Path, paths: list[str]) -> list[Table]:
    """The commands of each script that is named like an evaluator."""
    found, data = [], {path.name.partition(".")[0] for path in _data(place)}
    # Where a system has only python3, `python` would be Sapwood's own, without the user's packages.
    on_path = "python" if shutil.which("python") else "python3"
    python = ".venv/bin/python" if (place / ".venv/bin/python").exists() else on_path
    for path in filter(EVALUATOR.fullmatch, paths):
        source = text_of(place / path)
        command = f"{python if path.endswith('.py') else 'bash'} {shlex.quote(path)}"
        known = data | set(re.findall(r"""["'](dev|test|final)["']""", source))
        splits = [split for split in ("dev", "test", "final") if split in known]
        if "SAPWOOD_SPLIT" in source:
            found.append(dict.fromkeys(["dev", *splits], command))
        elif {"dev", "test"} <= known and re.search(r"--split|argv\[1\]|\$1|add_argument\(.split", source):
            found.append({split: f"{command}{' --split' * ('--split' in source)} {split}" for split in splits})
        else:
            found.append({"dev": command})
    return found


def held_out(place: Path) -> list[str]:
    # A folder with Python in it is likelier to hold unit tests.
    found = (path for path in _data(place) if HELD_OUT.fullmatch(path.name) and not any(path.glob("*.py")))
    return [pattern(path.relative_to(place).as_posix()) for path in found]


def _data(place: Path) -> list[Path]:
    """What lies near the top of the repository, ignored data included."""
    near = (path for depth in ("*", "*/*", "data*/*/*") for path in sorted(place.glob(depth)))
    return [path for path in near if not re.search(r"(^|/)(\.|venv|tests|__)", str(path.relative_to(place)))]
