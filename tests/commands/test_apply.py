"""What `apply` puts into the working tree is what was measured, or it says why not."""

import json
import shutil
import subprocess

import pytest

from testbed.project import BIN, Project, set_value
from tests.commands.support import FINAL, bad_on_final

SUM = {
    "a.txt": "1\n",
    "sub/b.txt": "1\n",
    "solution.py": "VALUE = int(open('a.txt').read()) + int(open('sub/b.txt').read())\n",
}


def two_merges(tmp_path, **task):
    project = Project(tmp_path, SUM, ideas=["echo 5 > a.txt", "echo 5 > sub/b.txt"], files={"edit": ["*.txt"]}, **task)
    assert project.run()["gain"]["value"] == 8
    return project


def contents(project):
    return [
        path.read_text() if path.is_file() else None for path in (project.root / "a.txt", project.root / "sub/b.txt")
    ]


def test_a_conflict_with_any_merge_leaves_every_file_alone(tmp_path):
    project = two_merges(tmp_path)
    for path, text in (("a.txt", "2\n"), ("sub/b.txt", "2\n"), ("a.txt", None)):
        (project.root / path).unlink()
        project.write({path: text})
        project.commit()
        before = contents(project)
        for flags in ([], ["--force"]):
            assert path in project.cli("apply", *flags, code=2).stderr
        assert contents(project) == before
        project.git("reset", "-q", "--hard", "HEAD~")
    # Either step may be in place already.
    for path in ("a.txt", "sub/b.txt"):
        project.write({path: "5\n"})
        assert project.json("apply")["moved"] == []
        assert contents(project) == ["5\n", "5\n"]
        project.git("reset", "-q", "--hard")


def test_a_later_merge_that_undoes_an_applied_one_is_applied_too(tmp_path):
    project = Project(tmp_path, SUM, ideas=["echo 5 > sub/b.txt; echo 0 > a.txt"], files={"edit": ["*.txt"]})
    project.run()
    project.cli("apply")
    project.cli("steer", "add", "Put a back")
    project.set_ideas([], unplanned="echo 1 > a.txt")
    project.json("resume")
    assert project.json("apply")["files"] == ["a.txt"]
    assert contents(project) == ["1\n", "5\n"]


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs a mount namespace")
def test_a_write_that_fails_half_way_is_undone(tmp_path):
    project = two_merges(tmp_path)
    script = f"mount --bind sub sub && mount -o remount,bind,ro sub || exit 9; {BIN / 'sapwood'} apply"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert (done.returncode, contents(project)) == (2, ["1\n", "1\n"]), done.stderr
    assert "nothing was touched" in done.stderr


def test_a_combination_that_was_never_measured_is_named_and_checked(tmp_path):
    check = "test $(cat a.t?t) -le $(cat most.cfg || echo 9) || { echo TOO-LARGE; exit 1; }"
    project = two_merges(tmp_path, evaluate={"check": check})
    found = project.json("apply")
    assert (found["moved"], found["check"]) == ([], None)
    assert "never measured" not in json.dumps(found)
    project.git("reset", "-q", "--hard")

    project.write({"most.cfg": "3\n"})
    refusal = project.cli("apply", code=2).stderr
    assert "never measured" in refusal and "TOO-LARGE" in refusal
    assert contents(project) == ["1\n", "1\n"]
    assert "does NOT pass" in project.cli("apply", "--force").stdout
    assert contents(project) == ["5\n", "5\n"]
    project.git("reset", "-q", "--hard")

    project.write({"most.cfg": "7\n"})
    project.commit()
    found = project.json("apply")
    assert (found["moved"], found["check"]) == (["most.cfg"], "passed")
    assert "never measured" in found["notes"][0]
    assert not [ref for ref in project.git("for-each-ref").splitlines() if "scratch" in ref]


@pytest.mark.parametrize(
    ("code", "task", "word"),
    [("VALUE = -3", {}, "worse"), ("VALUE = 1.2", {"direction": "minimize"}, "worse"), ("1 / 0", {}, "failed")],
)
def test_a_result_that_does_worse_when_measured_afresh_is_refused_and_said_first(tmp_path, code, task, word):
    project = bad_on_final(tmp_path, code, **task)
    run = project.json("status")
    assert word in run["objection"] and run["notes"][0] == run["objection"]
    assert project.closing_words.startswith(run["objection"]) and "sapwood apply" not in project.closing_words
    for command in (["status"], ["tree"], ["show", "best"]):
        assert project.cli(*command).stdout.startswith(run["objection"])
    assert f"DO NOT APPLY: {word}" in project.cli("runs").stdout
    project.cli("report", "-o", tmp_path / "report.md")
    assert "DO NOT APPLY" in (tmp_path / "report.md").read_text().split("\n\n")[1]
    assert word in project.cli("apply", code=2).stderr
    assert project.git("status", "--porcelain") == ""
    assert project.cli("apply", "--force").stdout.startswith(run["objection"])
    assert project.git("status", "--porcelain") == " M solution.py\n"


@pytest.mark.quick
def test_a_result_that_holds_has_no_objection(tmp_path):
    project = Project(tmp_path, {"data/final/offset": "0\n"}, ideas=[set_value(5)], evaluate=FINAL)
    assert project.run()["objection"] is None
    assert project.json("apply")["files"] == ["solution.py"]


@pytest.mark.parametrize("driver", ["ours", "union"])
def test_the_users_merge_drivers_neither_drop_the_change_nor_hide_a_conflict(tmp_path, driver):
    padding = "#\n" * 9
    contents = {"solution.py": f"VALUE = 1\n{padding}", ".gitattributes": f"solution.py merge={driver}\n"}
    project = Project(tmp_path, contents, ideas=["sed -i s/1/5/ solution.py"])
    project.git("config", "merge.ours.driver", "true")
    project.run()
    project.write({"solution.py": f"VALUE = 2\n{padding}"})
    assert "conflicts" in project.cli("apply", code=2).stderr
    project.write({"solution.py": f"VALUE = 1\n{padding}# mine\n"})
    project.cli("apply")
    assert (project.root / "solution.py").read_text() == f"VALUE = 5\n{padding}# mine\n"


def test_an_ignored_file_that_has_changed_makes_a_new_combination_too(tmp_path):
    contents = {".gitignore": "local\n", "local/mode": "good"}
    project = Project(tmp_path, contents, ideas=[set_value(5)], evaluate={"check": "grep good local/mode"})
    project.run()
    assert project.json("apply")["moved"] == []
    project.git("reset", "-q", "--hard")
    project.write({"local/mode": "bad"})
    assert "never measured" in project.cli("apply", code=2).stderr
