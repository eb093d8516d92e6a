"""Kill a run at random moments, resume it each time, and check that nothing was lost or paid for twice."""

import json
import os
import signal
import subprocess
import time

import sapwood
from testbed.project import Project, processes_with, tried, wait_for
from testbed.server import Reply, Researcher, Server, call

ATTEMPTS = 6
REQUESTS_AN_ATTEMPT = 6  # five steps and the report


class Steady(Researcher):
    """Two rounds an attempt, with an edit after the first that only a faithful resume keeps."""

    def steps(self, idea):
        return [
            call("edit", path="solution.py", new="VALUE = 0\n"),
            call("evaluate"),
            call("shell", command=f"echo 'VALUE += {idea}' >> solution.py"),
            call("shell", command="echo 'VALUE += 100' >> solution.py"),
            call("evaluate"),
        ]

    def __call__(self, request) -> Reply:
        reply = super().__call__(request)
        reply.usage = (1000, 0)
        return reply


def run_with_kills(parent, rng, *, backend, parallel, most, spread):
    """Each kill comes up to `spread` seconds after a process has begun its run. Returns how many landed."""
    marker = f"marker-{os.getpid()}-{rng.getrandbits(32)}"
    evaluate = {split: f"python -S eval.py {split} {marker}" for split in ("dev", "test")}
    project = Project(parent, evaluate=evaluate, sandbox={"backend": backend})
    progress = _Progress()
    kills = 0
    with Server(Steady()) as server:
        command = ["run", *server.flags, "--attempts", ATTEMPTS, "--parallel", parallel, "--json"]
        while True:
            process = project.start(*command, start_new_session=True)
            process.stderr.readline()
            try:
                stdout, stderr = process.communicate(timeout=rng.uniform(0, spread) if kills < most else None)
                break
            except subprocess.TimeoutExpired:
                # The harness alone, or its whole process group.
                kill = os.kill if rng.random() < 0.5 else os.killpg
                kill(process.pid, signal.SIGKILL)
                process.communicate()
            kills += 1
            command = ["resume", "--json"]
            wait_for(lambda: not processes_with(marker), 20)
            time.sleep(0.05)
            run = sapwood.status(repo=project.root)
            assert run["state"] in ("interrupted", "finished")
            progress.check_and_update(run)
    assert process.returncode == 0, stderr
    run = json.loads(stdout)
    progress.check_and_update(run)
    _check_result(project, run)
    _check_requests(server.requests, run, most_in_flight=kills * parallel)
    return kills


def _check_result(project, run):
    assert (run["state"], run["spent"]["attempts"], len(tried(run))) == ("finished", ATTEMPTS, ATTEMPTS)
    for node in tried(run):
        assert node["dev"] == 100 + int(node["hypothesis"].split()[1]), node
        assert [each["dev"] for each in sapwood.show(node["id"], repo=project.root)["rounds"]] == [0, node["dev"]]
    assert project.git("rev-parse", run["branch"]).strip() == run["best"]["commit"]
    assert run["gain"]["value"] == run["best"]["dev"] - 1 > 99
    assert project.git("status", "--porcelain") == ""
    project.git("fsck", "--no-dangling")


def _check_requests(requests, run, most_in_flight):
    """Every request that the server saw is charged, and only one that was in flight at a kill is sent again."""
    assert run["spent"]["requests"] >= len(requests)
    sent = [request.raw for request in requests if request.role == "executor"]
    assert len(sent) - len(set(sent)) <= most_in_flight
    assert len(sent) <= ATTEMPTS * REQUESTS_AN_ATTEMPT + most_in_flight


class _Progress:
    """The nodes and the spend that a run has shown so far, none of which it may lose."""

    def __init__(self):
        self.nodes = {}
        self.tokens = 0

    def check_and_update(self, run):
        nodes = {node["id"]: (node["commit"], node["dev"], node["status"] == "merged") for node in tried(run)}
        assert self.nodes.items() <= nodes.items()
        assert run["spent"]["tokens"] >= self.tokens
        self.nodes = nodes
        self.tokens = run["spent"]["tokens"]
