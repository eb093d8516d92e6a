"""Whatever commands did to a workspace, a snapshot is what they left and a reset is the commit."""

import asyncio
import os
import random
import subprocess
import time

import pytest

from sapwood.engine.project import find_project
from sapwood.execution import git
from sapwood.execution.folder import discard, walk
from sapwood.execution.workspace.preparation import prepare_workspaces
from sapwood.execution.workspace.snapshot import ForbiddenChangeError, snapshot_of
from sapwood.execution.workspace.workspace import Workspace
from testbed.project import Project

PATHS = ["a", "a/b", "a/b/c", "a/d", "e", "e/:f", "*", "empty", "empty/g"]
EDITS = [
    "rm -rf {path}",
    "rm -rf {path}; mkdir -p {path}",
    "rm -rf {path}; mkdir -p {path}; rmdir {path}; echo {number} > {path}",
    "rm -rf {path}; mkdir -p {path}; rmdir {path}; ln -s nowhere {path}",
    "echo {number} >> {path}",
    "test -f {path} && chmod +x {path}",
    "test -d {path} && chmod 700 {path}",
]


def workspace_of(project):
    commit, scratch = project.git("rev-parse", "HEAD").strip(), project.root.parent / "scratch"
    settings = asyncio.run(prepare_workspaces(find_project(project.root, None, {}), commit, scratch))
    workspace = Workspace(settings, scratch, held_out=False)
    workspace.reset(commit)
    return workspace


def shell(workspace, command):
    return asyncio.run(workspace.run(command, timeout=60))


def contents(root):
    paths = (root / path for path, _ in walk(root))
    return {
        str(path.relative_to(root)): path.readlink() if path.is_symlink() else (path.read_text(), path.stat().st_mode)
        for path in paths
        if path.is_symlink() or path.is_file()
    }


@pytest.mark.parametrize("seed, most", [(0, 200), (1, 200), (2, 0)])
def test_snapshots_and_resets_agree_with_git(tmp_path, monkeypatch, seed, most):
    monkeypatch.setattr(git, "MAX_PATHSPECS", most)
    project = Project(tmp_path, {"a/b/c": "1", "a/d": "2"}, files={"edit": None}, sandbox={"backend": "none"})
    (project.root / "empty").mkdir()
    workspace, draw = workspace_of(project), random.Random(seed)
    repository, left = workspace.settings.repository, {workspace.commit: contents(workspace.root)}
    for number in range(25):
        for _ in range(2):
            edits = (draw.choice(EDITS).format(path=f"'{draw.choice(PATHS)}'", number=number) for _ in range(3))
            shell(workspace, "; ".join(edits))
            commit = repository.commit(snapshot_of(workspace)[0], workspace.commit, "Work")
            left[commit] = contents(workspace.root)
            assert set(repository.files(commit)) == {*left[commit], "data/test/offset"}
        workspace.reset(commit := draw.choice(list(left)))
        assert contents(workspace.root) == left[commit]
        assert workspace.files() == sorted(left[commit])
        folders = {path for path, _ in walk(workspace.root) if path not in left[commit]}
        assert {path for path in folders if not os.listdir(workspace.root / path)} <= {"empty"}
        shell(workspace, "true")
        assert workspace.changes() == ([], [])


@pytest.mark.quick
def test_only_a_real_change_to_a_fixed_file_is_refused_and_it_is_not_stored(tmp_path):
    project = Project(tmp_path, sandbox={"backend": "none"})
    workspace = workspace_of(project)
    shell(workspace, "cp notes.txt copy; mv copy notes.txt; echo changed > eval.py; rm -r data; ln -s . data")
    stored = project.git("count-objects")
    with pytest.raises(ForbiddenChangeError) as refusal:
        snapshot_of(workspace)
    assert (refusal.value.paths, project.git("count-objects")) == (["data/dev/offset", "eval.py"], stored)
    workspace.put_back(refusal.value.paths)
    assert snapshot_of(workspace) == (workspace.settings.repository.git_tree_of(workspace.commit), [])


@pytest.mark.parametrize("making", ["mkfifo .gitattributes", "echo '* text' > .gitattributes"])
@pytest.mark.quick
def test_attributes_that_a_command_left_do_not_steer_git(tmp_path, making):
    project = Project(tmp_path, sandbox={"backend": "none"})
    workspace = workspace_of(project)
    shell(workspace, rf"{making}; printf 'VALUE = 2\r\n' > solution.py")
    tree, left_out = snapshot_of(workspace)
    stored = subprocess.check_output(["git", "show", f"{tree}:solution.py"], cwd=project.root)
    assert (stored, left_out) == (b"VALUE = 2\r\n", [".gitattributes"])


def test_a_quick_write_shows_on_a_disk_that_keeps_whole_seconds(tmp_path, monkeypatch):
    def coarse(look):
        def rounded(*arguments, **options):
            status = look(*arguments, **options)
            times = {name: getattr(status, name) // 10**9 * 10**9 for name in ("st_mtime_ns", "st_ctime_ns")}
            return os.stat_result(status, times)

        return rounded

    workspace = workspace_of(Project(tmp_path, sandbox={"backend": "none"}))
    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, coarse(getattr(os, name)))
    time.sleep(1 - time.time() % 1 + 0.02)
    workspace.set_times(["solution.py"], newest=True)
    shell(workspace, "echo 'VALUE = 5' > solution.py")
    assert "solution.py" in workspace.touched_files()


@pytest.mark.quick
def test_discarding_a_tree_follows_no_link_and_is_not_stopped_by_a_locked_folder(tmp_path):
    kept, tree = tmp_path / "kept", tmp_path / "tree"
    for path in (kept / "data", *(tree / str(number % 3) / str(number) for number in range(50))):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for link in (tree / "0/link", tmp_path / "link"):
        link.symlink_to(kept)
    (tree / "1").chmod(0)
    for path in (tree, tmp_path / "link", tmp_path / "absent"):
        discard(path)
    assert sorted(tmp_path.rglob("*")) == [kept, kept / "data"]
