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

NO_NETWORK = re.compile(
    r"Network is unreachable|name resolution|Name or service not known|resolve host|Connection refused"
    r"|ConnectionError|ConnectError|URLError|\bENOTFOUND|EAI_AGAIN|socket\.py",
    re.IGNORECASE,
)
MISSING = re.compile(r"No such file|Permission denied|not found|can't open|cannot open|ENOENT", re.IGNORECASE)
QUOTED_OR_BARE_PATH = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([\w./~-]*[/.][\w./-]+)""")
TAIL_LINES = 25
LEAD = "The baseline can't be scored."


class BaselineFailedError(UsageError):
    def __init__(self, reading: Reading, settings: WorkspaceSettings) -> None:
        assert reading.failure
        self.failure = reading.failure
        screened = f"{LEAD} {self.failure.screened}" if self.failure.is_held_out else None
        super().__init__(_explain(self.failure, reading.log, settings), screened=screened)


def _explain(failure: Failure, log: str, settings: WorkspaceSettings) -> str:
    tail = [text[-300:] for text in log.strip().splitlines()[-TAIL_LINES:]]
    parts = [f"{LEAD} {failure}"]
    if tail:
        parts.append("Its output ended with:\n" + "\n".join(f"  | {text}" for text in tail))
    hints = list(dict.fromkeys(_hints(failure.cause, tail, settings)))
    return "\n".join(parts + (hints or ["Fix the command or the code, and start again."]))


def _hints(cause: Cause, tail: list[str], settings: WorkspaceSettings) -> Iterator[str]:
    task, text = settings.rules.task, "\n".join(tail)
    if cause is Cause.TIMED_OUT:
        yield "If it needs longer, raise evaluate.timeout."
    if cause is Cause.OUT_OF_MEMORY:
        yield "If it needs more, raise sandbox.memory_gb."
    if cause is Cause.NO_VALUE:
        yield f"Set `metric` to the name that it prints, or make it print a line like `{task.metric}: 1.25`."
    if NO_NETWORK.search(text) and not task.sandbox.network:
        yield "The sandbox has no network. To allow it, set `network = true` under [sandbox]."
    if "not a git repository" in text or "dubious ownership" in text:
        yield "A workspace has no .git, since history holds the hidden files. Let the command work without git."
    if "No module named" in text:
        yield (
            "Activate the environment that has it, or name its Python in the command. One that is installed from a "
            "folder outside the repository also needs that folder in `read` under [sandbox]."
        )
    if "Read-only file system" in text:
        yield "The sandbox allows writes only in the workspace, $HOME and $TMPDIR. Write there instead."
    for name in re.findall(r"\b[A-Z][A-Z0-9_]{3,}\b", text):
        if name in os.environ and name not in (*task.sandbox.env, *environment({}), "HOME", "TMPDIR"):
            yield f'The sandbox does not pass {name} in. To allow it, set `env = ["{name}"]` under [sandbox].'
    for complaint in filter(MISSING.search, tail):
        for groups in QUOTED_OR_BARE_PATH.findall(complaint.rpartition(": can't open file")[2]):
            yield from _path_hint("".join(groups), settings)


def _path_hint(written: str, settings: WorkspaceSettings) -> Iterator[str]:
    root = settings.repository.root
    # Commands have a home folder of their own, so a path in it stands for one in the user's.
    written = re.sub(r"^/.*sapwood[^/]*/.*?/home(?=/)", "~", written)
    path = Path(os.path.normpath(root / settings.rules.folder / os.path.expanduser(written)))
    if "\0" in written or not os.path.exists(path):
        return
    if not path.is_relative_to(root):
        if not path.is_relative_to("/usr") and not path.is_relative_to("/bin"):
            folder = path if path.is_dir() else path.parent
            yield f'The sandbox does not show {path}. To allow it, set `read = ["{folder}"]` under [sandbox].'
        return
    inside = path.relative_to(root).as_posix()
    if is_secret(inside):
        yield f"{inside} is always hidden. Export the variables that are needed, and name them in sandbox.env."
    elif settings.rules.hidden(inside + "/" * path.is_dir()):
        yield f"{inside} is in files.hide, so only the test and final commands can read it."
    elif not (target := path.resolve()).is_relative_to(root):
        yield f'{inside} leads to {target}. To allow that, set `read = ["{target}"]` under [sandbox].'
