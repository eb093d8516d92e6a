"""The gate, as a whole run meets it."""

import re
from contextlib import closing

import pytest

from sapwood.store.record import Record
from testbed.chance import SEED, at_most
from testbed.project import BACKENDS, Project, set_value, statuses, tried, write_solution

# The noise follows the code as well as the seed, so it is reproducible but never shared by the two sides.
NOISY_EVALUATOR = """\
import os, random, solution
noise = random.Random(os.environ["SAPWOOD_SEED"] + open("solution.py").read()).gauss(0, 1)
print("score:", solution.VALUE + noise)
"""
# Seeds follow the commit's files, so the task file, which names a temporary folder, stays out of them.
NOISY = {"eval.py": NOISY_EVALUATOR, ".gitignore": "sapwood.toml\n"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_under_noise_no_ops_stay_out_and_a_real_gain_gets_in(tmp_path, backend):
    # The first no-op is sure to pass the dev screen. The others pass it by luck, if at all.
    overfit = write_solution("import sys\nVALUE = 15 if sys.argv[1] == 'dev' else 1")
    no_ops = [overfit, *(set_value(f"1  # {n}") for n in range(11))]
    project = Project(tmp_path, NOISY, ideas=[*no_ops, set_value(31)], sandbox={"backend": backend})
    run = project.run("--seed", SEED)
    *others, last = statuses(run)
    assert (len(others), last) == (12, "merged") and set(others) <= {"done", "merged"}
    assert run["consulted"]["trials"] > 1
    # Twelve tries say little about a rate: tests/search/gate holds the gate to its rates.
    assert others.count("merged") <= at_most(len(no_ops), 0.015)
    for node in tried(run):
        if node["status"] == "merged":
            proved = project.json("show", node["id"])["gate"]["gain"]
            assert 0 < proved["low"] < proved["value"] and proved["repeats"] > 1
    # The mean of five pairs has a standard error of 0.63.
    assert run["gain"]["low"] < run["gain"]["value"] < run["gain"]["high"]
    assert run["gain"]["value"] == pytest.approx(30, abs=4 * 0.63)


def test_a_deterministic_evaluator_pays_for_few_repeats_and_a_cap_holds(tmp_path):
    assert Project(tmp_path, ideas=[set_value(2)]).run()["consulted"]["test"] <= 9
    capped = Project(tmp_path, NOISY, name="capped", ideas=[set_value(500)], gate={"max_repeats": 2})
    run = capped.run()
    assert (statuses(run), run["gain"]["repeats"]) == (["merged"], 2)
    assert all(len(scores) <= 2 for scores in capped.json("show", "1")["gate"]["scores"].values())


def test_both_sides_of_a_comparison_share_fresh_seeds(tmp_path):
    evaluator = "import os, solution\nprint('score:', solution.VALUE + int(os.environ['SAPWOOD_SEED']))\n"
    project = Project(tmp_path, {**NOISY, "eval.py": evaluator}, ideas=[set_value(1001)])
    run = project.run()
    scores = project.json("show", "1")["gate"]["scores"]
    assert {after - before for before, after in zip(scores["trunk"], scores["candidate"], strict=True)} == {1000}
    assert len(set(scores["trunk"])) == len(scores["trunk"]) > 1
    assert run["gain"]["value"] == 1000


def test_a_tree_that_was_refused_gets_no_second_chance(tmp_path):
    overfit = write_solution("import sys\nVALUE = 50 if sys.argv[1] == 'dev' else 0")
    run = Project(tmp_path, ideas=[overfit, overfit]).run()
    assert "no second chance" in tried(run)[1]["reason"]
    assert run["consulted"]["trials"] == 1


def test_item_scores_count_the_sampling_error(tmp_path):
    evaluator = (
        "import json, solution\nitems = {f'q{n}': n in solution.VALUE for n in range(50)}\n"
        "print(json.dumps({'score': sum(items.values()) / 50, 'items': items}))\n"
    )
    contents = {"eval.py": evaluator, "solution.py": "VALUE = range(20)\n"}
    run = Project(tmp_path, contents, ideas=[set_value("range(2, 23)"), set_value("range(35)")]).run()
    assert statuses(run) == ["done", "merged"]
    assert 0 < run["gain"]["low"] < run["gain"]["value"] == pytest.approx(0.3)


def test_timed_evaluations_have_the_machine_to_themselves(tmp_path):
    stamp = "python -S -c 'import time; a = time.time(); time.sleep(0.1); print(\"span\", a, time.time())'"
    project = Project(tmp_path, ideas=[], metric="seconds", evaluate={"test": None})
    project.set_task(evaluate={"dev": f"{stamp}; python -S eval.py dev | sed s/score/seconds/"})
    project.set_ideas([f"sleep 0.{n}; {stamp}; {set_value(n + 2)}" for n in range(6)], batch=6)
    run = project.run("--parallel", 3)

    def spans(text):
        return [tuple(map(float, found)) for found in re.findall(r"span ([\d.]+) ([\d.]+)", text)]

    with closing(Record(project.root / ".sapwood/runs" / run["run"])) as record:
        evaluations = [span for *_, reading in record.measurements() for span in spans(reading["log"])]
    # A review quotes an evaluation's output.
    others = sorted(set(spans(project.transcripts(run))) - set(evaluations))
    assert len(others) >= 6 and len(evaluations) > 6
    for start, end in evaluations:
        assert [other for other in evaluations + others if other[0] < end and start < other[1]] == [(start, end)]


def test_an_evaluator_that_fails_on_some_seeds_is_no_evidence_against_a_candidate(tmp_path):
    # Under the default seed, the baseline's own two are not among those that fail.
    flaky = "test $((SAPWOOD_SEED % 4)) != 0 && python -S eval.py test"
    project = Project(tmp_path, NOISY, ideas=[set_value(50), set_value(100)], evaluate={"test": flaky})
    run = project.run()
    assert statuses(run) == ["merged", "merged"] and run["gain"]["low"] > 90
    assert run["spent"]["evaluations"] > sum(
        1 for _ in Record(project.root / ".sapwood/runs" / run["run"]).measurements()
    )
