"""The budget of evaluations, retries and dropped steps, through the real command."""

from sapwood.commands.demo import example_repository
from testbed.project import Project, Switch, set_value, statuses, write_solution


def test_a_run_out_of_evaluations_says_so_and_its_advice_works(tmp_path):
    project = Project(tmp_path, ideas=[set_value(-number) for number in range(8)])
    printed = project.cli("run", "--evaluations", 8).stdout
    assert "as its evaluations are used" in printed
    assert "`sapwood resume --evaluations N`" in printed
    before = project.json("status")["spent"]["attempts"]
    assert project.json("resume", "--evaluations", 12)["spent"]["attempts"] > before


def test_evaluations_are_a_budget_for_the_demo_and_none_for_a_question(tmp_path):
    with example_repository("classifier", tmp_path / "demo", {"evaluations": "30"}, print) as example:
        assert "attempts" not in example.settings
    assert "--evaluations" not in Project(tmp_path).cli("ask", "--help").stdout


def test_a_failed_node_is_retried_and_applied_with_its_verdict(tmp_path):
    switch = Switch(tmp_path)
    code = f"import os\nassert os.path.exists('{switch.folder}/on')\nVALUE = 5"
    project = Project(tmp_path, ideas=[write_solution(code)], sandbox=switch.sandbox)
    assert statuses(project.run("--attempts", 1)) == ["failed"]
    assert "give a node" in project.cli("steer", "retry", code=2).stderr
    switch.set()
    assert "resume it" in project.cli("steer", "retry", "1").stdout
    assert "1 goes before the gate again" in project.cli("resume").stderr
    run = project.json("status")
    assert (statuses(run), run["spent"]["attempts"], run["gain"]["verdict"]) == (["merged"], 1, "exact")
    assert "holds for that seed and data alone" in project.cli("apply").stdout


def test_the_best_is_the_trunk_without_its_dropped_step(tmp_path):
    files = {"a.txt": "1\n", "b.txt": "1\n"}
    files["solution.py"] = "VALUE = max(int(open(name).read()) for name in ('a.txt', 'b.txt'))\n"
    project = Project(tmp_path, files, ideas=["echo 3 > a.txt", "echo 5 > b.txt"], files={"edit": ["?.txt"]})
    printed = project.cli("run")
    assert "1 is taken out again" in printed.stderr
    assert "as well without: 1." in printed.stdout
    run = project.json("status")
    assert statuses(run) == ["pruned", "merged"]
    assert project.json("eval", "best")["commit"] == run["best"]["commit"]
    assert project.json("apply")["files"] == ["b.txt"]
