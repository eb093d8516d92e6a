"""What a repository's file names suggest about its evaluator and its held-out data."""

import re
import shlex
import shutil
from pathlib import Path

from sapwood.task.formats.common import Table, pattern, text_of

SPLITS = ("dev", "test", "final")
EVALUATOR_NAME = re.compile(r"(\w+/)?(run_)?(eval|evaluate|evaluator|bench|benchmark|score|grade)\.(py|sh)")
HELD_OUT_NAME = re.compile(
    r"(\w+[_.-])?(test|held.?out|holdout|final)([_-]\w+)?(\.(?!(py|sh|c|cc|cpp|go|rs|js|ts|rb|java)$)\w+)*"
)
QUOTED_SPLIT = re.compile(r"""["'](dev|test|final)["']""")
SPLIT_ARGUMENT = re.compile(r"--split|argv\[1\]|\$1|add_argument\(.split")
NEAR_THE_TOP = ("*", "*/*", "data*/*/*")
NOT_DATA = re.compile(r"(^|/)(\.|venv|tests|__)")


def guess_evaluators(folder: Path, paths: list[str]) -> list[Table]:
    """For each script that is named like an evaluator, its command for each split."""
    data_names = {path.name.partition(".")[0] for path in _possible_data(folder)}
    python = _python_command(folder)
    evaluators = []
    for path in filter(EVALUATOR_NAME.fullmatch, paths):
        interpreter = python if path.endswith(".py") else "bash"
        command = f"{interpreter} {shlex.quote(path)}"
        evaluators.append(_commands_by_split(command, text_of(folder / path), data_names))
    return evaluators


def guess_held_out(folder: Path) -> list[str]:
    """A pattern for each file or folder that is named like held-out data."""
    patterns = []
    for path in _possible_data(folder):
        # A folder with Python in it is likelier to hold unit tests.
        if HELD_OUT_NAME.fullmatch(path.name) and not any(path.glob("*.py")):
            patterns.append(pattern(path.relative_to(folder).as_posix()))
    return patterns


def _python_command(folder: Path) -> str:
    if (folder / ".venv/bin/python").exists():
        return ".venv/bin/python"
    # Where a system has only python3, `python` would be Sapwood's own, without the user's packages.
    return "python" if shutil.which("python") else "python3"


def _commands_by_split(command: str, source: str, data_names: set[str]) -> Table:
    """The script's source shows how it is told the split. A split exists if the source or a data file names it."""
    names = data_names | set(QUOTED_SPLIT.findall(source))
    splits = [split for split in SPLITS if split in names]
    if "SAPWOOD_SPLIT" in source:
        return dict.fromkeys(["dev", *splits], command)
    takes_split_argument = {"dev", "test"} <= names and SPLIT_ARGUMENT.search(source)
    if not takes_split_argument:
        return {"dev": command}
    if "--split" in source:
        command += " --split"
    return {split: f"{command} {split}" for split in splits}


def _possible_data(folder: Path) -> list[Path]:
    """What lies near the top of the repository, ignored data included."""
    paths = []
    for glob in NEAR_THE_TOP:
        paths.extend(sorted(folder.glob(glob)))
    return [path for path in paths if not NOT_DATA.search(str(path.relative_to(folder)))]
