"""What `sapwood doctor` says of an evaluator, and how it bears one that crashes by chance."""

import pytest

import sapwood
from sapwood.commands import doctor
from testbed.project import SECRET, Project

IGNORES_SEED = "can only be `exact`"
LACKS_ITEMS = '"items": {'
READ_SEED = "import os, sys\nseed = int(os.environ['SAPWOOD_SEED'])\n"


def details(project):
    """Of dev and of test."""
    found = project.json("doctor", "--agent", "tune")
    assert found["ok"]
    assert all(check.keys() == {"check", "ok", "detail"} for check in found["checks"])
    return [check["detail"] for check in found["checks"] if check["check"] == "baseline"]


def test_a_fixed_seed_is_named_and_the_line_that_is_given_mends_it(tmp_path):
    script = "import random\nimport model\nrandom.seed(42)\nprint('score:', random.random())\n"
    project = Project(tmp_path, {"eval.py": script, "model.py": "SEED = 7\n", "unused.py": "SEED = 8\n"})
    said, _ = details(project)
    mended = 'random.seed(int(os.environ.get("SAPWOOD_SEED", 42)))'
    for expected in (IGNORES_SEED, LACKS_ITEMS, "eval.py, line 3,", "`import os`", mended, "model.py, line 1,"):
        assert expected in said
    assert "unused.py" not in said

    project.write({"eval.py": "import os\n" + script.replace("random.seed(42)", mended)})
    said, _ = details(project)
    assert IGNORES_SEED not in said
    assert LACKS_ITEMS in said


def test_a_seed_in_the_command_or_a_config_is_named(tmp_path):
    command = "python -S eval.py dev --seed 3 run.yaml"
    said, _ = details(Project(tmp_path, {"run.yaml": "lr: 1\nseed: 1337\n"}, evaluate={"dev": command}))
    assert "python -S eval.py dev --seed ${SAPWOOD_SEED:-3} run.yaml" in said
    assert "run.yaml, line 2, fixes a seed at 1337" in said


def test_a_hidden_file_is_never_quoted(tmp_path):
    files = {"eval.py": "if False:\n    import grader\nprint(1)\n", "grader.py": f"SEED = 42  # {SECRET}\n"}
    said, _ = details(Project(tmp_path, files, files={"hide": ["data/test", "grader.py"]}))
    assert "deterministic count" in said
    assert SECRET not in said
    assert "grader" not in said


def test_the_line_for_items_gives_items_and_then_there_is_no_advice(tmp_path):
    project = Project(tmp_path)
    line = next(line for line in details(project)[0].splitlines() if LACKS_ITEMS in line)
    project.write({"eval.py": f"import json\nmean = 0.5\n{line.strip()}\n"})
    assert details(project)[0].endswith(", 2 items")


def test_a_timing_needs_no_items(tmp_path):
    script = f"{READ_SEED}print('seconds:', 1 + seed)\n"
    said, _ = details(Project(tmp_path, {"eval.py": script}, metric="seconds", direction="minimize"))
    assert "\n" not in said


def test_a_slow_evaluator_is_not_run_on_a_second_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "SLOW_SECONDS", 0)
    project = Project(tmp_path, {"eval.py": f"{READ_SEED}assert seed == 0\nprint(1)\n"})
    found = sapwood.doctor(repo=project.root, agent="tune")
    assert found["ok"]
    assert "not run again" in str(found)
    assert IGNORES_SEED not in str(found)


@pytest.mark.parametrize("code", [0, 1])
def test_a_crash_by_chance_is_tried_on_another_seed_and_told(tmp_path, code):
    script = f"{READ_SEED}if seed == 0:\n    print('{SECRET}')\n    sys.exit({code})\nprint('score: 1')\n"
    dev, test = details(Project(tmp_path, {"eval.py": script}))
    assert "dev command failed in 1 of 3 runs" in dev
    assert "test command failed in 1 of 2 runs" in test
    assert SECRET not in dev + test


def test_eval_bears_a_crash_by_chance_and_a_broken_baseline_still_fails(tmp_path):
    project = Project(tmp_path, {"eval.py": f"{READ_SEED}print(seed)\n"})
    first_seed = int(project.json("eval")["dev"])
    project.write({"eval.py": f"{READ_SEED}assert seed != {first_seed}\nprint(1)\n"})
    assert project.json("eval")["dev"] == 1
    project.write({"eval.py": "raise SystemExit(3)\n"})
    assert "exited with code 3" in project.cli("doctor", "--agent", "tune", code=2).stderr
