"""A failure that may be chance is tried again. A candidate that fails more often than other code is refused."""

import json

import pytest

from testbed.project import Project, set_value, statuses, write_solution
from tests.engine.support import NOISY


def failing(split, one_in):
    """By the seed and the code together, so that the same try always ends the same way."""
    draw = "$(echo $SAPWOOD_SEED | cat - solution.py | cksum | cut -d' ' -f1)"
    return f"test $(({draw} % {one_in})) != 0 && python -S eval.py {split}"


@pytest.mark.parametrize("seed", range(6))
def test_one_failure_in_five_costs_no_start_no_gain_and_no_result(tmp_path, seed):
    commands = {split: failing(split, 5) for split in ("dev", "test")}
    run = Project(tmp_path, NOISY, ideas=[set_value(50), set_value(100)], evaluate=commands).run("--seed", seed)
    assert statuses(run) == ["merged", "merged"]
    assert run["gain"]["verdict"] == "proved" and run["gain"]["low"] > 90


def test_a_candidate_that_crashes_on_half_the_seeds_is_refused_and_the_user_is_told(tmp_path):
    works = "os.environ['SAPWOOD_SPLIT'] == 'dev' or int(os.environ['SAPWOOD_SEED']) % 3 == 0"
    crashes = write_solution(f"import os\nassert {works}\nVALUE = 50")
    project = Project(tmp_path, NOISY, ideas=[crashes, set_value(20)])
    run = project.run()
    assert statuses(run) == ["done", "merged"]
    assert "fail" in project.json("show", "1")["gate"]["note"]


def test_a_check_that_fails_is_not_tried_until_it_passes(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)], evaluate={"check": "grep -q 'VALUE = 1$' solution.py"})
    result = project.cli("run", "--verbose", "--json")
    assert statuses(json.loads(result.stdout)) == ["failed"]
    # The baseline, the candidate, and the trunk again to show that the fault is the candidate's.
    assert result.stderr.count("the check evaluation of") == 3
