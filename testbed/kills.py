"""Kill a run at random moments, resume it each time, and check that nothing was lost or paid for twice."""

import json
import os
import signal
import subprocess
import time
from collections import Counter

import sapwood
from testbed.project import Project, processes_with, tried, wait_for
from testbed.server import Reply, Researcher, Server, call

ATTEMPTS = 6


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
    seen, spent, kills = {}, 0, 0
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
                (os.kill if rng.random() < 0.5 else os.killpg)(process.pid, signal.SIGKILL)
                process.communicate()
            kills, command = kills + 1, ["resume", "--json"]
            wait_for(lambda: not processes_with(marker), 20)
            time.sleep(0.05)
            run = sapwood.status(repo=project.root)
            assert run["state"] in ("interrupted", "finished")
            seen, spent = _keeps(seen, spent, run)
    assert process.returncode == 0, stderr
    run = json.loads(stdout)
    _keeps(seen, spent, run)
    assert (run["state"], run["spent"]["attempts"], len(tried(run))) == ("finished", ATTEMPTS, ATTEMPTS)
    for node in tried(run):
        assert node["dev"] == 100 + int(node["hypothesis"].split()[1]), node
        assert [each["dev"] for each in sapwood.show(node["id"], repo=project.root)["rounds"]] == [0, node["dev"]]
    assert project.git("rev-parse", run["branch"]).strip() == run["best"]["commit"]
    assert run["gain"]["value"] == run["best"]["dev"] - 1 > 99
    # Every request that the server saw is charged, and only one that was in flight is sent again.
    assert run["spent"]["requests"] >= len(server.requests)
    repeats = Counter(request.raw for request in server.requests if request.role == "executor")
    assert sum(repeats.values()) - len(repeats) <= kills * parallel
    assert sum(repeats.values()) <= ATTEMPTS * 6 + kills * parallel
    assert project.git("status", "--porcelain") == ""
    project.git("fsck", "--no-dangling")
    return kills


def _keeps(seen, spent, run):
    now = {node["id"]: (node["commit"], node["dev"], node["status"] == "merged") for node in tried(run)}
    assert seen.items() <= now.items()
    assert run["spent"]["tokens"] >= spent
    return now, run["spent"]["tokens"]
