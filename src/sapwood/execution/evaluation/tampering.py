"""A candidate's evaluation may write to a file that is not editable only if the baseline's did so too."""

import posixpath
from dataclasses import replace

from sapwood.execution.evaluation.reading import BaselineBehaviour, Reading
from sapwood.execution.scores import ScoreError
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Cause
from sapwood.task.files import FileRules
from sapwood.text import list_some


async def check_files_untouched(workspace: Workspace, reading: Reading, expected: BaselineBehaviour | None) -> None:
    """Raises `ScoreError`. With nothing `expected`, this is the baseline, and what it wrote goes into `reading`."""
    await _check_tracked_files(workspace, reading, expected)
    layout = workspace.settings.layout
    if layout.borrowed or layout.hidden_borrowed:
        await _check_ignored_files(workspace, reading, expected)


async def _check_tracked_files(workspace: Workspace, reading: Reading, expected: BaselineBehaviour | None) -> None:
    rules = workspace.settings.rules
    all_touched = await in_thread(workspace.touched_files)
    touched = [path for path in all_touched if not rules.editable(path)]
    if not expected:
        reading.behaviour = replace(reading.behaviour, touched=(*reading.behaviour.touched, *touched))
        return
    _refuse_any(sorted(set(touched) - set(expected.touched)))


async def _check_ignored_files(workspace: Workspace, reading: Reading, expected: BaselineBehaviour | None) -> None:
    """Labels are often ignored by git. So are build products, which the baseline writes too."""
    rules = workspace.settings.rules
    all_written = await in_thread(workspace.written_in_borrowed)
    written = [path for path in all_written if not rules.editable(path)]
    if not expected:
        kinds = {_kind_of_ignored(path, rules) for path in written}
        kinds.update(reading.behaviour.wrote_ignored or ())
        reading.behaviour = replace(reading.behaviour, wrote_ignored=sorted(kinds))
        return
    if expected.wrote_ignored is None:
        return
    usual_kinds = set(expected.wrote_ignored)
    unusual = [path for path in written if _kind_of_ignored(path, rules) not in usual_kinds]
    _refuse_any(sorted(path for path in unusual if workspace.lent_before(path)))


def _kind_of_ignored(path: str, rules: FileRules) -> str:
    """A protected file stands for itself, and any other for those with its suffix under the same folder."""
    if rules.protected(path) or rules.hidden(path):
        return path
    top_folder = path.removeprefix(f"{rules.folder}/").partition("/")[0]
    suffix = posixpath.splitext(path)[1]
    return f"{top_folder}/*{suffix}"


def _refuse_any(paths: list[str]) -> None:
    if paths:
        raise ScoreError(f"it changed {list_some(paths)} as it ran, which the baseline's did not", Cause.FORGED)
