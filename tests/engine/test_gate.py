"""The gate, as a whole run meets it."""

import re
from contextlib import closing

import pytest

from sapwood.store.record import Record
from testbed.chance import SEED, at_most
from testbed.project import BACKENDS, Project, set_value, statuses, tried, write_solution
from tests.engine.support import NOISY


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
    assert others.count("merged") <= at_most(len(no_ops), 0.03)
    for node in tried(run):
        if node["status"] == "merged":
            step = project.json("show", node["id"])["gate"]["gain"]
            assert step["low"] < step["value"] < step["high"] and step["repeats"] > 1
    # The mean of five pairs has a standard error of 0.63.
    assert run["gain"]["verdict"] == "proved" and run["gain"]["low"] < run["gain"]["value"] < run["gain"]["high"]
    assert run["gain"]["value"] == pytest.approx(30, abs=4 * 0.63)


def test_a_deterministic_evaluator_pays_for_few_repeats_and_a_cap_holds(tmp_path):
    assert Project(tmp_path, ideas=[set_value(2)]).run()["consulted"]["test"] <= 9
    capped = Project(tmp_path, NOISY, name="capped", ideas=[set_value(500)], gate={"max_repeats": 2})
    run = capped.run()
    assert (statuses(run), run["gain"]["repeats"]) == (["merged"], 2)
    assert len(capped.json("show", "1")["gate"]["scores"]["candidate"]) <= 2


def test_a_gain_far_below_noise_that_follows_the_seed_is_found_by_sharing_seeds(tmp_path):
    evaluator = "import os, solution\nprint('score:', solution.VALUE + int(os.environ['SAPWOOD_SEED']))\n"
    run = Project(tmp_path, {**NOISY, "eval.py": evaluator}, ideas=[set_value(1001)]).run()
    assert (statuses(run), run["gain"]["value"]) == (["merged"], 1000)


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
    run = Project(tmp_path, contents, ideas=[set_value("range(7, 27)"), set_value("range(35)")]).run()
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


def test_a_fixed_seed_gives_an_exact_figure_and_no_interval(tmp_path):
    evaluator = "import random\nprint('score:', 90 + random.Random(open('solution.py').read()).gauss(0, 1))\n"
    run = Project(tmp_path, {"eval.py": evaluator}, ideas=[set_value(f"1  # {n}") for n in range(6)]).run()
    assert "merged" in statuses(run)
    assert (run["gain"]["verdict"], run["gain"]["low"], run["gain"]["high"]) == ("exact", None, None)


def test_a_speed_up_survives_a_stall_on_dev_and_another_in_its_trial(tmp_path):
    # The candidate's first score on dev, and its score on every third seed, take twice as long.
    evaluator = """\
import os, random, solution
seed = os.environ["SAPWOOD_SEED"]
stalls = solution.VALUE < 1 and (os.environ["SAPWOOD_SPLIT"] == "dev" or int(seed) % 3 == 0)
print("seconds:", solution.VALUE * random.Random(f"{seed} {solution.VALUE}").gauss(1, 0.01) * (1 + stalls))
"""
    contents = {**NOISY, "eval.py": evaluator}
    project = Project(tmp_path, contents, ideas=[set_value(0.8)], metric="seconds", direction="minimize")
    project.set_task(gate={"process_time": False})
    run = project.run()
    assert (statuses(run), run["gain"]["verdict"]) == (["merged"], "proved")
    assert run["gain"]["value"] == pytest.approx(0.2, abs=0.03)


def test_a_long_trial_shows_its_progress_and_no_held_out_score(tmp_path):
    slow = {"test": "sleep 2.6; python -S eval.py test"}
    project = Project(tmp_path, ideas=[set_value(2)], evaluate=slow, gate={"max_repeats": 2})
    progress = project.cli("run").stderr
    assert re.search(r"1 is at the gate: \d+ evaluations so far", progress) and "1002" not in progress
