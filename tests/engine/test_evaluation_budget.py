"""`budget.evaluations`, and time budgets that hold only a few evaluations."""

import pytest

from testbed.project import Project, set_value, statuses
from testbed.server import Researcher, Server, call
from tests.engine.support import NOISY

RISING = [set_value(100 * number) for number in range(1, 40)]


@pytest.mark.parametrize("contents", [{}, NOISY], ids=["steady", "noisy"])
def test_six_evaluations_deliver_an_obvious_gain(tmp_path, contents):
    run = Project(tmp_path, contents, ideas=RISING).run("--evaluations", 6)
    assert (run["stop_reason"], run["spent"]["evaluations"], run["budget"]["evaluations"]) == ("evaluations", 6, 6)
    assert statuses(run)[0] == "merged" and run["gain"]["value"] == pytest.approx(99, abs=8)


def test_fewer_are_refused_before_anything_is_spent(tmp_path):
    assert "--evaluations) to 6" in Project(tmp_path, ideas=RISING).refusal("--evaluations", 5)


@pytest.mark.parametrize("parallel", [1, 4])
def test_the_cap_holds_and_goes_mostly_to_attempts(tmp_path, parallel):
    project = Project(tmp_path, NOISY, ideas=[], budget={"evaluations": 30})
    project.set_ideas([f"echo 'VALUE = 100' > part{number}.py" for number in range(30)], batch=30)
    project.set_task(files={"edit": ["solution.py", "part*.py"]})
    run = project.run("--parallel", parallel)
    assert run["stop_reason"] == "evaluations" and 26 <= run["spent"]["evaluations"] <= 30
    assert run["spent"]["attempts"] >= (13 if parallel == 1 else 9)


@pytest.mark.parametrize("evaluations", [8, 9, 10])
def test_no_attempt_starts_whose_graft_could_not_be_gated(tmp_path, evaluations):
    contents = {
        "eval.py": "import a, b\nprint('score:', a.VALUE + b.VALUE)\n",
        "a.py": "VALUE = 0\n",
        "b.py": "VALUE = 0\n",
    }
    project = Project(tmp_path, contents, ideas=[], files={"edit": ["a.py", "b.py"]})
    project.set_ideas(["echo 'VALUE = 3' > a.py", "echo 'VALUE = 50' > b.py"], batch=2)
    run = project.run("--evaluations", evaluations, "--parallel", 2)
    assert (statuses(run), run["gain"]["value"]) == (["merged", "merged"], 53)


def test_a_models_rounds_leave_room_for_the_gate(tmp_path):
    class Eager(Researcher):
        def steps(self, idea):
            rounds = (
                [call("edit", path="solution.py", new=f"VALUE = {value}\n"), call("evaluate")] for value in (5, 6, 7, 8)
            )
            return [step for steps in rounds for step in steps]

    with Server(Eager()) as server:
        run = Project(tmp_path).run(*server.flags, "--evaluations", 7)
    assert (run["spent"]["evaluations"], run["best"]["dev"], run["gain"]["value"]) == (7, 6, 5)


def test_a_resume_takes_a_new_total(tmp_path):
    project = Project(tmp_path, ideas=RISING)
    project.run("--evaluations", 6)
    run = project.json("resume", "--evaluations", 12)
    assert run["spent"]["evaluations"] <= 12 and statuses(run).count("merged") == 3


def test_a_check_is_no_evaluation_and_runs_once_on_code_that_passes(tmp_path):
    project = Project(tmp_path, NOISY, ideas=RISING[:3], evaluate={"check": "sleep 0.01"})
    trace = project.cli("run", "--verbose").stderr
    checks = [line for line in trace.splitlines() if "evaluation" in line and " check" in line]
    assert len(checks) == 4, checks


def test_a_time_budget_worth_twelve_evaluations_merges_an_obvious_gain(tmp_path):
    slow = {split: f"sleep 1.5; python -S eval.py {split}" for split in ("dev", "test")}
    run = Project(tmp_path, NOISY, ideas=RISING, evaluate=slow).run("--time", 20)
    assert statuses(run)[0] == "merged" and run["gain"]["value"] > 90
