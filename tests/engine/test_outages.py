"""The run's own trouble is never held against a hypothesis, and never without end."""

import os
import random
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest

import sapwood
from testbed.project import (
    BACKENDS,
    EVALUATOR,
    Project,
    Switch,
    live,
    processes_with,
    result_of,
    set_value,
    statuses,
    tried,
    wait_for,
    write_solution,
)
from testbed.server import Researcher, Server, call, error


@pytest.mark.parametrize("needed_by", ["dev", "test", "check", "produce", "executor", "forgiving", "forgiving test"])
def test_what_breaks_the_trunk_too_stops_the_run_as_resumable(tmp_path, needed_by):
    switch = Switch(tmp_path)
    switch.set("data")
    needs = f"cat {switch.folder}/data"
    evaluate = {
        "dev": {"dev": f"{needs} && python -S eval.py dev"},
        "test": {"test": f"{needs} && python -S eval.py test"},
        "check": {"check": needs},
        "produce": {"produce": f"{needs} && cut -c9- solution.py > guess", "dev": "cat guess", "test": "cat guess"},
        "executor": {"dev": f"{needs} && python -S eval.py dev"},
        "forgiving": {"dev": f"{needs} && python -S eval.py dev || echo 'score: 0'"},
        "forgiving test": {"test": f"{needs} && python -S eval.py test || echo 'score: 0'"},
    }[needed_by]
    reading = f"{needs} && " if needed_by == "executor" else ""
    ideas = [f"{switch.wait()}; {reading}{set_value(value)}" for value in (2, 3, 4, 5)]
    project = Project(tmp_path, ideas=ideas, evaluate=evaluate, sandbox=switch.sandbox)
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    (switch.folder / "data").unlink()
    switch.set()
    run = result_of(process, code=1)
    # An evaluator that hides its failure shows it only by the second like score.
    lost = ["done"] if needed_by == "forgiving" else []
    assert (run["state"], [node["status"] for node in tried(run)]) == ("failed", lost)
    assert "trunk" in run["error"]
    switch.set("data")
    run = project.json("resume")
    assert (statuses(run), run["spent"]["attempts"]) == (lost + ["merged"] * (4 - len(lost)), 4)


def test_an_outage_in_the_final_measurement_is_not_the_winners_failure(tmp_path):
    switch = Switch(tmp_path)
    switch.set("data")
    final = f"if grep -q 5 solution.py; then {switch.wait()}; fi; cat {switch.folder}/data && python -S eval.py dev"
    project = Project(tmp_path, ideas=[set_value(5)], evaluate={"final": final}, sandbox=switch.sandbox)
    process = project.start("run", "--json")
    wait_for(lambda: [each for each in switch.is_reached() if " sh -c until" in each])
    (switch.folder / "data").unlink()
    switch.set()
    assert result_of(process, code=1)["objection"] is None
    switch.set("data")
    assert project.json("resume")["gain"] == {
        "value": 4,
        "low": None,
        "high": None,
        "repeats": 2,
        "split": "final",
        "verdict": "exact",
    }


def kill(marker):
    listing = subprocess.run(["pgrep", "-f", f"^sleep {marker}"], capture_output=True, text=True).stdout
    subprocess.run(["kill", "-9", *listing.split()], check=True)


def test_an_evaluation_that_is_killed_from_outside_is_measured_again(tmp_path):
    switch, marker = Switch(tmp_path), f"61.{random.SystemRandom().getrandbits(30)}"
    dev = (
        f"if grep -q 5 solution.py && ! test -e {switch.folder}/on; then exec sleep {marker}; fi; python -S eval.py dev"
    )
    project = Project(tmp_path, ideas=[set_value(5)], evaluate={"dev": dev}, sandbox=switch.sandbox)
    process = project.start("run", "--json")
    wait_for(lambda: [each for each in processes_with(marker) if each.split()[1] == "sleep"])
    switch.set()
    kill(marker)
    assert statuses(result_of(process)) == ["merged"]


def test_an_executor_that_is_killed_from_outside_gets_one_more_try(tmp_path):
    switch, marker = Switch(tmp_path), f"62.{random.SystemRandom().getrandbits(30)}"
    killed_once = f"test -f {switch.folder}/on || {{ {set_value(0)}; sleep {marker}; exit 137; }}; sed -i s/1/5/ *n.py"
    project = Project(tmp_path, ideas=[killed_once, "exit 137"], sandbox=switch.sandbox)
    process = project.start("run", "--json")
    wait_for(lambda: [each for each in processes_with(marker) if each.split()[1] == "sleep"])
    switch.set()
    kill(marker)
    assert statuses(result_of(process)) == ["merged", "failed"]


def test_an_executor_that_always_breaks_down_alike_does_not_use_up_the_budget(tmp_path):
    project = Project(tmp_path, ideas=["echo No connection after $$ ms >&2; exit 1"] * 9)
    run = project.run(code=1)
    assert "No connection" in run["error"] and statuses(run) == ["failed"] * 3 + ["pending"]


def test_a_quick_failure_does_not_cost_a_whole_evaluation_of_the_trunk(tmp_path):
    switch = Switch(tmp_path)
    dev = f"python -S eval.py dev && if test -f {switch.folder}/on; then sleep 250; fi"
    idea = f"{switch.wait()}; {write_solution('oops(')}"
    project = Project(tmp_path, ideas=[idea], evaluate={"dev": dev}, sandbox=switch.sandbox)
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    switch.set()
    run = result_of(process)
    assert statuses(run) == ["failed"] and run["spent"]["evaluation_seconds"] < 200


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_endless_command_is_held_still_while_the_others_are_timed(tmp_path, backend):
    marker = f"spinning-{backend}-{os.getpid()}"

    class OneStuck(Researcher):
        def steps(self, idea):
            stuck = [call("shell", command=f"sh -c 'while sleep 0.1; do :; done' {marker}")]
            return stuck if idea == 1 else super().steps(idea)

        def executor(self, request):
            if request.idea > 1:
                wait_for(lambda: processes_with(marker))
            return super().executor(request)

    def timing():
        return subprocess.run(["pgrep", "-f", f"^sh -c sleep 0.5; : timing-{marker[9:]}"], capture_output=True).stdout

    states = set()
    evaluate = {"dev": f"python -S eval.py dev; sh -c 'sleep 0.5; :' timing-{marker[9:]}", "timed": True}
    with Server(OneStuck()) as server:
        project = Project(tmp_path, evaluate=evaluate, sandbox={"backend": backend})
        process = project.start("run", *server.flags, "--parallel", 2, "--attempts", 3, "--policy", "htr", "--json")
        waiting = live(project, lambda run: [each for each in run["activity"] if each["state"] == "waiting"])
        assert any("while sleep 0.1" in each["waits_for"][0] for each in waiting["activity"] if each["waits_for"])

        def others_have_ended(run):
            # A listing takes time, so it counts only if one evaluation lasted from before it until after it.
            before, listing, after = timing(), processes_with(marker), timing()
            if before and before == after:
                states.update(each[0] for each in listing if each.split()[1:4] == ["sh", "-c", "while"])
            return sum(status in ("merged", "done") for status in statuses(run)) == 2

        live(project, others_have_ended)
        wait_for(lambda: "of node 1 has been running for" in project.cli("status").stdout)
        project.cli("stop")
        run = result_of(process)
    # A shell that is caught in vfork waits, as D, for its stopped child.
    assert states - {"D"} == {"T"}
    assert (run["stop_reason"], run["activity"]) == ("stopped", []) and run["gain"]["value"] > 0


def stopped(project, process, code):
    project.cli("stop")
    process.wait(90)
    return result_of(process, code)


@pytest.mark.parametrize("key", ["setup", "dev", "final"])
def test_stop_ends_a_measurement_before_or_after_the_search(tmp_path, key):
    switch = Switch(tmp_path)
    evaluate = {key: f"{switch.wait()}; python -S eval.py dev"}
    project = Project(tmp_path, ideas=[set_value(5)], evaluate=evaluate, sandbox=switch.sandbox)
    process = project.start("run", "--json")
    wait_for(switch.is_reached)
    run = stopped(project, process, 130)
    assert (run["state"], run["stop_reason"]) == ("interrupted", "stopped") and not switch.is_reached()
    switch.set()
    assert project.json("resume")["gain"]["value"] == 4


def test_stop_ends_an_endless_candidate_and_still_measures_the_gain(tmp_path):
    switch = Switch(tmp_path)
    endless = write_solution(f'import os\nos.system("{switch.wait()}")\nVALUE = 9')
    project = Project(tmp_path, ideas=[set_value(5), endless], sandbox=switch.sandbox)
    process = project.start("run", "--json")
    live(project, lambda run: any("dev evaluation of node 2" in each["what"] for each in run["activity"]))
    run = stopped(project, process, 0)
    assert (statuses(run), run["gain"]["value"]) == (["merged", "pending"], 4)


def test_stop_ends_the_wait_for_a_reviewer(tmp_path):
    script = Researcher()
    script.reviewer = lambda _: error(429, **{"retry-after": "280"})
    with Server(script) as server:
        project = Project(tmp_path)
        process = project.start("run", *server.flags, "--attempts", 1, "--json")
        wait_for(lambda: server.sent("reviewer"))
        assert stopped(project, process, 0)["stop_reason"] == "stopped"
        del script.reviewer
        assert project.json("resume")["gain"]["value"] == 10


def test_no_damage_to_one_record_hides_another_or_gives_a_traceback(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    good, bad = (project.run()["run"] for _ in range(2))
    file = project.root / ".sapwood/runs" / bad / "run.db"
    whole, page = file.read_bytes(), 4096
    damages = [
        b"",
        whole[: len(whole) // 2],
        whole.replace(b'"hypothesis"', b'"hypothesi\xff"'),
        whole.replace(b"judged", b"jodged"),
    ]
    damages += [whole[:at] + bytes(page) + whole[at + page :] for at in range(0, len(whole), page)]
    for damage in damages:
        file.write_bytes(damage)
        listed = sapwood.runs(repo=project.root)
        assert [(run["run"], run["gain"]["value"]) for run in listed[:1]] == [(good, 4)] and listed[1]["run"] == bad
        for read in (sapwood.status, sapwood.report, partial(sapwood.show, "1", transcripts=True)):
            with suppress(sapwood.UsageError):
                read(repo=project.root)
        assert sapwood.clean(repo=project.root, keep=0, dry_run=True)["runs"] == [good, bad]
    file.write_bytes(damages[5])
    assert f"{bad} unreadable" in project.cli("runs").stdout
    for command in (["status"], ["tree"], ["show", "1"], ["resume"], ["apply"], ["report"], ["steer", "add", "More"]):
        assert f"clean --run {bad}" in project.cli(*command, code=2).stderr
    assert project.json("clean", "--run", bad)["runs"] == [bad]
    assert project.json("apply")["run"] == good


def test_an_act_that_was_never_written_whole_does_not_stop_a_resume(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    project.write({f".sapwood/runs/{project.run()['run']}/inbox/1-1.json": ""})
    assert project.json("resume")["gain"]["value"] == 4


@pytest.mark.parametrize(
    ("command", "held_out"),
    [
        (["run"], 1002.125),
        (["eval"], 1002.125),
        (["eval", "other"], 1001.125),
        (["compare", "--policy", "linear", "--seeds", 1], 1005.125),
    ],
)
def test_git_gc_takes_nothing_that_a_command_needs(tmp_path, command, held_out):
    switch = Switch(tmp_path)
    evaluate = {"dev": f"{switch.wait()}; python -S eval.py dev"}
    project = Project(tmp_path, ideas=[set_value(5)], evaluate=evaluate, sandbox=switch.sandbox)
    project.git("branch", "other")
    project.write({"solution.py": "VALUE = 2\n", "eval.py": f"{EVALUATOR}# Not committed.\n"})
    process = project.start(*command, "--json")
    wait_for(switch.is_reached)
    project.git("gc", "-q", "--prune=now")
    switch.set()
    found = result_of(process)
    assert found.get("state", "finished") == "finished" and str(held_out) in str(found)
    assert not [ref for ref in project.git("for-each-ref").splitlines() if "scratch-" in ref or "batch-" in ref]


def test_clean_drops_the_ref_that_a_killed_command_has_left(tmp_path):
    switch = Switch(tmp_path)
    project = Project(tmp_path, evaluate={"dev": switch.wait()}, sandbox=switch.sandbox)
    project.write({"solution.py": "VALUE = 2\n"})
    process = project.start("eval")
    wait_for(switch.is_reached)
    process.kill()
    process.communicate()
    assert "refs/sapwood/" in project.git("for-each-ref")
    project.cli("clean")
    assert "refs/sapwood/" not in project.git("for-each-ref")


def test_scores_near_1e12_are_gated_like_any_others(tmp_path):
    jitter = "random.Random(str(solution.VALUE) + os.environ['SAPWOOD_SEED']).uniform(-0.99, 0.99)"
    score = f"solution.VALUE if sys.argv[1] == 'dev' else 1e12 + {jitter}"
    evaluator = f"import os, random, sys, solution\nprint('score:', {score})\n"
    ideas = [set_value(value) for value in range(2, 8)]
    project = Project(tmp_path, {"eval.py": evaluator}, ideas=ideas)
    for seed in range(3):
        assert project.run("--seed", seed)["state"] == "finished"
    project.write({"eval.py": "import solution\nprint('score:', 10**13 + solution.VALUE)\n"})
    assert project.run("--attempts", 1)["gain"]["value"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    "printing",
    [
        "print('score: 0.5 \N{FULL BLOCK}\N{ROCKET}\\n' * 1_000_000)",
        "print('\N{ROCKET}' + 'x ' * 10_000_000)",
        "sys.stderr.write('ab\\n' * 7_000_000)",
        """print('{"guesses": [' + '[1, "a]"], ' * 1_200_000 + '0], "items": [7], "score": 7}')""",
    ],
    ids=["scores", "one line", "errors", "JSON"],
)
def test_the_harness_holds_little_more_than_what_an_evaluator_prints(tmp_path, printing):
    def peak(code):
        project.write({"eval.py": f"import sys\n{code}\nprint('score: 7')\n"})
        program = (
            "import sapwood\nassert sapwood.evaluate(split='dev')['dev'] == 7\nprint(open('/proc/self/status').read())"
        )
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=project.root, env=project.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1000

    project = Project(tmp_path)
    assert peak(printing) - peak("") < 3 * 21_000_000
