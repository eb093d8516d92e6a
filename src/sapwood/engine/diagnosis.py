"""Say why a baseline failed, and which setting would allow it when the sandbox is the cause."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.sandbox.host import environment
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.failure import Cause, Failure
from sapwood.task.files import is_secret
from sapwood.task.schema import Task

NO_NETWORK = re.compile(
    r"Network is unreachable|name resolution|Name or service not known|resolve host|Connection refused"
    r"|ConnectionError|ConnectError|URLError|\bENOTFOUND|EAI_AGAIN|socket\.py",
    re.IGNORECASE,
)
MISSING_FILE = re.compile(r"No such file|Permission denied|not found|can't open|cannot open|ENOENT", re.IGNORECASE)
QUOTED_OR_BARE_PATH = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([\w./~-]*[/.][\w./-]+)""")
VARIABLE_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{3,}\b")
SANDBOX_HOME = re.compile(r"^/.*sapwood[^/]*/.*?/home(?=/)")
# How much of the end of the output is shown and searched.
TAIL_LINES = 25
LINE_CHARACTERS = 300
LEAD = "The baseline can't be scored."


class BaselineFailedError(UsageError):
    def __init__(self, reading: Reading, settings: WorkspaceSettings) -> None:
        assert reading.failure
        self.failure = reading.failure
        screened = None
        if self.failure.is_held_out:
            screened = f"{LEAD} {self.failure.screened}"
        super().__init__(_explain(self.failure, reading.log, settings), screened=screened)


def _explain(failure: Failure, log: str, settings: WorkspaceSettings) -> str:
    last_lines = log.strip().splitlines()[-TAIL_LINES:]
    tail = [line[-LINE_CHARACTERS:] for line in last_lines]
    lines = [f"{LEAD} {failure}"]
    if tail:
        lines.append("Its output ended with:")
        lines.extend(f"  | {line}" for line in tail)

    task = settings.rules.task
    output = "\n".join(tail)
    hints = [
        *_hints_from_cause(failure.cause, task),
        *_hints_from_errors(output, task),
        *_hints_from_variables(output, task),
        *_hints_from_paths(tail, settings),
    ]
    if hints:
        # Each once, in order.
        lines.extend(dict.fromkeys(hints))
    else:
        lines.append("Fix the command or the code, and start again.")
    return "\n".join(lines)


def _hints_from_cause(cause: Cause, task: Task) -> Iterator[str]:
    if cause is Cause.TIMED_OUT:
        yield "If it needs longer, raise evaluate.timeout."
    if cause is Cause.OUT_OF_MEMORY:
        yield "If it needs more, raise sandbox.memory_gb."
    if cause is Cause.NO_VALUE:
        yield f"Set `metric` to the name that it prints, or make it print a line like `{task.metric}: 1.25`."


def _hints_from_errors(output: str, task: Task) -> Iterator[str]:
    if NO_NETWORK.search(output) and not task.sandbox.network:
        yield "The sandbox has no network. To allow it, set `network = true` under [sandbox]."
    if "not a git repository" in output or "dubious ownership" in output:
        yield "A workspace has no .git, since history holds the hidden files. Let the command work without git."
    if "No module named" in output:
        yield (
            "Activate the environment that has it, or name its Python in the command. One that is installed from a "
            "folder outside the repository also needs that folder in `read` under [sandbox]."
        )
    if "Read-only file system" in output:
        yield "The sandbox allows writes only in the workspace, $HOME and $TMPDIR. Write there instead."


def _hints_from_variables(output: str, task: Task) -> Iterator[str]:
    passed_in = {*task.sandbox.env, *environment({}), "HOME", "TMPDIR"}
    for name in VARIABLE_NAME.findall(output):
        if name in os.environ and name not in passed_in:
            yield f'The sandbox does not pass {name} in. To allow it, set `env = ["{name}"]` under [sandbox].'


def _hints_from_paths(tail: list[str], settings: WorkspaceSettings) -> Iterator[str]:
    for line in tail:
        if not MISSING_FILE.search(line):
            continue
        # Python puts its own path before these words, and that is not what is missing.
        complaint = line.rpartition(": can't open file")[2]
        for groups in QUOTED_OR_BARE_PATH.findall(complaint):
            if hint := _path_hint("".join(groups), settings):
                yield hint


def _path_hint(written: str, settings: WorkspaceSettings) -> str | None:
    """Why a command could not reach a path that the user does have."""
    root = settings.repository.root
    # Commands have a home folder of their own, so a path in it stands for one in the user's.
    written = SANDBOX_HOME.sub("~", written)
    path = Path(os.path.normpath(root / settings.rules.folder / os.path.expanduser(written)))
    if "\0" in written or not os.path.exists(path):
        return None

    if not path.is_relative_to(root):
        if path.is_relative_to("/usr") or path.is_relative_to("/bin"):
            return None
        folder = path if path.is_dir() else path.parent
        return f'The sandbox does not show {path}. To allow it, set `read = ["{folder}"]` under [sandbox].'

    inside = path.relative_to(root).as_posix()
    if is_secret(inside):
        return f"{inside} is always hidden. Export the variables that are needed, and name them in sandbox.env."
    if settings.rules.hidden(f"{inside}/" if path.is_dir() else inside):
        return f"{inside} is in files.hide, so only the test and final commands can read it."
    target = path.resolve()
    if not target.is_relative_to(root):
        return f'{inside} leads to {target}. To allow that, set `read = ["{target}"]` under [sandbox].'
    return None
