"""Stepping into a live run."""

import signal

import pytest

import sapwood
from testbed.project import Project, Switch, live, processes_with, result_of, set_value, statuses, tried, wait_for
from testbed.server import Researcher, Server


def test_a_veto_ends_a_running_attempt_and_a_stop_still_gates_what_is_done(tmp_path):
    project = Project(tmp_path, ideas=["sleep 4321.1", f"{set_value(5)}; sleep 4321.2", set_value(9)])
    process = project.start("run", "--json")
    wait_for(lambda: processes_with("4321.1"))
    project.cli("steer", "veto", "1", "Too", "slow.")
    wait_for(lambda: processes_with("4321.2"))
    assert not processes_with("4321.1")
    project.cli("stop")
    run = result_of(process)
    assert (run["state"], run["stop_reason"], run["gain"]["value"]) == ("finished", "stopped", 4)
    assert statuses(run) == ["pruned", "merged"]
    assert [act["action"] for act in run["steering"]] == ["veto", "stop"]
    assert "not live" in project.cli("stop", code=2).stderr


def test_review_mode_guidance_an_added_idea_a_pause_and_a_new_budget(tmp_path):
    project = Project(tmp_path)

    def act(action, **more):
        assert sapwood.steer(action, repo=project.root, **more)["taken"]

    def awaited(kind):
        return live(project, lambda run: [each["kind"] for each in run["awaiting"]] == [kind])["awaiting"][0]["node"]

    with Server(Researcher()) as server:
        process = project.start("run", *server.flags, "--approve", "both", "--attempts", 1, "--json")
        first = awaited("idea")
        assert not server.sent("executor")
        act("pause")
        act("guide", text="Keep it readable.")
        act("add", text="Idea 70")
        act("budget", attempts=2)
        with pytest.raises(sapwood.UsageError, match="no known price"):
            act("budget", usd=5)
        paused = live(project, lambda run: run["paused"])
        assert "Paused" in project.cli("status").stdout
        assert sapwood.status(repo=project.root)["spent"] == paused["spent"]
        act("continue")
        own = awaited("merge")
        assert project.git("show", f"{paused['branch']}:solution.py") == "VALUE = 1\n"
        project.cli("steer", "approve", own)
        awaited("idea")
        act("prioritise", node=first)
        run = result_of(process)
    assert {node["hypothesis"]: node["status"] for node in tried(run)} == {"Idea 70": "merged", "Idea 1": "done"}
    assert all("Keep it readable." in request.raw for request in server.requests if request.role == "executor")
    assert "Keep it readable." in server.sent("coordinator")


def test_acts_on_an_ended_run_wait_for_its_resume_and_bad_ones_are_refused(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas([set_value(2), set_value(3), set_value(4)], batch=3)
    waiting = [node["id"] for node in project.run("--attempts", 1)["nodes"] if node["status"] == "pending"]
    for words, message in (
        (["veto"], "give a node"),
        (["veto", "0"], "root"),
        (["veto", "9"], "no node"),
        (["add", " "], "give a text"),
        (["dance"], "no action"),
    ):
        assert message in project.cli("steer", *words, code=2).stderr
    assert not project.json("steer", "veto", waiting[0])["taken"]
    run = project.json("resume", "--attempts", 9)
    assert (run["nodes"][int(waiting[0])]["status"], run["spent"]["attempts"]) == ("pruned", 2)


def test_a_merge_that_waits_when_the_run_stops_is_named_and_can_be_approved_later(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    process = project.start("run", "--approve", "merges", "--attempts", 1)
    live(project, lambda run: run["awaiting"])
    assert "an act of its own" in project.cli("steer", "guide", "More", "--attempts", 3, code=2).stderr
    project.cli("stop")
    assert "waits for approval" in process.communicate()[0]
    project.cli("steer", "approve", "1")
    assert project.json("resume")["gain"]["value"] == 4


TWO_PARTS = "A = 0\n" + "#\n" * 9 + "B = 0\nVALUE = A + B\n"


def changed_lines(diff):
    return sorted(text for text in diff.splitlines() if text[:1] in "+-" and text[:3] not in ("+++", "---"))


def test_the_diff_of_a_stacked_node_is_all_that_would_merge(tmp_path):
    project = Project(tmp_path, {"solution.py": TWO_PARTS}, ideas=["sed -i 's/A = 0/A = 1/' solution.py"])
    project.set_task(gate={"min_gain": 2})
    assert statuses(project.run()) == ["done"]
    project.cli("steer", "add", "--under", "1", "Raise B")
    project.set_ideas([], unplanned="sed -i 's/B = 0/B = 2/' solution.py")
    process = project.start("resume", "--approve", "merges", "--json")
    live(project, lambda run: run["awaiting"])
    shown = project.json("show", "1.1")["diff"]
    assert changed_lines(shown) == ["+A = 1", "+B = 2", "-A = 0", "-B = 0"]
    project.cli("steer", "approve", "1.1")
    run = result_of(process)
    merged = project.git("diff-tree", "-p", run["baseline"]["commit"], run["branch"])
    assert shown == project.json("show", "1.1")["diff"] == merged


def test_the_diff_of_a_change_that_replaces_its_rival_shows_what_it_undoes(tmp_path):
    switch = Switch(tmp_path)
    ideas = [f"{set_value(5)}; echo kept > extra.txt", f"{switch.wait()}; {set_value(9)}"]
    project = Project(tmp_path, ideas=[], files={"edit": ["solution.py", "extra.txt"]}, sandbox=switch.sandbox)
    project.set_ideas(ideas, batch=2)
    process = project.start("run", "--parallel", 2, "--attempts", 2, "--json")
    wait_for(switch.is_reached)
    live(project, lambda run: "merged" in statuses(run))
    switch.set()
    assert statuses(result_of(process))[:2] == ["merged", "merged"]
    shown = project.json("show", "2", "--transcript")
    assert changed_lines(shown["diff"]) == ["+VALUE = 9", "-VALUE = 5", "-kept"]
    review = next(each for each in shown["transcripts"] if each["role"] == "reviewer")
    assert "-kept" in review["messages"][0]["content"]


def test_an_approval_of_an_idea_never_lets_its_merge_through(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    process = project.start("run", "--approve", "both", "--attempts", 1, "--json")
    live(project, lambda run: run["awaiting"])
    assert "steer approve 1 idea" in project.cli("status").stdout
    assert "not its merge" in project.cli("steer", "approve", "1", "merge", code=2).stderr
    # Two approvals of the idea are on their way. One is held up until the merge waits.
    process.send_signal(signal.SIGSTOP)
    assert not project.json("steer", "approve", "1")["taken"]
    [act] = project.root.glob(".sapwood/runs/*/inbox/*.json")
    late = act.read_text()
    process.send_signal(signal.SIGCONT)
    waiting = live(project, lambda run: [each["kind"] for each in run["awaiting"]] == ["merge"])["awaiting"]
    (draft := act.with_name("late.draft")).write_text(late)
    draft.rename(act.with_name("late.json"))
    assert live(project, lambda run: len(run["steering"]) == 2)["awaiting"] == waiting
    assert "not its idea" in project.cli("steer", "approve", "1", "idea", code=2).stderr
    with pytest.raises(sapwood.UsageError, match="no longer the one"):
        sapwood.steer("approve", repo=project.root, node="1", kind="merge", candidate="0" * 40)
    assert statuses(project.json("status"))[0] == "running"
    sapwood.steer("approve", repo=project.root, **waiting[0])
    assert result_of(process)["gain"]["value"] == 4


def test_an_approved_merge_waits_again_if_it_has_become_another_change(tmp_path):
    project = Project(tmp_path, {"solution.py": TWO_PARTS}, ideas=[])
    switch = Switch(tmp_path)
    project.set_task(sandbox=switch.sandbox)
    ideas = [f"{switch.wait()}; sed -i 's/A = 0/A = 1/' solution.py", "sed -i 's/B = 0/B = 2/' solution.py"]
    project.set_ideas(ideas, batch=2)
    process = project.start("run", "--approve", "merges", "--parallel", 2, "--attempts", 2, "--json")
    [first] = live(project, lambda run: run["awaiting"])["awaiting"]
    process.kill()
    process.communicate()
    project.cli("steer", "approve", "2", "merge")
    switch.set()
    # One worker takes node 1 first, so node 2 comes to lie on another trunk.
    process = project.start("resume", "--parallel", 1, "--json")
    live(project, lambda run: [each["node"] for each in run["awaiting"]] == ["1"])
    project.cli("steer", "approve", "1", "merge")
    [second] = live(project, lambda run: [each["node"] for each in run["awaiting"]] == ["2"])["awaiting"]
    assert second["candidate"] != first["candidate"]
    project.cli("steer", "approve", "2", "merge")
    assert result_of(process)["gain"]["value"] == 3
