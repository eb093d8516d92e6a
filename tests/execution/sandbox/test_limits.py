"""Limits hold, and no process outlives its command."""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
import time

import pytest

from sapwood.errors import OutageError
from tests.execution.sandbox import support as support
from tests.execution.sandbox.support import every, python

bench = support.bench

# Detaches twice, ignores polite signals, and holds a lock for as long as it lives.
DAEMON = python("""
import fcntl, os, signal, time
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
for polite in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
    signal.signal(polite, signal.SIG_IGN)
open("home", "w").write(os.environ["HOME"])
if os.fork():
    os.wait()
    os._exit(0)
os.setsid()
if os.fork():
    open("started", "w").close()
    os._exit(0)
time.sleep(60)
""")
HARNESS = """
import asyncio, pathlib, signal, sys
from sapwood.execution.sandbox import Permissions, choose_sandbox
backend, workspace, checkout, command = sys.argv[1:]
signal.signal(signal.SIGINT, lambda *_: pathlib.Path(workspace, "interrupted").touch())
async def main():
    sandbox = await choose_sandbox(backend, pathlib.Path(checkout))
    jail = Permissions(pathlib.Path(workspace), pathlib.Path(checkout))
    sys.exit((await sandbox.run(command, jail, timeout=60)).code)
asyncio.run(main())
"""


def daemon_is_gone(bench):
    assert (bench.workspace / "started").exists()
    with open(bench.workspace / "lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return not os.path.exists((bench.workspace / "home").read_text())


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_harness(bench, command):
    argv = [sys.executable, "-c", HARNESS, bench.sandbox.name, bench.workspace, bench.checkout, command]
    harness = subprocess.Popen(argv, start_new_session=True)
    wait_for((bench.workspace / "started").exists)
    return harness


@every
def test_a_daemon_ends_with_the_main_process(bench):
    assert bench.run(f"{DAEMON}; exit 3").code == 3
    assert daemon_is_gone(bench)


@every
def test_a_time_out_ends_the_whole_tree_and_keeps_the_output(bench):
    outcome = bench.run(f"trap '' TERM; echo so far; {DAEMON}; sleep 60", timeout=1.5)
    assert (outcome.code, outcome.stdout, outcome.stopped) == (137, "so far\n", "timed out after 1.5 s")
    assert daemon_is_gone(bench)


@every
def test_cancelling_ends_the_whole_tree(bench):
    async def cancel():
        task = asyncio.create_task(bench.sandbox.run(f"{DAEMON}; sleep 60", bench.permissions(), timeout=60))
        await asyncio.to_thread(wait_for, (bench.workspace / "started").exists)
        assert not daemon_is_gone(bench)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert daemon_is_gone(bench)

    asyncio.run(cancel())


@every
def test_killing_the_harness_ends_the_whole_tree(bench):
    with start_harness(bench, f"{DAEMON}; sleep 60") as harness:
        os.killpg(harness.pid, signal.SIGKILL)
    wait_for(lambda: daemon_is_gone(bench))


@every
def test_ctrl_c_reaches_only_the_harness(bench):
    with start_harness(bench, "touch started; until [ -e interrupted ]; do sleep 0.02; done") as harness:
        os.killpg(harness.pid, signal.SIGINT)
    assert harness.returncode == 0


@every
def test_output_is_whole_up_to_the_limit(bench, monkeypatch):
    monkeypatch.setattr("sapwood.execution.sandbox.backends.base.OUTPUT_LIMIT", 3 * 10**6)
    text = "é✓\n" * 500_000
    assert bench.run("cat", stdin=text).stdout == text
    assert bench.run("yes >&2").stopped == "printed more than 3 MB"


@every
def test_memory_counts_what_the_whole_tree_uses_and_not_what_it_reserves(bench):
    hog = python("import time; held = b'x' * 60_000_000; time.sleep(60)")
    outcome = bench.run(f"{hog} & {hog}", memory=10**8)
    assert outcome.stopped == "used more than 0.1 GB of memory"
    assert outcome.out_of_memory
    shared = """
import mmap, os, time
reserved, held = mmap.mmap(-1, 2**34, mmap.MAP_PRIVATE, mmap.PROT_READ), b'x' * 60_000_000
os.fork(); os.fork(); time.sleep(0.5)
"""
    assert bench.run(python(shared), memory=10**8).code == 0


@every
def test_codes_and_bytes_come_back_as_from_a_shell(bench):
    outcome = bench.run(r"printf 'a\377'; echo b > /dev/stderr; kill -SEGV $$")
    assert (outcome.code, outcome.stdout, outcome.stderr, outcome.stopped) == (139, "a\ufffd", "b\n", None)
    assert bench.run("yes | head -1").stderr == ""
    assert bench.run("true", cwd="missing").code != 0
    assert "cannot start" in bench.run("echo \0").stderr


@every
def test_a_private_folder_goes_however_it_was_left(bench):
    deep = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)"
    folder = bench.output(f"cd $TMPDIR && {python(deep)} && chmod 0 * ~ && dirname $TMPDIR")
    assert not os.path.exists(folder)
    wait_for(lambda: not os.path.exists(f"{folder}.old"))


@every
def test_commands_run_side_by_side(bench):
    async def meet():
        wait = "touch {0}.here; until [ $(ls *.here | wc -l) = 8 ]; do sleep 0.05; done; echo {0}"
        runs = [bench.sandbox.run(wait.format(n), bench.permissions(), timeout=30) for n in range(8)]
        return [int(outcome.stdout) for outcome in await asyncio.gather(*runs)]

    assert asyncio.run(meet()) == list(range(8))


@pytest.mark.parametrize("backend", ["none"])
def test_a_harness_can_exit_while_a_command_runs(bench):
    script = """
import asyncio, pathlib, sys
from sapwood.execution.sandbox import Permissions, choose_sandbox
workspace, loop = pathlib.Path(sys.argv[1]), asyncio.new_event_loop()
sandbox = loop.run_until_complete(choose_sandbox("none", workspace))
task = loop.create_task(sandbox.run(sys.argv[2], Permissions(workspace, workspace.parent), timeout=60))
while not (workspace / "started").exists():
    loop.run_until_complete(asyncio.sleep(0.01))
"""
    subprocess.run([sys.executable, "-c", script, bench.workspace, f"{DAEMON}; sleep 60"], timeout=30)
    assert daemon_is_gone(bench)


@pytest.mark.parametrize("backend", ["none"])
def test_a_lost_keeper_is_an_outage_and_not_a_result(bench):
    with pytest.raises(OutageError, match="killed"):
        bench.run("kill -9 $PPID")
    assert bench.output("echo again") == "again"
