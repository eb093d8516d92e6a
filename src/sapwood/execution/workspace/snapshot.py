"""Which of a workspace's changes become a commit, which are left out, and which are refused."""

import os

from sapwood.execution.folder import RefusedChangeError
from sapwood.execution.workspace.suspect_code import count_forgeries, count_reports
from sapwood.execution.workspace.workspace import Workspace
from sapwood.failure import Cause
from sapwood.task.blocks import violation
from sapwood.task.files import FileRules
from sapwood.text import list_some

MAX_CHANGED_FILES = 5_000
MAX_CHANGED_BYTES = 50_000_000


class ForbiddenChangeError(RefusedChangeError):
    def __init__(self, paths: list[str], rules: FileRules) -> None:
        super().__init__(f"It changed what it may not: {list_some([rules.explain(path) for path in paths], 5)}.")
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
    workspace.last_snapshot = workspace.last_snapshot or _take_snapshot(workspace)
    return workspace.last_snapshot


def _take_snapshot(workspace: Workspace) -> tuple[str, list[str]]:
    rules, repository = workspace.settings.rules, workspace.settings.repository
    touched, new = workspace.touched_files(), workspace.new_files()
    # Git obeys such a file as it reads the others, and would wait for ever on a pipe of that name.
    for path in (*new, *(path for path in touched if not workspace.is_file_or_link(path))):
        if os.path.basename(path) == ".gitattributes":
            workspace.remove(path)
    forbidden = workspace.modified([path for path in touched if not rules.editable(path)])
    forbidden += [path for path in new if path in workspace.settings.layout.files and not rules.editable(path)]
    if forbidden:
        raise ForbiddenChangeError(sorted(forbidden), rules)

    wanted = {path for path in filter(workspace.is_file_or_link, new) if rules.editable(path)}
    wanted = {path for path in wanted if not rules.shadows(path)}
    kept = wanted - repository.ignored([path for path in wanted if not rules.listed(path)])
    changed = {*filter(rules.editable, touched), *kept}
    if len(changed) > MAX_CHANGED_FILES:
        raise RefusedChangeError(f"It changed {len(changed):,} files, over the limit of {MAX_CHANGED_FILES:,}.")
    present = set(filter(workspace.is_file_or_link, changed))
    _check_contents(workspace, present)
    if rules.task.files.blocks:
        _check_blocks(workspace, changed)
    tree = repository.git_tree_with(workspace.commit, present, gone=changed - present, work_tree=workspace.root)
    return tree, sorted(path for path in new + workspace.written_in_borrowed() if path not in kept)


def _check_contents(workspace: Workspace, paths: set[str]) -> None:
    sizes = {path: os.lstat(workspace.root / path).st_size for path in paths}
    if sum(sizes.values()) > MAX_CHANGED_BYTES:
        raise RefusedChangeError(
            f"The files that it changed hold over {MAX_CHANGED_BYTES // 10**6} MB, the limit. "
            f"The largest is {max(sizes, key=sizes.__getitem__)}."
        )
    for path in sorted(paths):
        full = workspace.root / path
        content = os.fsencode(full.readlink()) if full.is_symlink() else full.read_bytes()
        if name := workspace.settings.secrets.found_in(content + os.fsencode(path)):
            raise RefusedChangeError(f"It wrote the value of {name} into {path}. Secrets are never committed.")
        text = content.decode(errors="replace")
        is_data = "\0" in text and "\N{REPLACEMENT CHARACTER}" in text
        if not is_data:
            _check_code(workspace, path, text)


def _check_code(workspace: Workspace, path: str, new: str) -> None:
    """Only what the change adds counts, since an editable file may be the evaluator too."""
    settings, task = workspace.settings, workspace.settings.rules.task
    named = settings.hidden_paths.named_in(new, path)
    # With `produce`, nothing that the candidate prints is read as a score.
    bare = "bare" in settings.score_channels
    forgeries = 0 if task.evaluate.produce else count_forgeries(new, task.metric, bare=bare)
    if not (named or forgeries):
        return
    old = (
        settings.repository.text("cat-file", "blob", f"{settings.baseline}:{path}")
        if path in settings.layout.files
        else ""
    )
    if added := sorted(named - settings.hidden_paths.named_in(old, path)):
        raise RefusedChangeError(f"{path} names {list_some(added, 3)}, which is held out. No change may refer to it.")
    if forgeries > count_forgeries(old, task.metric, bare=bare) and not count_reports(old, task.metric):
        raise ForgedScoreError(
            f"{path} now reports {task.metric} itself and exits, so it may be forged. Only the evaluator reports it."
        )


def _check_blocks(workspace: Workspace, paths: set[str]) -> None:
    settings = workspace.settings
    for path in sorted(paths & settings.layout.files):
        old = settings.repository.run("cat-file", "--filters", f"{settings.baseline}:{path}", work_tree=workspace.root)
        if reason := violation(old, (workspace.root / path).read_bytes() if workspace.is_plain_file(path) else None):
            raise RefusedChangeError(f"{path}: {reason}.")
