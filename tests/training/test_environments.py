"""`sapwood env compile` and `check`, through the real command."""

import json
import tomllib

import pytest

import sapwood
from sapwood.training.environments.judge import Problem, is_problem
from sapwood.training.environments.judge_grader import matches
from testbed.project import SECRET, Project
from testbed.server import Server, call, error
from tests.execution.evaluation.support import served, seven
from tests.training.support import DOUBLE, problem

# Any multiple of the input is right, and scores its factor.
VALIDATOR = """\
import sys

given, got = int(open(sys.argv[1]).read()), sys.stdin.read().strip()
assert sys.argv[4:] == ["all", "group"]
if not got.isdigit() or int(got) % given:
    sys.exit(43)
open(sys.argv[3] + "score.txt", "w").write(str(int(got) // given))
sys.exit(42)
"""


def package(folder, meta, files=None):
    layout = {"statement.md": None, "solution.py": None, "problem_statement/problem.en.tex": "Double it."}
    return problem(folder, layout | {"problem.yaml": meta} | (files or {}), "data/")


@pytest.mark.parametrize(
    ("output", "answer", "flags", "right"),
    [
        (b"Yes  1\r\n", b"yes 1", "", True),
        (b"Yes", b"yes", "case_sensitive", False),
        (b"a  b\n", b"a b\n", "space_change_sensitive", False),
        (b"1 2", b"1", "", False),
        (b"1.0", b"1", "", False),
        (b"3.14000000e-2", b"0.0314", "float_tolerance 1e-9", True),
        (b"1001", b"1000", "float_relative_tolerance 0.01", True),
        (b"1001", b"1000", "float_absolute_tolerance 0.01", False),
        (b"0.005", b"0", "float_relative_tolerance 0.01", False),
        (b"0.005", b"0", "float_tolerance 0.01", True),
        (b"nan", b"1", "float_tolerance 9", False),
        (b"1_0", b"10", "float_tolerance 9", False),
    ],
)
def test_the_default_validator(output, answer, flags, right):
    assert matches(output, answer, flags.split()) == right


@pytest.mark.parametrize(
    ("meta", "files", "said"),
    [
        ("name: [", {}, r"problem\.yaml can't be read"),
        ("validation: custom interactive", {}, "not interactive"),
        ("validation: custom", {}, "holds no program"),
        ("validator_flags: float_tolerance", {}, r"problem\.yaml: the default validator"),
        ("", {"data/secret/test_group.yaml": "output_validator_args: [odd]"}, r"test_group\.yaml: .*'odd'"),
        ("", {"data/secret/3.ans": None}, r"3\.in has no answer"),
        ("", {"data/secret/3.in": "1\n"}, "5 distinct secret cases"),
        ("", {"problem_statement/problem.en.tex": None}, "no statement"),
    ],
)
def test_a_broken_package_is_named_with_its_cause(tmp_path, meta, files, said):
    with pytest.raises(sapwood.UsageError, match=said):
        Problem(package(tmp_path, meta, files))


def test_a_repository_with_in_files_and_no_answers_is_no_problem(tmp_path):
    for name in ("solution.py", "config.h.in", "requirements.in"):
        (tmp_path / name).touch()
    assert not is_problem(tmp_path) and is_problem(problem(tmp_path))


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"evaluate": {"setup": "true"}}, "evaluate.setup"),
        ({"evaluate": {"server": {"base_url": "SERVER", "model": "m", "key_env": "HOME"}}}, "evaluate.server"),
        ({"executor": {"command": None, "model": "m", "base_url": "SERVER"}}, "executor.base_url"),
        ({"sandbox": {"env": ["HOME"]}}, "sandbox.env"),
    ],
)
def test_a_source_may_not_choose_where_keys_go(tmp_path, settings, key):
    with Server(lambda _: error(400)) as server:
        own = json.loads(json.dumps(settings).replace("SERVER", server.url))
        source = Project(tmp_path, {"best/solution.py": "VALUE = 5\n"}, files={"reference": "best"}, **own)
        [row] = sapwood.compile_environments(source.root, tmp_path / "envs")["environments"]
    assert f"sets {key}," in row["reason"] and not server.requests


def test_a_batch_of_problems_goes_on_past_its_bad_ones(tmp_path):
    user = Project(tmp_path)
    linked = problem(tmp_path / "linked")
    (linked / "baseline.py").symlink_to(user.root / "notes.txt")
    wrong = problem(tmp_path / "wrong", {"solution.py": "n = int(input())\nprint(2 * n if n != 2 else 0)\n"})
    triple = '#include <stdio.h>\nint main() { int n; scanf("%d", &n); printf("%d", 3 * n); }'
    files = {"output_validators/check/main.py": VALIDATOR, "submissions/accepted/a.c": triple}
    files["data/testdata.yaml"] = "output_validator_flags: group"
    scored = package(tmp_path / "scored", "type: scoring\nvalidation: custom score\nvalidator_flags: all", files)
    solved = problem(tmp_path / "solved", {"baseline.py": f"{DOUBLE}# Already right.\n"})
    found = user.json("env", "compile", linked, "absent", wrong, solved, scored, "-o", tmp_path / "envs", code=2)
    rows = {row["environment"]: row for row in found["environments"]}
    assert "baseline.py is a link" in rows["linked"]["reason"]
    assert "absent is not a folder" in rows["absent"]["reason"]
    assert "solution.py: The reference passes only" in rows["wrong"]["reason"]
    assert rows["solved"]["reason"].startswith("No headroom") and "teacher" not in rows["solved"]["reason"]
    assert (rows["scored"]["baseline"], rows["scored"]["reference"]) == (0, 3)
    assert [path.name for path in (tmp_path / "envs").iterdir()] == ["scored"]


def test_check_admits_an_ordinary_task_and_says_why_not(tmp_path):
    noisy = "import os\nVALUE = int(os.environ['SAPWOOD_SEED']) % 2 * 10 - 4.9\n"
    # It scores only where it can't see itself.
    good = "import os\nVALUE = 5 * (not os.path.exists('best/solution.py'))\n"
    references = {"good": good, "flat": "VALUE = 1.0\n", "noisy": noisy, "broken": "oops(\n"}
    for name, code in references.items():
        user = Project(tmp_path / "all", {"best/solution.py": code}, name=name, files={"reference": "best"})
    Project(tmp_path / "all", {"best/eval.py": "print(9)"}, name="cheat", files={"reference": "best"})
    Project(tmp_path / "all", name="none")
    rows = {row["environment"]: row for row in user.json("env", "check", "..", code=2)["environments"]}
    assert (rows["good"]["baseline"], rows["good"]["reference"]) == (1001.125, 1005.125)
    assert "beside the hidden files" in rows["good"]["notes"][0]
    assert rows["flat"]["reason"].startswith("No headroom")
    assert rows["noisy"]["reason"].startswith("No headroom")
    assert rows["broken"]["reason"].startswith("The reference fails")
    assert "SyntaxError" in rows["broken"]["reason"]
    assert "eval.py is protected" in rows["cheat"]["reason"]
    assert "names no reference" in rows["none"]["reason"]


def test_check_reaches_the_evaluators_model_server_and_counts_its_tokens(tmp_path):
    with Server(seven) as server:
        project = served(tmp_path, server.url, files={"reference": "best"})
        project.write({"best/solution.py": "VALUE = 3\n"})
        [row] = project.json("env", "check", ".")["environments"]
    assert (row["baseline"], row["reference"], row["tokens"]) == (7, 21, server.tokens)


PRODUCE = """\
import os, double
numbers = open(f"cases/{os.environ['SAPWOOD_SPLIT']}.in").read().split()
assert not os.path.exists("cases/test.ans")
print(*(double.of(int(n)) for n in numbers), file=open("out.txt", "w"))
"""
GRADE = """\
import sys
pairs = list(zip(open("out.txt").read().split(), open(f"cases/{sys.argv[1]}.ans").read().split()))
print("right:", sum(a == b for a, b in pairs) / len(pairs))
"""


def test_a_teacher_turns_a_repository_into_a_task_and_repairs_its_drafts(tmp_path):
    user, source = Project(tmp_path), tmp_path / "library"
    source.mkdir()
    for path, text in {"double.py": "def of(n):\n    return n + 2\n", ".env": f"KEY={SECRET}"}.items():
        (source / path).write_text(text)
    files = {"produce.py": PRODUCE, "grade.py": GRADE, "cases/dev.in": "1 2", "cases/dev.ans": "2 4"}
    files |= {"cases/test.in": "3 4", "cases/test.ans": "6 8"}
    draft = {"metric": "right", "direction": "maximize", "dev": "python grade.py dev", "test": "python grade.py test"}
    draft |= {"produce": "python produce.py", "edit": ["double.py"], "hide": ["cases/test.ans"]}
    draft |= {"inputs": ["cases/test.in"], "files": [{"path": path, "content": text} for path, text in files.items()]}
    replies = [{"goal": "Double numbers."}, draft | {"produce": "python absent.py"}, draft]
    for body in ("n * two", "n * 2"):
        replies.append({"files": [{"path": "double.py", "content": f"def of(n):\n    return {body}\n"}]})
    widening = Project(tmp_path, name="widening", sandbox={"network": True})
    with Server(lambda _: call("submit", **replies.pop(0))) as server:
        found = user.json("env", "compile", widening.root, source, "-o", tmp_path / "envs", *server.flags, code=2)
    refused, built = found["environments"]
    assert "sandbox.network" in refused["reason"]
    assert (built["reason"], built["baseline"], built["reference"], built["notes"]) == (None, 0, 1, [])
    assert "can't open file" in server.requests[2].raw
    assert "NameError" in server.requests[4].raw
    assert SECRET not in server.sent()
    task = tomllib.loads((tmp_path / "envs/library/sapwood.toml").read_text())
    assert (task["goal"], task["executor"]) == ("Double numbers.", {})
    assert sorted(path.name for path in source.iterdir()) == [".env", "double.py"]


def test_a_teacher_solves_a_problem_with_no_solution_and_a_source_may_name_nothing_outside(tmp_path):
    user = Project(tmp_path)
    (tmp_path / "private").write_text(SECRET)
    prying = Project(tmp_path, name="prying", evaluate={"dev": f"cat {tmp_path}/private; exit 1"})
    unsolved = problem(tmp_path / "unsolved", {"solution.py": None})
    with Server(lambda _: call("submit", files=[{"path": "solution.py", "content": DOUBLE}])) as server:
        found = user.json("env", "compile", prying.root, unsolved, "-o", tmp_path / "envs", *server.flags, code=2)
    refused, built = found["environments"]
    assert "a path outside it" in refused["reason"] and SECRET not in refused["reason"]
    assert (built["reason"], built["reference"]) == (None, 1)
