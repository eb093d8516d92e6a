"""The main job, through the real command, with a scripted command agent."""

import json

import pytest

import sapwood
from testbed.project import SECRET, Project, set_value, statuses, tried, write_solution


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    ideas = [set_value(5), set_value(3), write_solution("oops("), "true", set_value(8), "exit 3"]
    project = Project(tmp_path_factory.mktemp("run"), ideas=ideas)
    before = (project.git("status", "--porcelain"), project.git("rev-parse", "HEAD"), index_of(project))
    return project, project.run(), before


def index_of(project):
    return (project.root / ".git/index").read_bytes()


@pytest.mark.quick
def test_the_result_follows_the_contract(finished):
    _, run, _ = finished
    assert (run["state"], run["stop_reason"], run["branch"]) == ("finished", "exhausted", f"sapwood/{run['run']}")
    assert (run["baseline"]["dev"], run["baseline"]["test"]) == (1, 1001.125)
    assert (run["best"]["dev"], run["best"]["test"]) == (8, 1008.125)
    assert [run["gain"][key] for key in ("value", "low", "high", "split", "verdict")] == [
        7,
        None,
        None,
        "test",
        "exact",
    ]
    assert [run["spent"][key] for key in ("attempts", "tokens", "usd")] == [6, 0, None]
    assert run["nodes"][0]["parent"] is None
    assert statuses(run) == ["merged", "done", "failed", "failed", "merged", "failed"]
    assert [node["dev"] for node in tried(run)] == [5, 3, None, None, 8, None]
    assert "SyntaxError" in tried(run)[2]["reason"]
    assert "changed no editable file" in tried(run)[3]["reason"]
    assert "exited with code 3" in tried(run)[5]["reason"]
    assert "also chose the winner" in " ".join(run["notes"])
    assert run["consulted"]["trials"] == 2


@pytest.mark.quick
def test_commits_are_in_the_users_repository_with_hidden_files_intact(finished):
    project, run, _ = finished
    project.git("gc", "-q", "--prune=now")
    assert project.git("show", f"{run['branch']}:solution.py") == "VALUE = 8\n"
    assert SECRET in project.git("show", f"{run['branch']}:data/test/offset")
    assert project.git("show", f"{tried(run)[1]['commit']}:solution.py") == "VALUE = 3\n"
    assert project.git("log", "--format=%s", run["branch"]).splitlines() == ["Idea 5", "Idea 1", "Work"]


@pytest.mark.quick
def test_the_checkout_is_untouched(finished):
    project, _, (status, head, index) = finished
    assert index_of(project) == index
    assert (project.git("status", "--porcelain"), project.git("rev-parse", "HEAD")) == (status, head)
    assert not list(project.root.glob(".sapwood/runs/*/work"))


@pytest.mark.quick
def test_insights_go_up_to_the_root_and_down_to_executors(finished):
    project, run, _ = finished
    assert run["nodes"][0]["insight"] == "Revised after 6"
    request = json.loads(project.json("show", "5", "--transcript")["transcripts"][0]["messages"][0]["content"])
    assert request["node"] == {"id": "5", "hypothesis": "Idea 5", "plan": set_value(8)}
    assert "Revised after 4" in request["prompt"]
    assert "Lesson of 3" in request["prompt"]


@pytest.mark.quick
def test_every_reader_agrees_with_the_run(finished):
    project, run, _ = finished
    assert project.json("status")["nodes"] == run["nodes"] == sapwood.status(repo=project.root)["nodes"]
    assert project.json("status", "--run", run["run"][:10], cwd="data")["gain"] == run["gain"]
    assert [each["run"] for each in project.json("runs")] == [run["run"]]
    assert run["run"] in project.cli("runs").stdout
    assert "Gain: +7 score on the held-out test split" in project.cli("status").stdout
    assert "5 [merged 8] Idea 5" in project.cli("tree").stdout
    assert "+VALUE = 8" in project.cli("show", "5").stdout
    assert "no node '77'" in project.cli("show", "77", code=2).stderr
    assert "no run 'nope'" in project.cli("status", "--run", "nope", code=2).stderr


def test_eval_scores_a_ref_a_node_and_another_task(finished, tmp_path):
    project, run, _ = finished
    assert project.json("eval")["dev"] == 1
    assert project.json("eval", run["branch"])["test"] == 1008.125
    assert project.json("eval", "2", "--repeats", 2)["scores"]["dev"] == [3, 3]
    other = tmp_path / "other.toml"
    other.write_text(
        'goal = "g"\nmetric = "twice"\ndirection = "maximize"\n[evaluate]\n'
        "dev = \"python -S -c 'import solution as s; print(2 * s.VALUE)'\"\n[files]\nedit = ['solution.py']"
    )
    assert project.json("eval", run["branch"], "--task", other)["dev"] == 16
    assert "neither a commit" in project.cli("eval", "nowhere", code=2).stderr


def test_eval_uses_the_checkouts_evaluator_not_the_commits(tmp_path):
    project = Project(tmp_path)
    project.git("checkout", "-qb", "cheat")
    project.write({"eval.py": "print('score: 99')\n", "solution.py": "VALUE = 4\n"})
    project.commit()
    project.git("checkout", "-q", "main")
    assert project.json("eval", "cheat")["dev"] == 4


def test_apply_works_around_the_users_edits_and_refuses_a_conflict(tmp_path):
    padding = "#\n" * 9
    project = Project(tmp_path, {"solution.py": f"VALUE = 1\n{padding}"}, ideas=["sed -i s/1/5/ solution.py"])
    project.run()
    project.write({"solution.py": f"VALUE = 2\n{padding}"})
    assert "conflicts with your edits" in project.cli("apply", code=2).stderr
    assert (project.root / "solution.py").read_text() == f"VALUE = 2\n{padding}"
    project.write({"solution.py": f"VALUE = 1\n{padding}# mine\n"})
    assert project.json("apply")["files"] == ["solution.py"]
    assert (project.root / "solution.py").read_text() == f"VALUE = 5\n{padding}# mine\n"
    assert project.git("status", "--porcelain") == " M solution.py\n"
    assert "already in place" in project.cli("apply").stdout


def test_minimizing_gives_a_positive_gain_and_min_gain_holds_small_ones_back(tmp_path):
    ideas = [set_value(0.75), set_value(2), set_value(-4)]
    run = Project(tmp_path, ideas=ideas, direction="minimize", gate={"min_gain": 0.5}).run()
    assert statuses(run) == ["done", "done", "merged"]
    assert "min_gain" in tried(run)[0]["reason"]
    assert run["gain"]["value"] == 5


def test_a_gain_on_dev_alone_does_not_merge(tmp_path):
    overfit = write_solution("import sys\nVALUE = 50 if sys.argv[1] == 'dev' else 0")
    run = Project(tmp_path, ideas=[overfit, set_value(2)]).run()
    assert statuses(run) == ["done", "merged"]
    assert run["gain"]["value"] == 1


def test_without_a_test_split_every_output_says_so(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)], evaluate={"test": None})
    run = project.run()
    assert (run["gain"]["split"], run["held_out"], run["best"]["test"]) == ("dev", False, None)
    for command in ("status", "tree", "runs", "apply"):
        assert "not held out" in project.cli(command).stdout


def test_the_final_split_is_measured_only_after_the_search(tmp_path):
    files = {"data/final/offset": "500\n"}
    project = Project(tmp_path, files, ideas=[set_value(5)], evaluate={"final": "python -S eval.py final"})
    run = project.run()
    assert (run["gain"]["split"], run["baseline"]["final"], run["best"]["final"]) == ("final", 501, 505)
    assert run["consulted"]["final"] == 2 * run["gain"]["repeats"]


def test_a_broken_final_command_falls_back_on_test_and_says_so(tmp_path):
    run = Project(tmp_path, ideas=[set_value(5)], evaluate={"final": "exit 4"}).run()
    assert run["gain"]["split"] == "test"
    assert "final command fails on the baseline" in run["notes"][0]


def test_check_must_pass_before_a_candidate_is_scored(tmp_path):
    check = "python -S -c 'from solution import VALUE; assert VALUE < 10, \"too big\"'"
    run = Project(tmp_path, ideas=[set_value(50), set_value(5)], evaluate={"check": check}).run()
    assert statuses(run) == ["failed", "merged"]
    assert "too big" in tried(run)[0]["reason"]


def test_new_files_are_kept_inside_edit_and_listed_outside_it(tmp_path):
    idea = (
        "mkdir -p lib/deep && echo 'X = 7' > lib/deep/x.py && echo log > run.log && echo o > lib/x.o && rm lib/old.py"
        " && echo 'from lib.deep.x import X as VALUE' > solution.py"
    )
    files = {"lib/old.py": "", ".gitignore": "*.o\n"}
    project = Project(tmp_path, files, ideas=[idea])
    project.set_task(files={"edit": ["solution.py", "lib/"]})
    run = project.run()
    assert (statuses(run), tried(run)[0]["left_out"]) == (["merged"], ["lib/x.o", "run.log"])
    assert project.git("ls-tree", "-r", "--name-only", run["branch"], "lib").split() == ["lib/deep/x.py"]


def test_a_score_never_rests_on_a_file_that_is_left_out(tmp_path):
    idea = "echo 'X = 70' > helper.py && echo 'from helper import X as VALUE' > solution.py"
    run = Project(tmp_path, ideas=[idea]).run()
    assert (statuses(run), run["best"]["dev"]) == (["failed"], 1)


def test_the_run_starts_from_uncommitted_work(tmp_path):
    project = Project(tmp_path, ideas=[set_value(3), "echo 'from extra import VALUE' > solution.py"])
    project.write({"solution.py": "VALUE = 4\n", "extra.py": "VALUE = 9\n", ".env": "KEY=value\n"})
    status = project.git("status", "--porcelain")
    run = project.run()
    assert (run["baseline"]["dev"], statuses(run)) == (4, ["done", "merged"])
    assert ".env" not in project.git("ls-tree", "-r", "--name-only", run["branch"])
    assert project.git("status", "--porcelain") == status


def test_a_repository_with_no_commit_works(tmp_path):
    assert statuses(Project(tmp_path, ideas=[set_value(3)], commit=False).run()) == ["merged"]


@pytest.mark.parametrize(
    ("flags", "reason", "attempts"),
    [(["--attempts", 2], "attempts", 2), (["--target", 5], "target", 1), (["--patience", 2], "patience", 3)],
)
def test_a_run_ends_on_its_limits(tmp_path, flags, reason, attempts):
    run = Project(tmp_path, ideas=[set_value(value) for value in (5, 4, 3, 2, 9)]).run(*flags)
    assert (run["stop_reason"], run["spent"]["attempts"]) == (reason, attempts)


def test_resume_goes_on_with_a_larger_budget(tmp_path):
    project = Project(tmp_path, ideas=[set_value(value) for value in (2, 3, 4)])
    first = project.run("--attempts", 1)
    assert project.json("resume")["spent"]["evaluations"] == first["spent"]["evaluations"]
    second = project.json("resume", "--attempts", 3)
    assert (second["run"], second["spent"]["attempts"], second["gain"]["value"]) == (first["run"], 3, 3)


def test_a_branch_that_the_user_has_taken_over_is_never_moved(tmp_path):
    project = Project(tmp_path, ideas=[set_value(2), set_value(3)])
    first = project.run("--attempts", 1)
    project.git("checkout", "-q", first["branch"])
    second = project.json("resume", "--attempts", 2)
    assert project.git("rev-parse", "HEAD").strip() == first["best"]["commit"]
    assert project.git("show", f"{second['branch']}:solution.py") == "VALUE = 3\n"


@pytest.mark.parametrize("policy", ["auto", "htr", "mcts", "linear", "uct", "greedy", "random"])
def test_every_policy_tries_every_idea_side_by_side(tmp_path, policy):
    project = Project(tmp_path, ideas=[])
    project.set_ideas([set_value(value) for value in (2, 6, 4)], batch=3)
    run = project.run("--policy", policy, "--parallel", 2, "--attempts", 8)
    assert (run["state"], run["best"]["dev"]) == ("finished", 6)


def test_parallel_gains_are_grafted_and_the_merged_tree_is_the_one_scored(tmp_path):
    files = {"solution.py": "from a import A\nfrom b import B\nVALUE = A + B\n", "a.py": "A = 0\n", "b.py": "B = 0\n"}
    project = Project(tmp_path, files, ideas=[])
    project.set_task(files={"edit": ["a.py", "b.py"]})
    project.set_ideas(["sleep 1; echo 'A = 1' > a.py", "sleep 1; echo 'B = 2' > b.py"], batch=2)
    run = project.run("--parallel", 2)
    assert (statuses(run), run["best"]["dev"]) == (["merged", "merged"], 3)
    for node in tried(run):
        assert project.json("eval", node["commit"])["dev"] == node["dev"]


def test_gains_that_clash_are_not_both_merged_and_a_conflict_is_redone(tmp_path):
    solution = "from a import A\nfrom b import B\nVALUE = -5 if A and B else A + B\n"
    project = Project(tmp_path, {"solution.py": solution, "a.py": "A = 0\n", "b.py": "B = 0\n"}, ideas=[])
    project.set_task(files={"edit": ["a.py", "b.py"]})
    # Each of the slow ones sleeps only on the first trunk, and the last adds to whatever it finds.
    slow = "! grep -q 0 a.py || sleep 6"
    add = "sed -i 's/$/ + 2/' a.py"
    project.set_ideas(["echo 'A = 3' > a.py", f"{slow}; echo 'B = 9' > b.py", f"{slow}; {add}"], batch=3)
    run = project.run("--parallel", 3)
    outcome = {node["id"]: node["status"] for node in tried(run)}
    assert outcome == {"1": "merged", "2": "done", "3": "done", "3.1": "merged"}
    assert run["best"]["dev"] == 5


def test_of_changes_to_one_line_the_best_wins_and_not_the_first(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas([set_value(2), f"sleep 2; {set_value(9)}", f"sleep 1; {set_value(5)}"], batch=3)
    run = project.run("--parallel", 3, "--attempts", 3)
    assert (run["best"]["dev"], project.git("show", f"{run['branch']}:solution.py")) == (9, "VALUE = 9\n")


def test_an_overfit_parent_does_not_block_its_honest_child(tmp_path):
    project = Project(tmp_path, ideas=[write_solution("import sys\nVALUE = 100 if sys.argv[1] == 'dev' else 0")])
    project.run()
    project.cli("steer", "add", "--under", "1", "An honest change")
    project.set_ideas([], unplanned=set_value(50))
    assert project.json("resume")["gain"]["value"] == 49


def test_odd_replies_and_a_missing_tool_cost_one_step_and_not_the_run(tmp_path):
    project = Project(tmp_path, ideas=[])
    ideas = [{"hypothesis": ""}, {"hypothesis": "a", "plan": "no-such-tool"}, {"hypothesis": "b", "plan": set_value(3)}]
    project.set_ideas([], ideate={"hypotheses": ideas}, reflect={"insights": "not an object"})
    run = project.run("--attempts", 2, "--policy", "htr")
    assert [node["status"] for node in tried(run)] == ["failed", "merged"]


def test_the_coordinator_may_prune_and_review(tmp_path):
    project = Project(tmp_path, ideas=[])
    refusal = {"approve": False, "reason": "It hard-codes the answer."}
    project.set_ideas([set_value(5), set_value(0)], review=refusal, reflect={"prune": {"2": "A dead end.", "0": "No."}})
    run = project.run()
    assert (statuses(run), run["best"]["dev"], run["nodes"][0]["status"]) == (["pruned", "pruned"], 1, "done")
    assert "hard-codes" in tried(run)[0]["reason"]
    assert "A dead end." in tried(run)[1]["reason"]


def test_the_ablations_hold_back_insights_and_depth(tmp_path):
    project = Project(tmp_path, ideas=[set_value(0), set_value(2)])
    run = project.run("--no-insights", "--no-tree")
    requests = [c["messages"][0]["content"] for each in json.loads(project.transcripts(run)) for c in each]
    assert not any("Lesson of" in request or '"reflect"' in request for request in requests)
    assert {json.loads(each)["parent"]["id"] for each in requests if '"ideate"' in each} == {"0"}


def test_a_models_text_cannot_drive_the_terminal(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas([set_value(2)], reflect={"insights": {"1": "\x1b[2J\x1b]0;title\x07 [bold]x[/bold] \ud83d"}})
    project.run()
    for command in (["tree"], ["show", "1"]):
        shown = project.cli(*command).stdout
        assert "\x1b" not in shown and "\x07" not in shown and "[bold]x[/bold]" in shown


def test_the_demo_finds_a_held_out_gain_with_no_key(tmp_path):
    project = Project(tmp_path)
    done = project.cli("demo", "--json", "--attempts", 2, cwd="..")
    assert json.loads(done.stdout)["gain"]["low"] > 0
    assert "agent is tune" in done.stderr and "--model local" in done.stderr
    assert project.json("apply", cwd="../sapwood-demo-classifier")["files"] == ["model.py"]
    assert "--model local" in project.cli("demo", "speedup", cwd="..", code=2).stderr
    assert not (tmp_path / "sapwood-demo-speedup").exists()


def test_an_attempt_may_write_a_file_that_does_not_exist_yet(tmp_path):
    evaluate = dict.fromkeys(("dev", "test"), "cat answer.txt || echo 0")
    run = Project(tmp_path, ideas=["echo 4 > answer.txt"], files={"edit": ["answer.txt"]}, evaluate=evaluate).run()
    assert run["gain"]["value"] == 4


def test_a_gain_on_a_harmful_parent_merges_without_it_and_apply_can_be_repeated(tmp_path):
    solution = "A = 0\n" + "#\n" * 9 + "B = 0\nVALUE = A + B\n"
    project = Project(tmp_path, {"solution.py": solution}, ideas=["sed -i 's/A = 0/A = -10/' solution.py"])
    project.set_task(files={"edit": ["solution.py", "*.txt"]})
    project.run()
    for under, plan, gain in (("1", "s/B = 0/B = 3/", 3), ("0", "s/B = 3/B = 4/", 4)):
        project.cli("steer", "add", "--under", under, f"Raise B to {gain}")
        project.set_ideas([], unplanned=f"sed -i '{plan}' solution.py; rm -f notes.txt; touch new.txt")
        assert project.json("resume")["gain"]["value"] == gain
        assert "solution.py" in project.json("apply")["files"]
        assert project.json("apply")["files"] == []
        assert project.json("eval")["dev"] == gain
