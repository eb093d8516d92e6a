"""With `evaluate.produce`, a candidate and its grader work in separate workspaces. This is all that passes between."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sapwood.execution.evaluation.reading import BaselineBehaviour, Reading
from sapwood.execution.folder import RefusedChangeError
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Failure
from sapwood.text import list_some

CODE_SUFFIXES = ("", ".py", ".pyc", ".pth", ".so", ".sh", ".js")


def copy_inputs(settings: WorkspaceSettings, grader: Workspace, producer: Workspace) -> None:
    """Give the candidate a held-out split's inputs. The reset after `produce` takes them away again."""
    rules = settings.rules
    files = {path: grader.root / path for path in grader.files()}
    if rules.inputs.written:
        files |= _hidden_ignored_files(settings)
    for path, file in files.items():
        is_input = path in rules.inputs and not rules.sealed(path)
        if is_input and file.is_file() and not file.is_symlink():
            producer.write(path, file.read_bytes())


def _hidden_ignored_files(settings: WorkspaceSettings) -> dict[str, Path]:
    """Where each is on this machine, by its path in the repository."""
    tops = settings.layout.hidden_borrowed
    files: dict[str, Path] = {}
    for top in tops:
        files |= _files_under(settings.borrowed_at(top), top)
    # What `setup` made lies over the checkout's, as it does for the grader.
    if layer := settings.permissions.layer:
        for top in tops:
            files |= _files_under(layer / top, top)
    return files


def _files_under(source: Path, top: str) -> dict[str, Path]:
    files = {}
    for file in (source, *source.rglob("*")):
        if file.is_file():
            files[str(top / file.relative_to(source))] = file
    return files


def hand_over_outputs(
    settings: WorkspaceSettings,
    producer: Workspace,
    grader: Workspace,
    reading: Reading,
    expected: BaselineBehaviour | None,
) -> None:
    """Move the outputs alone: any other file could be code that the grader would load.

    They are entered in `reading`, as is any failure.
    """
    try:
        written = producer.new_files() + producer.touched_files() + producer.written_in_borrowed()
    except RefusedChangeError as error:
        reading.failure = Failure(f"The produce command failed. {error}", command="produce")
        return

    outputs = [path for path in written if producer.is_plain_file(path) and not settings.rules.hidden(path)]
    stale = []
    if expected:
        outputs = _like_the_baselines(outputs, expected.outputs, settings.rules.folder)
        # The grader would take the user's own last output for the candidate's.
        unwritten = set(expected.outputs) - set(outputs)
        stale = sorted(path for path in unwritten if settings.borrowed_at(path).exists())
    if stale:
        text = f"The produce command failed: it did not write {list_some(stale)}."
        reading.failure = Failure(text, command="produce")
    elif not outputs:
        text = "The produce command failed: it wrote no output file for the grader."
        reading.failure = Failure(text, command="produce")

    reading.behaviour = replace(reading.behaviour, outputs=tuple(outputs))
    for path in outputs:
        grader.write(path, producer.root / path)


def _like_the_baselines(paths: list[str], baseline_outputs: Sequence[str], task_folder: str) -> list[str]:
    """Those that the baseline wrote too, and data files with the folder and suffix of one that it wrote.

    In the task's own folder, only the very same names pass.
    """
    same_paths = set(baseline_outputs)
    kinds = set()
    for path in same_paths:
        folder, suffix = _folder_and_suffix(path)
        if folder != task_folder and suffix not in CODE_SUFFIXES:
            kinds.add((folder, suffix))
    return [path for path in paths if path in same_paths or _folder_and_suffix(path) in kinds]


def _folder_and_suffix(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1]
