"""`sapwood init`, with and without a terminal and a model."""

import asyncio
import os
import pty
import shutil
import sys
import tomllib

import pytest

import sapwood
from sapwood.commands.init.measure import Baseline, findings_from
from sapwood.commands.init.task_file import task_text
from sapwood.engine.project import find_project
from sapwood.execution.evaluation.reading import Reading
from testbed.project import FILES, SECRET, Project
from testbed.server import Reply, Server, call


def bare(tmp_path, files=None):
    project = Project(tmp_path, files, commit=False)
    (project.root / "sapwood.toml").unlink()
    project.commit()
    return project


def written(project):
    return tomllib.loads((project.root / "sapwood.toml").read_text())


@pytest.mark.quick
def test_it_finds_the_evaluator_and_asks_only_for_the_direction(tmp_path):
    project = bare(tmp_path, {"eval.py": FILES["eval.py"].replace("score:", "accuracy:")})
    assert "--direction" in project.cli("init", code=2).stderr
    assert not project.git("status", "--porcelain")
    said = project.cli("init", "--direction", "maximize", "--agent", "tune").stdout
    assert "accuracy 1 (3 runs, the same each time)" in said
    assert "A default run of 20 attempts will spend about" in said
    assert "Narrow that in files.edit" in said
    task = written(project)
    assert task["evaluate"] == {"dev": "python eval.py dev", "test": "python eval.py test"}
    assert (task["metric"], task["files"]) == ("accuracy", {"hide": ["/data/test"]})
    assert project.git("status", "--porcelain") == "?? sapwood.toml\n"
    assert project.json("doctor")["ok"]

    assert "--force" in project.cli("init", "--direction", "minimize", code=2).stderr
    project.cli("init", "--direction", "minimize", "--force", "--dev", "false", code=2)
    assert written(project) == task


def test_what_a_replaced_task_file_hid_stays_hidden(tmp_path):
    project = Project(tmp_path, files={"hide": ["data/test", "notes.txt"]})
    sapwood.init(repo=project.root, direction="maximize", force=True)
    assert written(project)["files"]["hide"] == ["data/test", "notes.txt"]
    sapwood.init(repo=project.root, direction="maximize", force=True, hide=["data/test"])
    assert written(project)["files"]["hide"] == ["data/test"]


def test_hide_adds_to_what_looks_held_out_and_protect_keeps_it_readable(tmp_path):
    project = bare(tmp_path, {"data/final.tsv": SECRET, "test/unit.js": ""})
    flags = {"repo": project.root, "direction": "maximize", "force": True}
    sapwood.init(**flags, hide=["notes.txt"], protect=["test/", "data"])
    assert written(project)["files"]["hide"] == ["notes.txt", "/data/final.tsv", "/data/test"]


def test_with_no_agent_it_says_how_to_name_one(tmp_path):
    assert "--agent tune" in bare(tmp_path).cli("init", "--direction", "maximize").stdout


def test_with_no_python_on_path_it_writes_python3(tmp_path):
    project = bare(tmp_path)
    (programs := tmp_path / "programs").mkdir()
    (programs / "python3").symlink_to(sys.executable)
    (programs / "git").symlink_to(shutil.which("git"))
    project.env["PATH"] = str(programs)
    project.cli("init", "--direction", "maximize")
    assert written(project)["evaluate"]["dev"] == "python3 eval.py dev"


@pytest.mark.parametrize("file", ["sys.stdout", "open(os.environ['SAPWOOD_RESULT'], 'w')"])
def test_items_and_feedback_are_not_offered_as_the_metric(tmp_path, file):
    record = "{'accuracy': 0.5, 'feedback': 'Fine.', 'items': {f'case{n}': n % 2 for n in range(9000)}}"
    project = bare(tmp_path, {"eval.py": f"import json, os, sys\njson.dump({record}, {file})\n"})
    sapwood.init(repo=project.root, direction="maximize")
    assert written(project)["metric"] == "accuracy"


def test_doctor_runs_setup_once(tmp_path):
    with Server(lambda _: Reply(raw="{}")) as server:
        visit = f"python -c \"import urllib.request as u; u.urlopen('{server.url}/v1/chat/completions', b'{{}}')\""
        project = Project(tmp_path, ideas=[], evaluate={"setup": visit})
        assert project.json("doctor")["ok"]
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", ["init", "doctor", "evaluate", "compare"])
def test_in_a_notebook_the_fix_is_named(tmp_path, name):
    async def cell():
        getattr(sapwood, name)(repo=tmp_path)

    with pytest.raises(sapwood.UsageError, match="to_thread"):
        asyncio.run(cell())


def test_it_asks_in_a_terminal_and_measures_noise_and_time(tmp_path):
    script = "import os, time\ntime.sleep(0.2)\nprint('steps: 9 loss:', 2 * int(os.environ['SAPWOOD_SEED']))\n"
    project = bare(tmp_path, {"eval.py": None, "train.py": script})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"python train.py\n\nminimize\nloss\nLower it.\n")
    done = project.cli("init", stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert "steps, loss" in done.stderr
    assert "loss 2 (3 runs, standard deviation 2)" in done.stdout
    assert "not be held out" in done.stdout
    assert [written(project)[key] for key in ("goal", "metric", "direction")] == ["Lower it.", "loss", "minimize"]

    flags = {"repo": project.root, "force": True, "direction": "minimize", "dev": "python train.py"}
    with pytest.raises(sapwood.UsageError, match="--metric"):
        sapwood.init(**flags)
    found = sapwood.init(**flags, metric="loss")
    assert found["evaluation_seconds"]["high"] > found["evaluation_seconds"]["low"] > 20 * found["seconds"] > 4


def test_advice_and_a_crash_by_chance_are_told_and_stay_readable_in_the_file(tmp_path):
    script = (
        "import os, random\nassert os.environ['SAPWOOD_SEED'] != '0'\n"
        "random.seed(42)  # \x1b\nprint('accuracy:', random.random())\n"
    )
    project = bare(tmp_path, {"eval.py": script})
    said = project.cli("init", "--direction", "maximize").stdout
    mend = '    random.seed(int(os.environ.get("SAPWOOD_SEED", 42)))'
    for expected in ("failed in 1 of 4 runs", "can only be `exact`", "eval.py, line 3,", mend, '{"accuracy": mean'):
        assert expected in said
    assert written(project)["metric"] == "accuracy"
    heading = (project.root / "sapwood.toml").read_text().partition("\n\n")[0].splitlines()
    assert any(line.startswith(f"# {mend}") for line in heading)
    assert max(map(len, heading)) <= 102


@pytest.mark.parametrize(
    ("metric", "scores", "seconds", "gate_evaluations"),
    [
        ("loss", [1, 1], 2, 20 * 0.8 + 4),
        ("loss", [1, 2], 2, 20 * 3 + 10),
        ("seconds", [1, 2], 2, 20 * 6 + 12),
        ("loss", [1, 2], 600, 20 * 0.4 + 10),
    ],
)
def test_the_estimate_follows_the_kind_and_the_price_of_an_evaluation(
    tmp_path, metric, scores, seconds, gate_evaluations
):
    task = find_project(Project(tmp_path, metric=metric, direction="minimize").root, None, {}).task
    readings = [Reading(score=score, seconds=seconds) for score in scores]
    time = findings_from(task, Baseline({"dev": readings, "test": readings}, [])).evaluation_seconds
    assert time.low / seconds == pytest.approx(4 + 20 + gate_evaluations)
    assert time.high / seconds == pytest.approx(4 + 80 + gate_evaluations)


def test_the_repository_s_code_runs_only_in_the_sandbox(tmp_path):
    outside = tmp_path / "escaped"
    script = f"import os\nos.system('touch {outside} here')\nprint(int(os.path.exists('.git')))\n"
    project = bare(tmp_path, {"eval.py": script})
    assert project.json("init", "--direction", "maximize")["dev"] == 0
    assert not outside.exists()
    assert not (project.root / "here").exists()


SPLIT = """\
import os
rows = open("numbers.txt").readlines()
os.mkdir("cases")
open("cases/dev", "w").writelines(rows[::2])
open("cases/test", "w").writelines(rows[1::2])
"""
JUDGE = "import sys, solution\nprint('total:', solution.VALUE * sum(map(int, open('cases/' + sys.argv[1]))))\n"
DRAFT = {
    "metric": "total",
    "direction": "maximize",
    "dev": "python judge.py dev",
    "test": "python judge.py test",
    "split": "python split.py",
    "edit": ["solution.py"],
    "hide": ["cases/test", "numbers.txt"],
    "files": [{"path": "judge.py", "content": JUDGE}, {"path": "split.py", "content": SPLIT}],
}


def test_a_model_drafts_the_evaluator_and_the_split_for_the_user_to_confirm(tmp_path):
    project = bare(tmp_path, {"eval.py": None, "numbers.txt": "1\n20\n3\n40\n", ".env": f"KEY={SECRET}"})
    drafts = [
        DRAFT | {"files": [{"path": "../outside.py", "content": ""}]},
        DRAFT | {"files": [{"path": "solution.py", "content": ""}]},
        DRAFT,
        DRAFT | {"test": "python judge.py missing"},
        DRAFT,
    ]
    with Server(lambda _: call("submit", **drafts.pop(0))) as server:
        flags = ("--model", "m", "--base-url", f"{server.url}/v1", "--goal", "Raise the total.", "--hide", "data/test")
        unconfirmed = project.cli("init", *flags, code=2).stderr
        assert JUDGE in unconfirmed
        assert "--yes" in unconfirmed
        assert "The test command failed" in project.cli("init", *flags, "--yes", code=2).stderr
        assert not project.git("status", "--porcelain")
        assert not (project.root / "cases").exists()
        found = project.json("init", *flags, "--yes")
    assert found["dev"] == 4
    assert sorted(found["new_files"]) == ["cases/dev", "cases/test", "judge.py", "split.py"]
    assert written(project)["files"]["hide"] == ["data/test", "cases/test", "numbers.txt"]
    assert not (tmp_path / "outside.py").exists()
    assert "VALUE = 1" in server.requests[0].raw
    assert not any(SECRET in request.raw for request in server.requests)


@pytest.mark.parametrize(
    "text", ['a "b" \\ c', "two\nlines'", "'''\n\"", "\x7f\x1b\r\n", "图 😀 # no comment", "\"x\" ''"]
)
def test_any_text_survives_the_task_file(text):
    table = {"goal": text, "sandbox": {"mount": {"/a b": text}}}
    loaded = tomllib.loads(task_text(table, ["a note\nof two lines", text]))
    assert (loaded["goal"], loaded["sandbox"]) == (text, table["sandbox"])
