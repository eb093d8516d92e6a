"""`steer retry`, a repeated `evaluate`, and steps that turn out to add nothing."""

import re

import sapwood
from testbed.project import Project, Switch, set_value, statuses, write_solution
from testbed.server import Researcher, Server, call
from tests.engine.support import NOISY

PARTS = {
    "eval.py": "import a, b, c\nprint('score:', max(a.VALUE, b.VALUE) + c.VALUE)\n",
    "a.py": "VALUE = 0\n",
    "b.py": "VALUE = 0\n",
    "c.py": "VALUE = 0\n",
}


def put(name, value):
    return f"echo 'VALUE = {value}' > {name}.py"


def test_a_step_that_a_later_one_makes_needless_leaves_the_branch(tmp_path):
    ideas = [put("a", 3), put("c", 1), put("b", 5)]
    project = Project(tmp_path, PARTS, ideas=ideas, files={"edit": ["a.py", "b.py", "c.py"]})
    run = project.run("--attempts", 3)
    assert (statuses(run), run["gain"]["value"]) == (["pruned", "merged", "merged"], 6)
    assert project.git("diff", "--name-only", "main", run["branch"]).split() == ["b.py", "c.py"]
    assert project.git("rev-parse", run["branch"]).strip() == run["best"]["commit"]
    assert project.json("apply")["files"] == ["b.py", "c.py"]
    project.git("checkout", ".")
    project.set_ideas([*ideas, put("c", 2)])
    resumed = project.json("resume", "--attempts", 4)
    assert (resumed["branch"], resumed["gain"]["value"]) == (run["branch"], 7)


def test_a_dropped_step_can_be_retried_and_the_data_can_change_before_the_end(tmp_path):
    evaluator = "import a, b\nprint('score:', max(a.VALUE, b.VALUE) + a.VALUE * int(open('ignored/weight').read()))\n"
    contents = {**PARTS, "eval.py": evaluator, "ignored/weight": "0", ".gitignore": "ignored/\n"}
    project = Project(tmp_path, contents, ideas=[put("a", 3), put("b", 5)], files={"edit": ["a.py", "b.py"]})
    assert statuses(project.run()) == ["pruned", "merged"]
    project.write({"ignored/weight": "10"})
    sapwood.steer("retry", repo=project.root, node="1")
    run = project.json("resume")
    assert (statuses(run), run["gain"]["value"]) == (["merged", "merged"], 35)


def test_a_step_that_helps_only_on_held_out_data_stays(tmp_path):
    evaluator = "import sys, a, b\nprint('score:', max(a.VALUE, b.VALUE) + a.VALUE * (sys.argv[1] == 'test'))\n"
    project = Project(tmp_path, {**PARTS, "eval.py": evaluator}, ideas=[put("a", 3), put("b", 5)])
    project.set_task(files={"edit": ["a.py", "b.py"]})
    assert statuses(project.run()) == ["merged", "merged"]


def test_a_failed_node_is_measured_again_on_todays_trunk(tmp_path):
    switch = Switch(tmp_path)
    needs_switch = f"printf 'open(\"{switch.folder}/on\")\\nVALUE = 4\\n' > a.py"
    project = Project(tmp_path, PARTS, ideas=[needs_switch, put("c", 1)], sandbox=switch.sandbox)
    project.set_task(files={"edit": ["a.py", "c.py"]})
    assert statuses(project.run()) == ["failed", "merged"]
    sapwood.steer("retry", repo=project.root, node="1")
    assert statuses(project.json("resume")) == ["failed", "merged"]
    switch.set()
    sapwood.steer("retry", repo=project.root, node="1")
    run = project.json("resume")
    assert (statuses(run), run["gain"]["value"], run["spent"]["attempts"]) == (["merged", "merged"], 5, 2)


def test_a_refused_node_gets_a_new_held_out_look(tmp_path):
    overfit = write_solution("import sys\nVALUE = 50 if sys.argv[1] == 'dev' else 0")
    project = Project(tmp_path, ideas=[overfit])
    before = project.run()["consulted"]["test"]
    sapwood.steer("retry", repo=project.root, node="1")
    run = project.json("resume")
    assert (statuses(run), run["consulted"]["test"]) == (["done"], before + 1)


def test_only_an_attempt_that_left_code_and_did_not_merge_can_be_retried(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5), "true"])
    project.run()
    for node, why in (("0", "baseline"), ("1", "it is merged"), ("2", "left no code")):
        assert why in project.cli("steer", "retry", node, code=2).stderr


def test_evaluating_the_same_code_again_measures_it_again_and_says_so(tmp_path):
    class Repeating(Researcher):
        def steps(self, idea):
            edit = call("edit", path="solution.py", new="VALUE = 50\n")
            return [call("evaluate"), call("evaluate"), edit, call("evaluate"), call("evaluate")]

    project = Project(tmp_path, NOISY)
    with Server(Repeating()) as server:
        run = project.run(*server.flags, "--attempts", 1)
    messages = [request for request in server.requests if request.role == "executor"][-1].body["messages"]
    start, start_again, _, first, second = (each["content"] for each in messages if each["role"] == "tool")
    assert "measured earlier" in start and "Measured again" in start_again
    scores = [
        float(re.search(r"score ([\d.]+);", first)[1]),
        float(re.search(r"Measured again: ([\d.]+)\. ", second)[1]),
    ]
    assert scores[0] != scores[1] and "from few repeats" in first
    assert abs(project.json("show", "1")["rounds"][-1]["dev"] - sum(scores) / 2) < 1e-3
    assert statuses(run)[0] == "merged"
