import json
import os
import shutil
import subprocess
import tomllib

import pytest

import sapwood
from sapwood import examples
from sapwood.errors import UsageError
from sapwood.examples import EXAMPLES, HOME, copy_example, originals_of
from testbed.project import BIN, Project

MODEL_FREE = ["architecture", "circles", "classifier", "competition", "optimizer", "speedup"]
# Sixteen circles that touch, in numbers that floats hold exactly, and ten small ones in their gaps.
PACKING = [f"{x / 8} {y / 8} 0.125" for x in (1, 3, 5, 7) for y in (1, 3, 5, 7)]
PACKING += [f"{x / 4} {y / 4} 0.03125" for x in (1, 2, 3) for y in (1, 2, 3)] + ["0.25 0.03125 0.015625"]


def task(folder):
    return tomllib.loads((folder / "sapwood.toml").read_text())


@pytest.fixture
def run(tmp_path):
    """Run one of an example's commands, on a copy with these files written over it."""

    def run(name, step, files):
        if not (folder := tmp_path / name).exists():
            copy_example(name, folder)
        for path, text in files.items():
            (folder / path).write_text(text)
        env = {"PATH": f"{BIN}{os.pathsep}{os.defpath}", "PYTHONDONTWRITEBYTECODE": "1"}
        command = task(folder)["evaluate"][step].replace("python", "python -S")
        return subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)

    return run


def refusal(done):
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


@pytest.mark.parametrize("name", MODEL_FREE)
def test_an_example_is_admitted_with_headroom_on_its_final_split(tmp_path, name):
    copy_example(name, tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (found,) = sapwood.check_environments(tmp_path)["environments"]
    assert found["split"] == "final"
    assert found["gain"]["low"] > 0.01 * found["baseline"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_has_a_readme_and_keeps_every_installed_one_from_its_agents(name):
    assert (HOME / name / "README.md").is_file()
    goal = task(HOME / name)["goal"] + " Try small changes first."
    assert set(originals_of(goal, lambda _: False)) == {HOME / each for each in EXAMPLES}
    assert originals_of("Raise the score.", lambda _: False) == []


def test_candidate_code_reads_no_installed_answers_or_reference(tmp_path):
    project = Project(tmp_path, {"text/test.txt": "Kept"}, files={"hide": ["text"]}, sandbox={"read": [str(HOME)]})
    secrets = "*/reference/* */text/test.txt competition/private/*"
    project.set_task(evaluate={"dev": f"cd {HOME}; cat __init__.py > /dev/null && cat {secrets} | wc -c"})
    assert project.json("eval", "--split", "dev")["dev"] == 0


def test_bytecode_is_not_copied(tmp_path, monkeypatch):
    (tmp_path / "speedup/__pycache__").mkdir(parents=True)
    (tmp_path / "speedup/__pycache__/primes.pyc").touch()
    (tmp_path / "speedup/primes.py").touch()
    monkeypatch.setattr(examples, "HOME", tmp_path)
    copy_example("speedup", tmp_path / "copy")
    assert os.listdir(tmp_path / "copy") == ["primes.py"]


@pytest.mark.quick
def test_an_unknown_name_or_a_used_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"\n  circles +Pack 26 circles .* radii\.\n  classifier +Raise"):
        copy_example("..", tmp_path)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        copy_example("speedup", tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("folder", "count"), [("classifier/data/images", 1797), ("optimizer/text", 158), ("architecture/text", 158)]
)
def test_nothing_is_in_two_splits(folder, count):
    lines = [line for file in (HOME / folder).iterdir() for line in file.read_text().splitlines()]
    assert len(set(lines)) == len(lines) == count


def test_missing_predictions_fail(run):
    assert "Expected 497 predictions" in refusal(run("classifier", "dev", {"predictions.txt": "7\n"}))


@pytest.mark.parametrize("step", ["check", "dev", "test", "final"])
def test_the_speedup_takes_right_answers_only(run, step):
    sieve = (HOME / "speedup/reference/primes.py").read_text()
    wrong = sieve.replace("count(1)", "count(1) - (limit > 40)")
    assert "but the answer is" in refusal(run("speedup", step, {"primes.py": wrong}))


def test_the_speedup_takes_no_score_from_the_candidate(run):
    refusal(run("speedup", "dev", {"primes.py": "print('seconds: 0.0')\nraise SystemExit"}))


@pytest.mark.parametrize(
    "code",
    [
        "import network",
        "from os import environ",
        "FRAME = abs.__self__",
        "OPEN = __builtins__['open']",
        "while True: pass",
        "SEEN = []",
        "def count():\n    global STEP",
    ],
)
def test_an_optimizer_is_arithmetic_alone(run, code):
    assert "may hold only arithmetic" in refusal(run("optimizer", "dev", {"optimizer.py": code}))


@pytest.mark.parametrize("call", ["print('steps: 1')", "open('text/test.txt')", "__import__('os')"])
def test_an_optimizer_has_no_way_to_print_or_read(run, call):
    assert "NameError" in refusal(run("optimizer", "dev", {"optimizer.py": call}))


def test_an_optimizer_that_diverges_has_no_score(run):
    trainer = (HOME / "optimizer/train.py").read_text().replace(", 1000", ", 20")
    rule = "def update(weight, gradient, step, is_embedding, a, b):\n    return 1e999 - 1e999, a, b"
    done = run("optimizer", "dev", {"optimizer.py": rule, "train.py": trainer})
    assert "did not reach" in done.stderr
    assert done.returncode == 1
    assert "steps:" not in done.stdout


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ({"peek": ["embed", 27, 0]}, "KeyError: 0"),
        ({"peek": ["embed", 27, -1]}, "KeyError: -1"),
        ({"narrow": ["embed", 1, 1]}, "must have width 27"),
        ({"trained": ["add", [0.5] * 27]}, "TypeError"),
        ({"idle": ["embed", 4, 1], "logits": ["embed", 27, 1]}, "No later layer uses idle"),
    ],
)
def test_an_architecture_sees_only_the_past_and_brings_no_weights(run, graph, cause):
    assert cause in refusal(run("architecture", "dev", {"graph.json": json.dumps(graph)}))


def test_an_architecture_pays_for_its_size_in_steps(run):
    graph = {"letter": ["embed", 200, 1], "logits": ["linear", 27, "letter"]}
    feedback = json.loads(run("architecture", "dev", {"graph.json": json.dumps(graph)}).stdout)["feedback"]
    assert f" {5_000_000 // (40 + 200 + 1 + 40 + 27 * 200)} steps" in feedback


@pytest.mark.quick
def test_circles_may_touch(run):
    assert run("circles", "dev", {"packing.txt": "\n".join(PACKING)}).stdout == "radii: 2.296875\n"


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ([], "but got 25"),
        ([PACKING[0], "0.5 0.01 0.001"], "but got 27"),
        (["nan 0.125 0.125"], "three finite numbers"),
        (["0.125 0.125 nan"], "three finite numbers"),
        (["0.125 0.125 inf"], "three finite numbers"),
        (["0.125 -inf 0.125"], "three finite numbers"),
        (["0.125 0.125 1e999"], "three finite numbers"),
        (["0.125 0.125"], "three finite numbers"),
        (["radii: 3 0"], "three finite numbers"),
        (["0.125 0.125 -0.125"], "above 0"),
        (["0.125 0.125 0"], "above 0"),
        (["0.12499999999999999 0.125 0.125"], "leaves the unit square"),
        (["5 5 0.125"], "leaves the unit square"),
        (["0.12500000000000003 0.125 0.125"], "Circles 1 and 5 overlap"),
        ([PACKING[1]], "Circles 1 and 2 overlap"),
    ],
)
def test_a_bad_packing_is_refused(run, first, cause):
    assert cause in refusal(run("circles", "dev", {"packing.txt": "\n".join(first + PACKING[1:])}))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("id,minutes\n", "", "header"),
        ("id,minutes", "minutes,id", "header"),
        ("\n600,30", "\n600,30,1", "two columns"),
        ("\n600,30", "", "one row for each id"),
        ("\n600,30", "\n600,30\n600,31", "one row for each id"),
        ("\n600,30", "\n601,30", "one row for each id"),
        ("\n600,30", "\n7,30", "one row for each id"),
        ("\n600,30", "\n600,", "must be a number"),
        ("\n600,30", "\n600,nan", "from 0 to 1440"),
        ("\n600,30", "\n600,inf", "from 0 to 1440"),
        ("\n600,30", "\n600,-1", "from 0 to 1440"),
    ],
)
def test_a_malformed_submission_is_refused(run, old, new, cause):
    sample = (HOME / "competition/data/sample_submission.csv").read_text()
    assert cause in refusal(run("competition", "dev", {"submission.csv": sample.replace(old, new)}))


def test_a_submission_is_scored_by_id_on_its_split_alone(run):
    _, *answers = (line.split(",") for line in (HOME / "competition/private/answers.csv").read_text().split())
    rows = [f"{key},{float(minutes) + 2 * (split == 'test')}" for key, minutes, split in reversed(answers)]
    files = {"submission.csv": "\n".join(["id,minutes", *rows])}
    scores = [float(run("competition", split, files).stdout.removeprefix("mae:")) for split in ("dev", "test", "final")]
    assert scores == pytest.approx([0, 2, 0])


def test_the_competitions_script_makes_its_data(tmp_path):
    shutil.copytree(HOME / "competition", tmp_path, dirs_exist_ok=True)
    for file in (files := list(tmp_path.glob("*/*.csv"))):
        file.unlink()
    subprocess.run([BIN / "python", "-S", "private/make_data.py"], cwd=tmp_path, check=True)
    assert len(files) == 4
    for file in files:
        assert file.read_text() == (HOME / "competition" / file.relative_to(tmp_path)).read_text()
