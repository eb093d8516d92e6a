"""Which of a workspace's changes become a commit, which are left out, and which are refused."""

import os

from sapwood.execution.folder import RefusedChangeError
from sapwood.execution.workspace.forgery import count_forgeries, count_reports
from sapwood.execution.workspace.seeds import changed_seed, may_fix_seed
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Cause
from sapwood.task.blocks import violation
from sapwood.task.files import FileRules
from sapwood.text import list_some

MAX_CHANGED_FILES = 5_000
MAX_CHANGED_BYTES = 50_000_000
BYTES_PER_MB = 1_000_000
GIT_NOT_FOUND = 128
# What a refusal names.
FORBIDDEN_PATHS_SHOWN = 5
HIDDEN_PATHS_SHOWN = 3


class ForbiddenChangeError(RefusedChangeError):
    """The change touches files that are protected, hidden or not editable."""

    def __init__(self, paths: list[str], rules: FileRules) -> None:
        explanations = [rules.explain(path) for path in paths]
        super().__init__(f"It changed what it may not: {list_some(explanations, FORBIDDEN_PATHS_SHOWN)}.")
        self.paths = paths


class ForgedScoreError(RefusedChangeError):
    """The change reports the score itself."""


def cause_of(refusal: RefusedChangeError) -> Cause:
    if isinstance(refusal, ForbiddenChangeError):
        return Cause.FORBIDDEN_CHANGE
    if isinstance(refusal, ForgedScoreError):
        return Cause.FORGED
    return Cause.OTHER


def snapshot_of(workspace: Workspace) -> tuple[str, list[str]]:
    """The git tree of the editable files as they are now, and the new files that it leaves out."""
    if workspace.last_snapshot is None:
        workspace.last_snapshot = _take_snapshot(workspace)
    return workspace.last_snapshot


def _take_snapshot(workspace: Workspace) -> tuple[str, list[str]]:
    rules = workspace.settings.rules
    touched = workspace.touched_files()
    new = workspace.new_files()
    _remove_stray_gitattributes(workspace, touched, new)
    _refuse_forbidden_changes(workspace, touched, new)

    added = _new_files_to_commit(workspace, new)
    changed = added | {path for path in touched if rules.editable(path)}
    if len(changed) > MAX_CHANGED_FILES:
        raise RefusedChangeError(f"It changed {len(changed):,} files, over the limit of {MAX_CHANGED_FILES:,}.")
    present = {path for path in changed if workspace.is_file_or_link(path)}
    _check_size(workspace, present)
    for path in sorted(present):
        _check_content(workspace, path)
    if rules.task.files.blocks:
        _check_blocks(workspace, changed)

    repository = workspace.settings.repository
    git_tree = repository.git_tree_with(workspace.commit, present, gone=changed - present, work_tree=workspace.root)
    written = new + workspace.written_in_borrowed()
    left_out = sorted(path for path in written if path not in added)
    return git_tree, left_out


def _remove_stray_gitattributes(workspace: Workspace, touched: list[str], new: list[str]) -> None:
    """Git obeys such a file as it reads the others, and would wait for ever on a pipe of that name."""
    no_longer_files = [path for path in touched if not workspace.is_file_or_link(path)]
    for path in new + no_longer_files:
        if os.path.basename(path) == ".gitattributes":
            workspace.remove(path)


def _refuse_forbidden_changes(workspace: Workspace, touched: list[str], new: list[str]) -> None:
    rules = workspace.settings.rules
    forbidden = workspace.modified([path for path in touched if not rules.editable(path)])
    # A file that is new here and yet in the baseline is a hidden one.
    forbidden += [path for path in new if path in workspace.settings.layout.files and not rules.editable(path)]
    if forbidden:
        raise ForbiddenChangeError(sorted(forbidden), rules)


def _new_files_to_commit(workspace: Workspace, new: list[str]) -> set[str]:
    """The editable ones, less those that git ignores, unless the task lists them by name."""
    rules = workspace.settings.rules
    wanted = set()
    for path in new:
        if workspace.is_file_or_link(path) and rules.editable(path) and not rules.shadows(path):
            wanted.add(path)
    unlisted = [path for path in wanted if not rules.listed(path)]
    return wanted - workspace.settings.repository.ignored(unlisted)


def _check_size(workspace: Workspace, paths: set[str]) -> None:
    sizes = {path: os.lstat(workspace.root / path).st_size for path in paths}
    if sum(sizes.values()) > MAX_CHANGED_BYTES:
        largest = max(sizes, key=lambda path: sizes[path])
        raise RefusedChangeError(
            f"The files that it changed hold over {MAX_CHANGED_BYTES // BYTES_PER_MB} MB, the limit. "
            f"The largest is {largest}."
        )


def _check_content(workspace: Workspace, path: str) -> None:
    file = workspace.root / path
    content = os.fsencode(file.readlink()) if file.is_symlink() else file.read_bytes()
    if name := workspace.settings.secrets.found_in(content + os.fsencode(path)):
        raise RefusedChangeError(f"It wrote the value of {name} into {path}. Secrets are never committed.")
    text = content.decode(errors="replace")
    is_binary = "\0" in text and "\N{REPLACEMENT CHARACTER}" in text
    if not is_binary:
        _check_code(workspace, path, text)
        _check_seeds(workspace, path, text)


def _check_code(workspace: Workspace, path: str, new_text: str) -> None:
    """Only what the change adds counts, since an editable file may be the evaluator too."""
    settings = workspace.settings
    task = settings.rules.task
    hidden_named = settings.hidden_paths.named_in(new_text, path)
    bare = "bare" in settings.score_channels
    forgeries = 0
    # With `produce`, nothing that the candidate prints is read as a score.
    if not task.evaluate.produce:
        forgeries = count_forgeries(new_text, task.metric, bare=bare)
    if not hidden_named and not forgeries:
        return

    old_text = ""
    if path in settings.layout.files:
        old_text = settings.repository.text("cat-file", "blob", f"{settings.baseline}:{path}")
    if newly_named := sorted(hidden_named - settings.hidden_paths.named_in(old_text, path)):
        shown = list_some(newly_named, HIDDEN_PATHS_SHOWN)
        raise RefusedChangeError(f"{path} names {shown}, which is held out. No change may refer to it.")
    adds_forgery = forgeries > count_forgeries(old_text, task.metric, bare=bare)
    if adds_forgery and not count_reports(old_text, task.metric):
        raise ForgedScoreError(
            f"{path} now reports {task.metric} itself and exits, so it may be forged. Only the evaluator reports it."
        )


def _check_seeds(workspace: Workspace, path: str, new_text: str) -> None:
    """Against the workspace's own commit, since a seed that an earlier attempt added is as fixed as the baseline's."""
    if not may_fix_seed(path, new_text):
        return
    # A file that is new gives no text.
    old = workspace.settings.repository.run("cat-file", "blob", f"{workspace.commit}:{path}", ok=(0, GIT_NOT_FOUND))
    if old and (change := changed_seed(path, old.decode(errors="replace"), new_text)):
        raise RefusedChangeError(
            f"{path}, line {change.new.line_number}, changes a random seed from {change.old.value} to "
            f"{change.new.value}. A change of seed is never a gain, so put the seed back to {change.old.value}."
        )


def _check_blocks(workspace: Workspace, paths: set[str]) -> None:
    settings = workspace.settings
    for path in sorted(paths & settings.layout.files):
        old = settings.repository.run("cat-file", "--filters", f"{settings.baseline}:{path}", work_tree=workspace.root)
        new = None
        if workspace.is_plain_file(path):
            new = (workspace.root / path).read_bytes()
        if reason := violation(old, new):
            raise RefusedChangeError(f"{path}: {reason}.")
