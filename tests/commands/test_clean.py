"""`sapwood clean` frees what can be rebuilt, and takes a result only when asked."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import sapwood
from sapwood.store.runs import Runs, batch
from testbed.project import Project, processes_with, set_value, wait_for

DAY = 86_400


def files(project):
    """A reader may leave SQLite's side files, or tidy them away."""
    return {path for path in project.root.glob(".sapwood/**/*") if not path.name.endswith(("-wal", "-shm"))}


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


def ran(project, run, days):
    """Date the run's last start back. Its file stays new, as after a copy."""
    began = (datetime.now(UTC) - timedelta(days)).isoformat()
    with closing(sqlite3.connect(Runs(project.root).folder / run / "run.db")) as record, record:
        record.execute("UPDATE events SET data = json_set(data, '$.began', ?) WHERE kind = 'session'", (began,))


def refs(project, under):
    return project.git("for-each-ref", "--format=%(refname:lstrip=2)", f"refs/{under}").split()


@pytest.fixture(scope="module")
def three_runs(tmp_path_factory):
    """The first gained nothing, and the others merged."""
    project = Project(tmp_path_factory.mktemp("runs"), ideas=[set_value(0)])
    runs = [project.run()["run"]]
    project.set_ideas([set_value(5)])
    return project.root, [*runs, project.run()["run"], project.run()["run"]]


@pytest.fixture
def project(three_runs, tmp_path):
    project = Project(tmp_path)
    shutil.rmtree(project.root)
    shutil.copytree(three_runs[0], project.root)
    project.runs = three_runs[1]
    project.clean = lambda *names, **flags: sapwood.clean(*names, repo=project.root, **flags)
    return project


def test_live_work_is_left_alone_and_what_a_kill_leaves_is_freed(tmp_path):
    marker = f"{os.getpid()}.4471"
    setup = "mkdir -p built/shut && head -c 3000000 /dev/urandom > built/big && chmod 555 built"
    project = Project(
        tmp_path, {".gitignore": "built\n"}, ideas=[set_value(5), f"sleep {marker}"], evaluate={"setup": setup}
    )
    index = tmp_path / "home/.cache/sapwood/research/index.db"
    index.parent.mkdir(parents=True)
    index.write_text("An index.")
    (tmp_path / "slow.toml").write_text(f'goal = "-"\ndirection = "maximize"\n[evaluate]\ndev = "sleep {marker}1"\n')
    processes = [project.start("run", "--policy", "linear"), project.start("eval", "--task", "../slow.toml")]
    try:
        wait_for(lambda: len({line.split()[-1] for line in processes_with(marker)} & {marker, f"{marker}1"}) == 2)
        run = sapwood.status(repo=project.root)["run"]
        for path in project.root.glob(".sapwood/*"):
            age(path, 9)
        found = project.json("clean", "--keep", 0, "--branches")
        assert (found["removed"], [each["live"] for each in found["left"]]) == ([], [True])
        assert "is in use" in project.cli("clean", "--run", run, code=2).stderr
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    wait_for(lambda: not processes_with(marker))

    before, every_ref = files(project), project.git("for-each-ref")
    week_old = partial(sapwood.clean, repo=project.root, older_than="7d", dry_run=True)
    assert week_old()["runs"] == []
    ran(project, run, 9)
    assert week_old()["runs"] == week_old()["runs"] == [run]
    planned = project.json("clean", "--dry-run")
    assert files(project) == before
    assert [each["kind"] for each in planned["removed"]] == ["leftover", "workspaces"]
    assert 3_000_000 < planned["bytes"] < 4_000_000
    said = project.cli("clean").stdout
    assert said.startswith(f"Freed {planned['bytes'] / 1e6:.2f} MB")
    assert "Kept 1 run" in said
    assert "--older-than" in said
    assert not [path for path in files(project) if "work" in path.relative_to(project.root).parts]
    assert (project.git("for-each-ref"), index.exists()) == (every_ref, True)
    assert project.cli("clean").stdout.startswith("Nothing to free.")

    project.set_ideas([set_value(5), "vetoed", set_value(7)])
    project.cli("steer", "veto", "2")
    assert project.json("resume", "--attempts", 3)["gain"]["value"] == 6


def test_runs_go_by_name_age_or_count_and_their_results_stay(project):
    first, second, third = project.runs
    assert project.clean()["runs"] == project.clean(older_than="1d")["runs"] == []
    # The second was resumed since.
    for run, days in ((first, 40), (second, 1), (third, 20)):
        ran(project, run, days)
    before, every_ref = files(project), project.git("for-each-ref")
    for flags, chosen in (
        ({"older_than": "30d"}, [first]),
        ({"keep": 1}, [first, third]),
        ({"keep": 1, "older_than": "30 days"}, [first]),
        ({"keep": 3, "older_than": "1h"}, []),
        ({"keep": 0, "compared": True}, []),
        ({"run": [f"sapwood/{second}"], "keep": 2, "branches": True}, [first, second]),
    ):
        assert project.clean(dry_run=True, **flags)["runs"] == chosen, flags
    assert (files(project), project.git("for-each-ref")) == (before, every_ref)

    said = project.cli("clean", "--keep", 1).stdout
    assert "Removed 2 runs" in said
    assert f"Kept sapwood/{third}" in said
    assert refs(project, "heads/sapwood") == [f"sapwood/{second}", f"sapwood/{third}"]
    assert {ref.partition("/")[0] for ref in refs(project, "sapwood")} == {second}
    project.git("gc", "-q", "--prune=now")
    assert project.git("show", f"sapwood/{third}:solution.py") == "VALUE = 5\n"
    assert sapwood.apply(repo=project.root)["run"] == second

    project.clean(second, branches=True)
    assert (refs(project, "heads/sapwood"), refs(project, "sapwood")) == ([f"sapwood/{third}"], [])
    assert not list(project.root.glob(".sapwood/runs/*"))


@pytest.mark.parametrize("use", ["checked out", "in a worktree", "added to", "bisected"])
def test_a_branch_that_the_user_has_taken_up_always_stays(project, use):
    branch = f"sapwood/{project.runs[1]}"
    if use == "in a worktree":
        project.git("worktree", "add", "../elsewhere", branch)
    else:
        project.git("switch", branch)
    if use == "added to":
        project.git("commit", "--allow-empty", "-m", "Mine")
        project.git("switch", "main")
    elif use == "bisected":
        project.git("bisect", "start")
        project.git("checkout", "--detach", "main")
    found = project.clean(keep=0, branches=True)
    assert [each["branch"] for each in found["branches"] if each["kept"]] == refs(project, "heads/sapwood") == [branch]
    assert found["runs"] == project.runs


def test_refs_without_a_record_and_broken_records_go_only_when_chosen(project):
    first, second, third = project.runs
    folder, other = Runs(project.root).folder, project.root.parent / "other"
    # The first is another worktree's, the second is broken, and the third was deleted by hand.
    project.git("worktree", "add", "--detach", other)
    shutil.move(folder / first, Runs(other).state_folder() / "runs")
    (folder / second / "run.db").write_text("Not a database. " * 100)
    shutil.rmtree(folder / third)
    every_ref = project.git("for-each-ref")
    assert [each["run"] for each in project.clean()["left"]] == [second, third]
    assert project.git("for-each-ref") == every_ref
    assert project.clean(keep=1)["runs"] == [third]
    assert project.clean(keep=0, branches=True)["runs"] == [second]
    assert {ref.partition("/")[0] for ref in refs(project, "sapwood")} == {first}
    assert len(refs(project, "heads/sapwood")) == 3


def test_leftovers_go_once_settled_and_no_link_is_followed(project, tmp_path):
    state, mine = project.root / ".sapwood", tmp_path / "home/data.csv"
    mine.write_text("Mine.")
    stale = [state / "runs/.20260101-000000-00000", state / "scratch-old"]
    for path in (*stale, state / "scratch-starting"):
        path.mkdir()
        (path / "link").symlink_to(mine.parent)
    (state / "runs" / project.runs[0] / "work").symlink_to(mine.parent)
    for name in ("admitted-ab.123", "admitted-ab.json", "notes.txt"):
        (state / name).write_text("{}")
    for path in (*stale, *state.glob("*.*")):
        age(path, 1)
    assert len(project.clean()["removed"]) == 4
    left = {".gitignore", "runs", "scratch-starting", "admitted-ab.json", "notes.txt"}
    assert ({path.name for path in state.iterdir()}, mine.read_text()) == (left, "Mine.")
    assert sorted(path.name for path in state.glob("runs/*")) == project.runs


def test_compared_runs_are_counted_apart_and_safe_while_their_comparison_lives(project, tmp_path):
    def meddle(text):
        if text.startswith("== 2/2"):
            during.append(project.clean(keep=0, compared=True, branches=True))

    during = []
    flags = {"agents": "tune", "policies": "linear", "seeds": 1, "attempts": 1}
    found = sapwood.compare([".", "classifier"], repo=project.root, progress=meddle, **flags)
    compared = [run["run"] for run in found["runs"]]
    assert (during[0]["runs"], during[0]["left"][3]["run"], during[0]["left"][3]["live"]) == ([], compared[0], True)
    for roots in ([project.root, tmp_path / "home"], [project.root / ".sapwood/compare/classifier", tmp_path]):
        with batch(roots):
            assert len(project.clean(keep=0, compared=True, dry_run=True)["runs"]) == 1
    assert project.clean(keep=3)["runs"] == []
    assert project.clean(keep=0, compared=True, branches=True)["runs"] == compared
    assert not [ref for ref in refs(project, "sapwood") if "compare" in ref]
    assert [run["run"] for run in sapwood.runs(repo=project.root)] == project.runs


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"run": "2"}, "Several runs"),
        ({"run": ""}, "no run"),
        ({"run": "../..", "keep": 0}, "no run"),
        ({"older_than": "30"}, "with its unit"),
        ({"older_than": "soon"}, "with its unit"),
        ({"older_than": "-1d"}, "with its unit"),
        ({"keep": -1}, "0 or more"),
        ({"keep": False}, "0 or more"),
        ({"branches": True}, "only with its run"),
        ({"compared": True}, "--older-than or --keep"),
    ],
)
def test_bad_input_removes_nothing(project, flags, message):
    before = files(project)
    with pytest.raises(sapwood.UsageError, match=message):
        project.clean(**flags)
    assert files(project) == before


def test_a_repository_with_no_runs_stays_as_it_is(tmp_path):
    project = Project(tmp_path)
    assert sapwood.clean(repo=project.root, keep=0)["bytes"] == 0
    assert not (project.root / ".sapwood").exists()
