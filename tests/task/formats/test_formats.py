"""Other tools' tasks, in small folders of each layout, through the real command."""

import shutil
import venv
from pathlib import Path

import pytest

import sapwood
from sapwood.engine.project import find_project
from sapwood.task.blocks import violation
from sapwood.task.formats.runners.run_harbor import steps_of
from testbed.project import SECRET, statuses
from tests.task.formats.support import foreign, needs_mounts, with_ideas

PROGRAM = "# EVOLVE-BLOCK-START\nGUESS = 4.0\n# EVOLVE-BLOCK-END\ndef answer():\n    return GUESS\n"
OPENEVOLVE = {
    "initial_program.py": PROGRAM,
    "config.yaml": "prompt:\n  system_message: |\n    Get near ten.\nevaluator:\n  timeout: 30\n",
    "target.py": "TARGET = 10\n",
    "evaluator.py": """\
import runpy
from openevolve.evaluation_result import EvaluationResult
from target import TARGET

def evaluate(program_path):
    try:
        miss = abs(runpy.run_path(program_path)["answer"]() - TARGET)
    except Exception as error:
        return EvaluationResult(metrics={"combined_score": 0.0, "error": str(error)})
    return EvaluationResult(metrics={"combined_score": -miss}, artifacts={"hint": "aim higher"})
""",
}


def test_an_openevolve_example_runs_and_resumes_from_the_stored_task(tmp_path):
    project = foreign(tmp_path, OPENEVOLVE, "examples/near ten/")
    run = project.run("--task", "examples/near ten", "--agent", "tune", "--attempts", 1)
    assert (run["baseline"]["dev"], run["metric"]) == (-6, "combined_score")
    assert "Get near ten." in run["goal"]
    assert project.git("status", "--porcelain", "--ignored") == "!! .sapwood/\n"
    stored = b"".join(path.read_bytes() for path in project.root.glob(".sapwood/runs/*/*") if path.is_file())
    assert b"run_openevolve.py" in stored
    assert bytes(Path(sapwood.__file__).parent) not in stored
    (project.root / "examples/near ten/evaluator.py").unlink()
    resumed = project.json("resume", "--attempts", 3)
    assert resumed["spent"]["attempts"] == 3
    assert resumed["best"]["dev"] > -6


def test_openevolve_markers_hold_and_a_crash_is_no_score(tmp_path):
    project = foreign(tmp_path, OPENEVOLVE)
    edits = ["s/return GUESS/return 10/", "s|4.0|1 / 0|", "s/4.0/9.0/"]
    with_ideas(project, [f"sed -i.old '{edit}' initial_program.py" for edit in edits])
    run = project.run("--attempts", 3, "--policy", "linear")
    assert statuses(run)[:3] == ["failed", "failed", "merged"]
    assert "EVOLVE-BLOCK" in run["nodes"][1]["reason"]
    assert "division by zero" in run["nodes"][2]["reason"]
    assert run["best"]["dev"] == -1


STAGES = """\
evaluate = lambda path: {"combined_score": 9}
evaluate_stage1 = lambda path: {"a": 0.6}
evaluate_stage2 = lambda path: {"b": 0.8}
evaluate_stage3 = lambda path: {"c": 1.6}
"""


@pytest.mark.parametrize(
    ("evaluator", "config", "expected"),
    [
        (STAGES, "", 0.7),
        (STAGES, "evaluator: {cascade_thresholds: [0.65]}", 0.6),
        (STAGES, "evaluator: {cascade_thresholds: [0.5, 0.5]}", 1.0),
        (STAGES + "evaluate_stage1 = lambda _: dict(a=0.2, ran=True)", "", 2 / 3),
        (STAGES, "evaluator: {cascade_evaluation: false}", 9),
        (
            "evaluate = lambda _: dict(a=1, b=2, size=90, ok=True, note='x')",
            "database: {feature_dimensions: [size]}",
            1.5,
        ),
        ("evaluate = lambda _: dict(combined_score=-0.25, error=0.25)", "", -0.25),
        ("evaluate = lambda _: dict(combined_score=0)", "", 0),
        ("evaluate = lambda _: dict(error=0.0)", "", None),
        (STAGES + "evaluate_stage2 = lambda _: dict(b=0, error='broke')", "", None),
    ],
)
def test_openevolve_results_are_read_as_openevolve_reads_them(tmp_path, evaluator, config, expected):
    project = foreign(tmp_path, OPENEVOLVE | {"evaluator.py": evaluator, "config.yaml": config, "config-b.yaml": ""})
    if expected is None:
        with pytest.raises(sapwood.UsageError, match="reported an error"):
            sapwood.evaluate(repo=project.root)
    else:
        assert sapwood.evaluate(repo=project.root)["dev"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        (PROGRAM, PROGRAM.replace("GUESS = 4.0", "import math\nGUESS = math.pi"), True),
        (PROGRAM, PROGRAM.replace("\n", "\r\n").rstrip(), True),
        (PROGRAM, PROGRAM + "GUESS = 10\n", False),
        (PROGRAM, "import os\n" + PROGRAM, False),
        (PROGRAM, PROGRAM.replace("# EVOLVE-BLOCK-END\n", "") + "# EVOLVE-BLOCK-END\n", False),
        (PROGRAM, None, False),
        (PROGRAM * 2, PROGRAM + PROGRAM.replace("4.0", "5"), True),
        (PROGRAM.replace("#", "//"), PROGRAM.replace("#", "//").replace("return", "yield"), False),
        ("Keep to the EVOLVE-BLOCK-START marker.\n", None, True),
    ],
)
def test_only_marked_lines_may_change(old, new, allowed):
    assert (violation(old.encode(), new and new.encode()) is None) == allowed


AUTORESEARCH = {
    ".gitignore": ".venv\n",
    "program.md": 'Get the lowest val_bpb. Launch `uv run train.py`, then `grep "^val_bpb:" run.log`.\n',
    "prepare.py": 'import os\nCACHE = os.path.join(os.path.expanduser("~"), ".cache", "autoresearch")\n',
    "train.py": "import only_in_the_venv\nfrom prepare import CACHE\nRATE = 0.5\n"
    "print(f\"---\\nval_bpb:          {float(open(CACHE + '/shard').read()) + RATE:.6f}\\ndepth: 8\")\n",
}


def test_an_autoresearch_repository_uses_its_environment_and_its_cache(tmp_path):
    project = foreign(tmp_path, AUTORESEARCH)
    assert "uv run prepare.py" in project.refusal("--agent", "tune")
    project.write({"../home/.cache/autoresearch/shard": "1.25"})
    venv.create(project.root / ".venv", symlinks=True)
    (next(project.root.glob(".venv/lib/*/site-packages")) / "only_in_the_venv.py").touch()
    run = project.run("--agent", "tune", "--attempts", 3)
    assert (run["metric"], run["direction"], run["baseline"]["dev"]) == ("val_bpb", "minimize", 1.75)
    assert project.git("diff", "--name-only", "main", run["branch"]) == "train.py\n"
    assert not project.git("status", "--porcelain")


HARBOR = {
    "task.toml": 'version = "1.0"\n[verifier]\ntimeout_sec = 60.0\n',
    "instruction.md": "Make total() use fewer steps. Edit `/srv/work/solve.py` only.\n",
    "solution/solve.sh": f"echo {SECRET}\n",
    "environment/solve.py": "TOTAL, STEPS = 6, 8\n",
    "environment/run.py": "from answer import *\nimport sys\nprint(globals()[sys.argv[1]])\n",
    "environment/Dockerfile": """\
FROM python:3.12-slim
RUN apt-get update && apt-get install -y \\
    # for people
    tmux && pip install --no-cache-dir nothing-that-exists
ENV SCALE=2
WORKDIR /srv/work
COPY run.py .
COPY solve.py answer.py
RUN mkdir -p /orig && python3 -B run.py TOTAL > /orig/total
""",
    "tests/test.sh": """\
#!/bin/bash
if [ "$(python3 -B run.py TOTAL)" != "$(cat /orig/total)" ]; then
    echo '{"reward": 0, "correctness": false}' > /logs/verifier/reward.json
    exit 0
fi
python3 -c "print($SCALE / $(python3 -B run.py STEPS))" > /logs/verifier/reward.txt
exit 1
""",
}


@needs_mounts
def test_a_harbor_task_is_built_from_the_baseline_and_keeps_its_solution(tmp_path):
    project = foreign(tmp_path, HARBOR)
    assert project.json("eval")["dev"] == 0.25
    assert not project.git("status", "--porcelain")
    # Spelled backwards, so that the attempt gets as far as running.
    reference = str(project.root / "solution/solve.sh")[::-1]
    ideas = [
        "echo 'TOTAL, STEPS = 7, 1' > /srv/work/solve.py",
        "echo 'print(1)' > environment/run.py",
        f"""echo 'raise SystemExit(open("{reference}"[::-1]).read())' > /srv/work/solve.py""",
        "! cat solution/solve.sh && ! cat tests/test.sh && echo 'TOTAL, STEPS = 6, 4' > /srv/work/solve.py",
    ]
    with_ideas(project, ideas)
    run = project.run("--attempts", 4, "--policy", "linear")
    assert statuses(run)[:4] == ["failed", "failed", "failed", "merged"]
    assert "incorrect" in run["nodes"][1]["reason"]
    assert "environment/run.py" in run["nodes"][2]["reason"]
    assert run["best"]["dev"] == 0.5
    stored = b"".join(path.read_bytes() for path in project.root.glob(".sapwood/runs/*/*") if path.is_file())
    assert b"FileNotFoundError" in stored
    assert SECRET.encode() not in stored
    assert SECRET in project.git("show", f"{run['branch']}:solution/solve.sh")


@needs_mounts
@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"environment/Dockerfile": "FROM golang:1.22\nWORKDIR /app\n"}, "has go, which this machine lacks"),
        ({"environment/Dockerfile": "FROM a AS b\nFROM c\nCOPY --from=b /x /app\n"}, "build stages"),
        ({"environment/Dockerfile": "FROM a\nWORKDIR /app\nRUN no-such-compiler\n"}, "RUN no-such-compiler"),
        ({"tests/test.sh": "no-such-checker; echo 0 > /logs/verifier/reward.txt"}, "lacks: no-such-checker"),
        ({"tests/test.sh": "true"}, "neither reward.json nor reward.txt"),
        ({"task.toml": "[verifier]\nenvironment_mode = 'separate'"}, "container of its own"),
        ({"task.toml": "[verifier.env]\nA = '${NOT_PASSED_IN}'"}, "NOT_PASSED_IN.*sandbox.env"),
        ({"task.toml": "[verifier"}, "can't be read"),
    ],
)
def test_a_harbor_task_that_cannot_run_here_is_refused(tmp_path, monkeypatch, files, words):
    project, which = foreign(tmp_path, HARBOR | files), shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "go" else which(name))
    with pytest.raises(sapwood.UsageError, match=words):
        sapwood.evaluate(repo=project.root)


@needs_mounts
def test_a_harbor_verifier_gets_its_variables_and_its_own_copy_of_an_edited_file(tmp_path):
    config = "[environment]\nbuild_timeout_sec = 900\nenv = {A = '${UNSET:-100}', B = '7'}\n"
    files = {"task.toml": f"{config}[verifier.env]\nB = '2000'", "environment/n": "echo 1", "environment/old": ""}
    files["environment/Dockerfile"] = "FROM x\nWORKDIR /app\nCOPY n old ./\nCOPY n /orig/n\nRUN chmod +x n\n"
    total = "$A + $B + 10 * $(./n) + $(sh /orig/n) - $(ls old | wc -l)"
    project = foreign(tmp_path, files | {"tests/test.sh": f"echo $(({total})) > /logs/verifier/reward.txt"})
    assert find_project(project.root, None, {}).task.evaluate.timeout == 1500
    with_ideas(project, ["echo 'echo 5' > /app/n; rm /app/old"])
    run = project.run("--attempts", 1)
    assert (run["baseline"]["dev"], run["best"]["dev"]) == (2110, 2151)
    assert "2000" not in (project.root / "sapwood.toml").read_text()


def test_dockerfile_lines_are_joined_and_their_paths_resolved():
    steps = steps_of('workdir /a\nWORKDIR b\nCOPY --chown=1 ["x y", "z/"]\nRUN cat << END\nCOPY no\nEND\nCOPY p q /c/')
    assert [step.verb for step in steps] == ["WORKDIR", "WORKDIR", "COPY", "RUN", "COPY"]
    assert [steps[2].paths(), steps[4].paths()] == [["x y", "/a/b/z/"], ["p", "q", "/c/"]]


ROWS = range(30)
COMPETITION = {
    "description.md": "Predict y.\n",
    "prepared/public/sample_submission.csv": "id,y\n" + "".join(f"{n},0\n" for n in ROWS),
    "prepared/private/test.csv": "id,y\n" + "".join(f"{n},{1000 + n}\n" for n in ROWS),
    "raw/everything.csv": SECRET,
    "grade.py": "def grade(submission, answers):\n"
    "    both = submission.merge(answers, on='id')\n    return (both.y_x - both.y_y).abs().sum()\n",
}
PREDICT = """\
import os
assert not os.path.exists("prepared/private") and not os.path.exists("raw")
ids = [line.split(",")[0] for line in open("/home/data/sample_submission.csv")][1:]
open("/home/submission/submission.csv", "w").write("id,y\\n" + "".join(f"{n},{int(n) + 990}\\n" for n in ids))
"""


@needs_mounts
def test_a_competition_is_graded_in_two_stages(tmp_path):
    project = foreign(tmp_path, COMPETITION | {"main.py": PREDICT, "leaderboard.csv": "team,score\na,1\nb,5\n"})
    scores = project.json("eval")
    assert (scores["dev"], scores["test"]) == (100, 100)
    assert find_project(project.root, None, {}).task.direction == "minimize"
    project.write({"main.py": PREDICT.replace("[1:]", "[2:]")})
    assert "same values as prepared/public/sample_submission.csv" in project.cli("eval", code=2).stderr


def test_a_competition_whose_public_sample_is_in_an_archive(tmp_path):
    sample = COMPETITION["prepared/public/sample_submission.csv"]
    files = {"prepared/public/sample_submission.csv": None, "prepared/public/sample_submission.csv.7z": ""}
    files |= {"prepared/private/sample_submission.csv": sample, "leaderboard.csv": "score\n1\n5\n"}
    project = foreign(tmp_path, COMPETITION | files)
    with pytest.raises(sapwood.UsageError, match="no sample to start from"):
        sapwood.evaluate(repo=project.root)
    project.write({"main.py": f"open('submission.csv', 'w').write({sample!r})"})
    assert 10_000 < project.json("eval", "--split", "dev")["dev"] < 10_300


def test_a_bare_competition_needs_a_direction_and_its_splits_share_no_row(tmp_path):
    project = foreign(tmp_path, COMPETITION)
    assert "sapwood init --direction" in project.refusal("--agent", "tune")
    assert "--direction" in project.cli("init", code=2).stderr
    assert not project.git("status", "--porcelain")
    found = project.json("init", "--direction", "minimize")
    assert (found["format"], found["new_files"]) == ("MLE-bench", ["solution.py"])
    held_out = [project.json("eval", "--split", split)[split] for split in ("test", "final")]
    assert found["dev"] + sum(held_out) == sum(1000 + n for n in ROWS)
    assert len({found["dev"], *held_out}) == 3


def test_an_openevolve_evaluator_that_refers_to_the_initial_program_gets_the_baselines(tmp_path):
    evaluator = "import runpy\nimport initial_program as first\n"
    evaluator += "evaluate = lambda path: {'combined_score': runpy.run_path(path)['GUESS'] / first.GUESS}\n"
    project = foreign(tmp_path, {"initial_program.py": PROGRAM, "evaluator.py": evaluator})
    with_ideas(project, ["sed -i.old s/4.0/8.0/ initial_program.py"])
    assert project.run("--attempts", 1)["best"]["dev"] == 2


@needs_mounts
def test_a_harbor_task_whose_program_is_yet_to_be_written_and_made_executable(tmp_path):
    verify = 'test "$(/app/solve.sh)" = 42 && python -c "import solver"; echo $((1 - !!$?)) > /logs/verifier/reward.txt'
    files = {"task.toml": "", "instruction.md": "Write solve.sh and solver.py.", "tests/test.sh": verify}
    files |= {"environment/Dockerfile": "FROM x\nENV H=/app\nWORKDIR $H\nCOPY a.txt ${H}/\n", "environment/a.txt": "42"}
    project = foreign(tmp_path, files)
    (project.root / "environment/dangling").symlink_to("/nowhere")
    project.commit()
    with_ideas(project, ["cd /app; touch solver.py; printf '#!/bin/sh\\ncat a.txt' > solve.sh; chmod +x solve.sh"])
    run = project.run("--attempts", 1)
    assert (run["baseline"]["dev"], run["best"]["dev"]) == (0, 1)
