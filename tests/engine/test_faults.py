"""Kills, time-outs, limits and outages."""

import json
import random
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from testbed.kills import run_with_kills
from testbed.project import BACKENDS, BIN, Project, processes_with, set_value, statuses, tried, wait_for, write_solution

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(("backend", "parallel"), list(zip(BACKENDS, (1, 2), strict=False)))
def test_kills_at_random_moments_lose_nothing(tmp_path, backend, parallel):
    assert run_with_kills(tmp_path, random.Random(parallel), backend=backend, parallel=parallel, most=4, spread=1) > 0


@pytest.mark.parametrize("moment", ["gated", "judged", "measured"])
def test_a_kill_in_the_middle_of_a_merge_loses_nothing(tmp_path, moment):
    project = Project(tmp_path, ideas=[set_value(5)])
    # The kill follows the first commit that holds the event, so before the branch can have moved.
    program = (
        "import asyncio, os, sapwood\n"
        "from sapwood.store.record import Record\n"
        "commit, kinds = Record.commit, []\n"
        f"Record.commit = lambda self: (commit(self), {moment!r} in kinds and os.kill(os.getpid(), 9))\n"
        "sapwood.run(watch=lambda state, event: kinds.append(getattr(event, 'NAME', None)))"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=project.root, env=project.env).returncode == -9
    run = project.json("resume")
    assert (statuses(run), run["spent"]["attempts"], run["gain"]["value"]) == (["merged"], 1, 4)
    assert project.git("show", f"{run['branch']}:solution.py") == "VALUE = 5\n"
    whole = Project(tmp_path, name="whole", ideas=[set_value(5)]).run()
    assert run["spent"]["evaluations"] == whole["spent"]["evaluations"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_signal_leaves_no_process_and_a_resumable_run(tmp_path, backend, sent, code):
    marker = f"777{int(sent)}.{len(backend)}"
    switch = tmp_path / "switch"
    switch.mkdir()
    slow = f"test -e {switch}/on || {{ setsid sleep {marker} & trap '' TERM INT; sleep {marker}; }}; {set_value(5)}"
    project = Project(tmp_path, ideas=[set_value(2), slow], sandbox={"backend": backend, "read": [str(switch)]})
    process = project.start("run", "--json")
    wait_for(lambda: len(processes_with(f"sleep {marker}")) >= 3)
    assert "is live" in project.cli("resume", code=2).stderr
    assert (project.json("status")["state"], statuses(project.json("status"))) == ("running", ["merged", "running"])
    process.send_signal(sent)
    stdout, _ = process.communicate()
    assert process.returncode == code
    assert code < 0 or json.loads(stdout)["state"] == "interrupted"
    wait_for(lambda: not processes_with(marker), 20)
    assert project.json("status")["state"] == "interrupted"
    (switch / "on").touch()
    run = project.json("resume")
    assert (statuses(run), run["spent"]["attempts"]) == (["merged", "merged"], 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_runaway_candidates_are_stopped_and_the_run_goes_on(tmp_path, backend):
    marker = f"8888.{len(backend)}"
    cases = {
        write_solution(f"import os\nos.system('setsid sleep {marker} & trap \"\" TERM; sleep {marker}')"): "timed out",
        write_solution("while True: print('x' * 10**6)"): "printed more than",
        write_solution("import time\nheld = b'x' * 600_000_000\ntime.sleep(60)"): "memory",
        "truncate -s 60M solution.py": "MB, the limit",
        "mkdir lib; cd lib; seq 5001 | xargs touch": "over the limit of 5,000",
        f"{set_value(0)}; mkdir -p lib/a/b; mkfifo lib/pipe; chmod 0 lib/a solution.py .": None,
        set_value(5): None,
    }
    project = Project(tmp_path, ideas=list(cases), evaluate={"timeout": 5}, files={"edit": ["solution.py", "lib"]})
    project.set_task(sandbox={"backend": backend, "memory_gb": 0.3})
    run = project.run()
    assert statuses(run) == ["failed"] * 5 + ["done", "merged"]
    for node, words in zip(tried(run)[:5], cases.values(), strict=False):
        assert words in node["reason"]
    assert not processes_with(marker)


@pytest.mark.skipif(sys.platform != "linux", reason="mounts a small disk in a Linux namespace")
def test_a_full_disk_stops_the_run_as_resumable_and_is_no_evidence(tmp_path):
    waiting = f"sleep 2.468; head -c 99999 /dev/zero > scratch && {set_value(5)}"
    project = Project(tmp_path, ideas=[set_value(2), waiting])
    disk, sapwood = tmp_path / "disk", BIN / "sapwood"
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size=30m tmpfs {disk} && cp -a {project.root} {disk}/repo && cd {disk}/repo || exit 9
        {sapwood} run --json > {tmp_path}/first.json & run=$!
        until pgrep -f 'sleep 2.46[8]' > /dev/null; do sleep 0.02; done
        cat /dev/zero > ../ballast
        wait $run; echo $? > {tmp_path}/code
        rm ../ballast
        {sapwood} resume --json
    """
    command = f"unshare --map-root-user --mount sh -c {shlex.quote(script)}"
    done = subprocess.run(command, shell=True, env=project.env, capture_output=True, text=True)
    first = json.loads((tmp_path / "first.json").read_text())
    assert ((tmp_path / "code").read_text(), first["state"]) == ("1\n", "failed"), done.stderr
    assert "full" in first["error"]
    assert statuses(json.loads(done.stdout)) == ["merged", "merged"]


def test_running_unsealed_takes_a_setting_and_marks_every_result(tmp_path):
    project = Project(tmp_path, ideas=[set_value(5)])
    assert project.run("--sandbox", "none")["sealed"] is False
    assert project.json("resume", "--sandbox", "auto")["sealed"] is False
    for command in ("status", "tree", "runs", "apply"):
        assert "NOT SEALED" in project.cli(command).stdout


def test_a_run_stored_in_format_1_opens_whole_and_resumes(tmp_path):
    project = Project(tmp_path, commit=False)
    project.git("fetch", "-q", str(FIXTURES / "format-1/repository.bundle"), "refs/*:refs/*", "--update-head-ok")
    project.git("reset", "-q", "--hard")
    expected = json.loads((FIXTURES / "format-1/status.json").read_text())
    folder = project.root / ".sapwood/runs" / expected["run"]
    folder.mkdir(parents=True)
    shutil.copy(FIXTURES / "format-1/run.db", folder)
    found = project.json("status")
    assert {key: found[key] for key in expected} == expected
    assert "VALUE = 11" in project.cli("show", "1", "--transcript").stdout
    assert project.json("resume", "--agent", "tune", "--attempts", 5)["best"]["dev"] > expected["best"]["dev"]
    with closing(sqlite3.connect(folder / "run.db")) as database:
        database.execute("PRAGMA user_version = 2")
    for command in ("status", "resume"):
        assert "Upgrade Sapwood" in project.cli(command, code=2).stderr


def test_a_finished_command_is_not_run_again_after_a_kill_while_its_edit_is_scored(tmp_path):
    project = Project(
        tmp_path, ideas=[], evaluate={"dev": "grep -q 5 solution.py && sleep $((1)).357; python -S eval.py dev"}
    )
    project.set_ideas([set_value(5)], execute={"usage": {"input_tokens": 1000}})
    process = project.start("run")
    wait_for(lambda: processes_with("sleep 1.357"))
    process.kill()
    process.communicate()
    run = project.json("resume")
    assert (run["spent"]["tokens"], run["gain"]["value"]) == (1000, 4)
