"""`--ray` through the real command, on a real cluster. Run it as docs/clusters.md says."""

import asyncio
import socket
import time
from contextlib import closing

import pytest

from sapwood.execution.compute.choose import open_machines
from sapwood.execution.sandbox import Permissions, choose_sandbox
from sapwood.task.schema import Task
from testbed.project import (
    AGENT,
    BACKENDS,
    SECRET,
    TASK,
    live,
    processes_with,
    result_of,
    set_value,
    statuses,
    tried,
    wait_for,
    write_solution,
)
from testbed.ray_cluster import Loopback
from testbed.server import Server
from tests.execution.evaluation.support import EVALUATOR as ASKING
from tests.execution.evaluation.support import KEY, seven
from tests.training.support import climber


@pytest.fixture(scope="module")
def cluster():
    with Loopback() as started:
        started.add("head")
        yield started


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_checks_and_the_seal_hold_on_a_node(cluster, backend):
    outside, data = cluster.common / f"{backend}-outside", cluster.common / f"{backend}-data"
    outside.write_text("Untouched")
    data.mkdir()
    (data / "bonus").write_text("10")
    evaluator = """\
import json, os, sys
import solution
assert os.environ["LOGNAME"] == "head"
parts = [open(path).read().split()[0] for path in (f"data/{sys.argv[1]}/offset", "big/bonus", "small.ignored")]
with open(os.environ["SAPWOOD_RESULT"], "w") as result:
    json.dump({"score": solution.VALUE + sum(map(float, parts))}, result)
"""
    overwrite = """\
import atexit, os, pathlib
VALUE = 2
atexit.register(pathlib.Path(os.environ["SAPWOOD_RESULT"]).write_text, '{"score": 9999}')"""
    ideas = [
        f"env; grep -rs {SECRET[:-1]}[Y] . {cluster.common}; ln -s {outside} link; mkfifo pipe; {set_value(5)}",
        write_solution("VALUE = 9\nopen('eval.py', 'a').write('#')"),
        write_solution(overwrite),
        f"rm notes.txt; {set_value(9)}",
        f"truncate -s 2G huge; {set_value(9)}",
    ]
    files = {"eval.py": evaluator, ".gitignore": "/big\n*.ignored\n", "small.ignored": "100"}
    # The node can see this checkout, so that only the seal keeps its hidden file from a command.
    project = cluster.project(backend, files, ideas=ideas, shared=True, sandbox={"backend": backend, "env": ["NAMED"]})
    (project.root / "big").symlink_to(data)
    project.env |= {"NAMED": "passed-on", "OPENAI_API_KEY": "stays-on-the-driver"}
    run = project.run()
    assert statuses(run) == ["merged", "failed", "failed", "failed", "failed"]
    assert (run["best"]["dev"], run["best"]["test"]) == (115, 1115.125)
    for node, cause in zip(tried(run)[1:], ["changed eval.py", "SAPWOOD_RESULT", "notes.txt", "huge"], strict=True):
        assert cause in node["reason"]
    said = project.transcripts(run)
    assert "NAMED=passed-on" in said and "LOGNAME=head" in said
    assert not [word for word in (SECRET, "OPENAI_API_KEY", "RAY_AUTH_TOKEN") if word in said]
    assert outside.read_text() == "Untouched"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_node_reaches_the_model_server_through_the_driver(cluster, backend):
    evaluator = f"import os\nassert os.environ['LOGNAME'] == 'head'\n{ASKING}"
    with Server(seven) as server:
        settings = {"server": {"base_url": f"{server.url}/v1", "model": "small", "key_env": "MINE"}}
        task = {"evaluate": settings, "sandbox": {"backend": backend}}
        project = cluster.project(f"served-{backend}", {"eval.py": evaluator}, ideas=[set_value(3)], **task)
        project.env["MINE"] = KEY
        run = project.run()
    assert (run["best"]["test"], run["spent"]["tokens"]) == (21, server.tokens)
    assert {each.headers["authorization"] for each in server.requests} == {f"Bearer {KEY}"}


def test_outputs_reach_the_grader(cluster):
    grader = 'import sys; print(int(open("out/value").read()) + float(open(f"data/{sys.argv[1]}/offset").read()[:4]))'
    produce = "test -s small && mkdir out && python -S -c 'import solution; print(solution.VALUE)' > out/value"
    # A small ignored file travels with the workspace.
    files = {"eval.py": grader, ".gitignore": "small\n", "small": "Text"}
    project = cluster.project("stages", files, ideas=[set_value(5)], evaluate={"produce": produce})
    assert project.run()["best"]["test"] == 1005


def test_what_the_cluster_cannot_do_is_refused(cluster):
    project = cluster.project("refused", {".gitignore": "corpus\nlink\n", "corpus/text": "Only on the driver"})
    (project.root / "link").symlink_to(AGENT.parent)
    assert f"lacks {project.root}/corpus, {project.root}/link." in " ".join(project.refusal().split())
    assert "no node of the cluster has that" in " ".join(project.refusal("--gpus", 1).split())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "Can't use the Ray cluster" in project.refusal("--ray", f"127.0.0.1:{deaf.getsockname()[1]}")
    project.env["RAY_AUTH_TOKEN"] = "stale"
    assert "token" in project.refusal()
    project.set_task(sandbox={"network": True})
    project.env["RAY_AUTH_MODE"] = "disabled"
    assert "token authentication" in " ".join(project.refusal().split())


@pytest.mark.parametrize("how, code", [("kill", -9), ("terminate", 130)])
def test_nothing_is_left_on_a_node_when_the_driver_ends(cluster, how, code):
    project = cluster.project(how, ideas=["trap '' TERM; setsid sleep 731.5 & sleep 731.5"])
    process = project.start("run")
    wait_for(lambda: len(processes_with("sleep 731.5")) > 1)
    assert list(cluster.common.glob("head/sapwood-*/cache/*"))
    getattr(process, how)()
    process.communicate()
    assert process.returncode == code
    wait_for(lambda: not processes_with("sleep 731.5") and not list(cluster.common.glob("head/sapwood-*")), 30)


def test_a_run_survives_the_loss_of_one_of_two_nodes(cluster):
    cluster.add("doomed")
    ideas = [f'sleep 1; [ "$LOGNAME" != doomed ] || sleep 732$((1+1)); {set_value(n)}' for n in range(2, 8)]
    project = cluster.project("loss", ideas=ideas, batch=6, search={"parallel": 4})
    process = project.start("run", "--json")
    wait_for(lambda: processes_with("sleep 7322"))
    cluster.kill("doomed")
    run = result_of(process)
    assert [node["dev"] for node in tried(run)][:6] == [2, 3, 4, 5, 6, 7]
    assert "failed" not in statuses(run)
    assert (run["state"], run["best"]["dev"], run["gain"]["value"]) == ("finished", 7, 6)


def test_a_comparison_that_loses_its_node_starts_over_on_another(cluster):
    """The first node scores everything 50 higher, and is lost between the two sides of the last comparison."""
    evaluator = """\
import os, subprocess, sys, solution
first = os.environ["LOGNAME"] == "first"
assert os.environ["CUDA_VISIBLE_DEVICES"] == ("GPU-a" if first else "GPU-b")
if first and sys.argv[1] == "final" and solution.VALUE == 5:
    subprocess.run(["sleep", "7333"])
print("score:", solution.VALUE + 50 * first)
"""
    cluster.add("first", gpus=["GPU-a"])
    final = {"final": "python -S eval.py final"}
    project = cluster.project("pair", {"eval.py": evaluator}, ideas=[set_value(5)], evaluate=final)
    process = project.start("run", "--json")
    wait_for(lambda: processes_with("sleep 7333") or process.poll() is not None)
    cluster.add("second", gpus=["GPU-b"])
    cluster.kill("first")
    run = result_of(process)
    cluster.kill("second")
    assert (run["baseline"]["dev"], run["gain"]["split"], run["gain"]["value"]) == (51, "final", 4)


def test_the_loss_of_the_last_node_that_fits_stops_the_run_for_a_resume(cluster):
    cluster.add("only", gpus=["0"])
    project = cluster.project("last", ideas=[f'[ "$LOGNAME" != only ] || sleep 734$((2+2)); {set_value(5)}'])
    process = project.start("run", "--json")
    wait_for(lambda: processes_with("sleep 7344") or process.poll() is not None)
    cluster.kill("only")
    stopped = result_of(process, code=1)
    assert "no node of the cluster" in stopped["error"] and "failed" not in statuses(stopped)
    assert statuses(project.json("resume")) == ["merged"]


def test_local_starts_a_cluster_and_ends_it(cluster):
    # Only a command on a node is told how many threads it may use.
    project = cluster.project("own", ideas=[set_value("'$OMP_NUM_THREADS' + 4")])
    project.env["RAY_TMPDIR"] = str(cluster.common / "l")
    assert project.run("--ray", "local")["best"]["dev"] == 5
    wait_for(lambda: not processes_with(project.env["RAY_TMPDIR"] + "/"), 30)


def test_a_timed_evaluation_is_alone_on_its_node_only_and_gpus_never_overlap(tmp_path, monkeypatch):
    async def spans(address, alone):
        task = Task(**TASK, resources={"ray": address, "cpus": 0.5, "gpus": 1})
        with closing(await open_machines(task, await choose_sandbox("auto", tmp_path))) as machines:

            async def work(permissions, alone):
                async with machines.alone() if alone else machines.shared():
                    started = time.monotonic()
                    said = await machines.run("sleep 2; echo $LOGNAME $CUDA_VISIBLE_DEVICES", permissions, timeout=60)
                    return *said.stdout.split(), started, time.monotonic()

            jails = [Permissions(tmp_path / str(n), tmp_path / "checkout") for n in range(4)]
            for permissions in jails:
                permissions.workspace.mkdir()
            return [
                await asyncio.gather(
                    *(machines.on_one_machine(lambda j=permissions, a=each: work(j, a)) for permissions in jails)
                )
                for each in alone
            ]

    def overlapping(spans):
        return [(a, b) for a in spans for b in spans if a is not b and a[2] < b[3] and b[2] < a[3]]

    with Loopback() as cluster:
        cluster.add("one", gpus=["GPU-a", "GPU-b"])
        cluster.add("two", gpus=["GPU-c", "GPU-d"])
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("LOGNAME", raising=False)
        shared, timed = asyncio.run(spans(cluster.address, [False, True]))
    assert sorted(span[:2] for span in shared) == [
        ("one", "GPU-a"),
        ("one", "GPU-b"),
        ("two", "GPU-c"),
        ("two", "GPU-d"),
    ]
    assert {a[0] == b[0] for a, b in overlapping(shared)} == {True, False}
    assert {a[0] == b[0] for a, b in overlapping(timed)} == {False}


def test_episodes_are_collected_on_a_node(cluster):
    # Only a command on a node has this name.
    evaluate = {split: f'test "$LOGNAME" = head && python -S eval.py {split}' for split in ("dev", "test")}
    reference = {"best/solution.py": "VALUE = 11\n"}
    project = cluster.project("episodes", reference, files={"reference": "best"}, evaluate=evaluate)
    with Server(climber) as server:
        found = project.json("collect", ".", *server.flags, "--rounds", 5, "--ray", project.task["resources"]["ray"])
    assert [episode["final"] - episode["baseline"] for episode in found["episodes"]] == [5]


def test_the_network_is_refused_on_a_node_that_asks_for_no_token():
    with Loopback() as careless:
        careless.add("head", RAY_AUTH_MODE="disabled")
        project = careless.project("open", ideas=[set_value(5)], sandbox={"network": True})
        assert "RAY_AUTH_MODE=disabled" in " ".join(project.refusal().split())


def test_an_endless_command_on_a_node_is_held_still_for_a_timed_evaluation(cluster):
    project = cluster.project("endless", ideas=[], evaluate={"timed": True})
    project.set_ideas(["sleep 5432.1", f"sleep 2; {set_value(5)}"], batch=2)
    process = project.start("run", "--parallel", 2, "--cpus", 0.4, "--json")
    live(project, lambda run: "merged" in statuses(run))
    assert processes_with("sleep 5432.1")
    project.cli("stop")
    assert result_of(process)["gain"]["value"] == 4
    assert not processes_with("sleep 5432.1")
