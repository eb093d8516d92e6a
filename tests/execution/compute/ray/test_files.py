"""What comes back from a node is data, and stays inside the workspace."""

import os
import stat
import subprocess

import pytest

from sapwood.errors import OutageError
from sapwood.execution.compute.ray import files
from sapwood.execution.compute.ray.files import Entry
from sapwood.execution.folder import walk

START = "mkdir -p a/b gone/deep; echo 1 > a/b/f; echo 2 > gone/deep/f; echo 3 > same; echo 4 > undone; ln -s $0 link"


def shell(script, folder, outside=""):
    folder.mkdir(exist_ok=True)
    subprocess.run(["bash", "-ec", script, outside], cwd=folder, check=True)


def stamps(root):
    return dict(walk(root))


def test_any_change_comes_back_as_it_is_and_no_link_is_followed(tmp_path):
    node, driver, outside = (tmp_path / name for name in ("node", "driver", "outside"))
    shell("echo kept > f", outside)
    shell(START, node, outside)
    files.put(driver.mkdir() or driver, files.changes(node, {}, bool))
    before, ours = stamps(node), stamps(driver)
    swaps = "rm -r a gone link; ln -s $0 a; mkdir link; echo new > link/f; chmod 4755 link/f"
    shell(f"sleep 0.02; {swaps}; echo 4 > undone; mkfifo -m 600 pipe; touch $'odd\\n\\xff'", node, outside)
    files.put(driver, files.changes(node, before, bool))

    def contents(root):
        return {path: (entry.mode & ~stat.S_ISUID, entry.data) for path, entry in files.Lister(root).listing().items()}

    assert contents(driver) == contents(node)
    assert (os.listdir(outside), (outside / "f").read_text()) == (["f"], "kept\n")
    assert (driver / "link/f").stat().st_mode == stat.S_IFREG | 0o755
    assert [name for name in ("same", "undone") if stamps(driver)[name] != ours[name]] == ["undone"]


@pytest.mark.parametrize("path", ["../out", "a/../../out", "{}/out", "", ".", "a\0"])
def test_a_path_that_leaves_the_workspace_is_refused(tmp_path, path):
    (tmp_path / "work").mkdir()
    with pytest.raises(OutageError, match="no path in a workspace"):
        files.put(tmp_path / "work", {path.format(tmp_path): Entry(stat.S_IFREG | 0o644)})
    assert [path for path, _ in walk(tmp_path)] == ["work"]


def test_a_path_too_long_to_bring_back_is_refused(tmp_path):
    tmp_path.joinpath(*["d" * 200] * 11).mkdir(parents=True)
    with pytest.raises(files.TooMuchError, match="2,000 bytes"):
        files.changes(tmp_path, {}, lambda path: False)
