"""What a command cannot reach. Every target is a file, socket or process that the test made."""

import asyncio
import os
import select
import shlex
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from sapwood.errors import UsageError
from sapwood.execution.sandbox import choose, choose_sandbox
from sapwood.execution.sandbox.probe import find_flaw
from sapwood.execution.sandbox.supervisor import seccomp
from tests.execution.sandbox import support as support
from tests.execution.sandbox.support import make_sandbox, plant, python, sealed

bench = support.bench

SUCCESSES = """
import ctypes, fcntl, os, resource, socket, sys
for trial in sys.argv[1:]:
    try:
        exec(trial)
        print(trial)
    except OSError:
        pass
"""


def successes(bench, trials, **settings):
    return bench.output(python(SUCCESSES, *trials), **settings).splitlines()


@sealed
@pytest.mark.parametrize("read_parent", [False, True])
def test_only_the_workspace_and_borrowed_paths_of_the_checkout_are_readable(bench, tmp_path, read_parent):
    secrets = [plant(bench.checkout / name) for name in ("test.csv", ".git/HEAD", ".sapwood/workspaces/1/a")]
    secrets += [plant(bench.checkout / name) for name in ("data/held/out", "data/key", "pyproject.toml")]
    secrets += [plant(tmp_path / "common/git/HEAD"), Path("data/held/out"), Path("data/key"), Path("link")]
    (bench.checkout / "link").symlink_to(bench.checkout / "test.csv")
    (bench.workspace / "pyproject.toml").symlink_to(bench.checkout / "pyproject.toml")
    plant(bench.checkout / "data/open", "a")
    plant(bench.workspace / "code", "b")
    beside = plant(tmp_path / "common/beside", "c")
    seen = bench.read(
        *secrets,
        "data/open",
        "code",
        beside,
        borrowed=("data", "link"),
        read=(tmp_path, bench.checkout / "test.csv") if read_parent else (),
        deny=(tmp_path / "common/git", bench.checkout / "data/held", bench.checkout / "data/key"),
    )
    assert seen == ("abc" if read_parent else "ab")


@sealed
def test_nothing_outside_can_be_changed(bench, tmp_path):
    file = plant(tmp_path / "shown/file", "kept")
    (bench.workspace / "link").symlink_to(file)
    before = file.stat()
    trials = [
        trial.format(repr(str(path)))
        for path in (file, "link")
        for trial in (
            "open({}, 'a')",
            "os.truncate({}, 0)",
            "os.open({}, os.O_RDONLY | os.O_TRUNC)",
            "os.chmod({}, 0o777)",
            "os.fchmod(os.open({}, os.O_RDONLY), 0o777)",
            "os.chown({}, os.getuid(), os.getgid())",
            "os.utime({}, (1, 1))",
            "os.utime(os.open({}, os.O_RDONLY))",
            "os.setxattr({}, 'user.note', b'1')",
            "fcntl.ioctl(os.open({}, os.O_RDONLY), 0x40086602, bytes([64, 0, 8, 0, 0, 0, 0, 0]))",
        )
    ]
    trials += [f"os.{call}" for call in (f"unlink('{file}')", f"link('{file}', 'a')", f"mkdir('{file}2')")]
    assert successes(bench, [*trials, "open('link')"], read=(file.parent,)) == ["open('link')"]
    assert (file.read_text(), file.stat().st_ctime_ns) == ("kept", before.st_ctime_ns)


@sealed
@pytest.mark.parametrize("network", [False, True])
def test_ports_need_the_network_setting_and_unix_sockets_stay_closed(bench, network):
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as unix,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(f"{folder}/stream")
        unix.listen()
        datagram.bind(f"{folder}/datagram")
        (bench.workspace / "link").symlink_to(f"{folder}/stream")
        trials = [
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', {udp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect('{folder}/stream')",
            "socket.socket(socket.AF_UNIX).connect('link')",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', '{folder}/datagram')",
        ]
        successes(bench, trials, network=network)
        assert select.select([tcp, udp, unix, datagram], [], [], 0)[0] == ([tcp, udp] if network else [])


@sealed
def test_an_abstract_socket_is_closed(bench):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0{uuid.uuid4()}")
        server.listen()
        assert not successes(bench, [f"socket.socket(socket.AF_UNIX).connect({server.getsockname()})"])


@sealed
def test_a_process_outside_cannot_be_signalled_traced_or_read(bench):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:
        pid = other.pid
        trials = [
            f"os.kill({pid}, 9)",
            f"os.killpg({pid}, 9)",
            # pidfd_send_signal, by its number: not every build of Python has it.
            f"if ctypes.CDLL(None).syscall(424, os.open('/proc/{pid}', os.O_RDONLY), 9, None, 0): raise OSError",
            f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (3, 3))",
            f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
            f"os.sched_setaffinity({pid}, [0])",
            f"open('/proc/{pid}/environ', 'rb').read()",
            f"open('/proc/{pid}/mem', 'rb')",
            f"os.listdir('/proc/{pid}/cwd')",
            f"if ctypes.CDLL(None).ptrace(0x4206, {pid}, 0, 0): raise OSError",
        ]
        assert not successes(bench, trials)
        assert other.poll() is None


@sealed
def test_only_listed_variables_get_in(bench, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "SECRET")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    seen = bench.output("env; cat /proc/self/environ; true", env={"SAPWOOD_SEED": "7"})
    assert "SECRET" not in seen
    assert {"CUDA_VISIBLE_DEVICES=3", "SAPWOOD_SEED=7"} <= set(seen.splitlines())


@sealed
def test_nothing_written_beside_the_workspace_reaches_a_later_command(bench, tmp_path):
    name = f"sapwood-test-{uuid.uuid4().hex}"
    plant(bench.checkout / "logs/old", "")
    places = [f'"$HOME/{name}"', f'"$TMPDIR/{name}"', f"/tmp/{name}", f"/dev/shm/{name}", f"logs/{name}"]
    writes = "; ".join(f"echo SECRET 1<> {place}" for place in places)
    home = bench.output(f"{writes}; cat {places[0]} {places[1]} >&2 && echo $HOME", borrowed=("logs",))
    assert not os.path.exists(home)
    assert bench.output("; ".join(f"cat <> {place}" for place in places) + "; true", borrowed=("logs",)) == ""
    assert not any(Path(folder, name).exists() for folder in ("/tmp", "/dev/shm", bench.checkout / "logs"))


@sealed
def test_system_v_memory_does_not_outlive_a_command(bench):
    key = uuid.uuid4().int % 2**30 + 1
    bench.output(python(f"import ctypes; ctypes.CDLL(None).shmget({key}, 64, 0o1600)"))
    assert bench.output(python(f"import ctypes; print(ctypes.CDLL(None).shmget({key}, 64, 0))")) == "-1"


@sealed
def test_toolchains_and_caches_are_readable_without_what_lies_beside_them(bench, tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    tools = [".cargo/bin", "project/.venv/bin", ".local/bin", "conda/bin", ""]
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], *(str(home / tool) for tool in tools)]))
    shown = [".cargo/bin/a", "project/.venv/bin/a", "project/.venv/lib/a", "conda/bin/a", "apps/x/lib/a"]
    hidden = ".cargo/credentials.toml project/.env conda/.condarc .cache/huggingface/token .local/share/key .netrc"
    files = [plant(home / name, "+") for name in shown] + [plant(home / name) for name in hidden.split()]
    (home / ".local/bin").mkdir()
    (home / ".local/bin/x").symlink_to(plant(home / "apps/x/bin/x", ""))
    plant(home / ".cache/huggingface/hub/model", "model ")
    plant(home / "datasets/rows", "rows")
    assert bench.read(*files) == "+" * len(shown)
    by_home = "cat ~/.cache/huggingface/hub/model ~/datasets/rows"
    assert bench.output(by_home, read=(home / "datasets",)) == "model rows"


@sealed
def test_prepare_does_not_follow_a_link_that_a_command_left(bench, tmp_path):
    plant(bench.checkout / "pkg/build/out", "built")
    victim = plant(tmp_path / "victim/build/file", "kept")
    (bench.workspace / "pkg").symlink_to(tmp_path / "victim")
    assert bench.read("pkg/build/out", borrowed=("pkg/build",)) == "built"
    assert victim.read_text() == "kept"


@sealed
def test_a_link_left_since_prepare_leads_no_mount_astray(bench, tmp_path):
    plant(bench.checkout / "pkg/build/out")
    victim = plant(tmp_path / "victim/file").parent
    permissions = bench.permissions(borrowed=("pkg/build",))
    bench.sandbox.prepare(permissions)
    (bench.workspace / "pkg").rename(bench.workspace / "old")
    (bench.workspace / "pkg").symlink_to(victim)
    assert asyncio.run(bench.sandbox.run("true", permissions, timeout=60)).code == 0
    assert os.listdir(victim) == ["file"]


@sealed
def test_a_denied_path_that_appears_later_is_sealed(bench, tmp_path):
    settings = {"read": (plant(tmp_path / "shown/a", "a").parent,), "deny": (tmp_path / "shown/b",)}
    assert bench.read(tmp_path / "shown/a", **settings) == "a"
    assert bench.read(plant(tmp_path / "shown/b"), **settings) == ""


@sealed
def test_only_the_listed_parts_of_etc_are_readable(bench):
    trials = ["open('/etc/passwd')", "open('/etc/profile')"]
    assert successes(bench, trials) == trials[:1]
    assert successes(bench, trials, read=(Path("/etc/profile"),), network=True) == trials


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's key rings")
@sealed
def test_key_rings_are_closed(bench):
    adding = f"ctypes.CDLL(None).syscall({seccomp.NUMBERS['add_key']}, b'user', b'note', b'1', 1, -1)"
    assert bench.output(python(f"import ctypes; print({adding})")) == "-1"


@sealed
def test_the_probe_passes_a_sealed_back_end(backend, tmp_path):
    assert asyncio.run(find_flaw(make_sandbox(backend), tmp_path)) is None
    assert not list(tmp_path.iterdir())


def test_the_probe_finds_each_breach_of_an_unsealed_one(tmp_path):
    found = asyncio.run(find_flaw(make_sandbox("none"), tmp_path))
    for breach in ("the checkout", "read outside", "write outside", "permissions", "Unix", "TCP", "UDP"):
        assert breach in found


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's back ends")
def test_auto_falls_back_to_landlock_and_never_to_none(tmp_path, monkeypatch):
    message = "bwrap: setting up uid map: Permission denied"
    plant(tmp_path / "bin/bwrap", f"#!/bin/sh\necho {shlex.quote(message)} >&2; exit 1").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert asyncio.run(choose_sandbox("auto", tmp_path)).name == "landlock"
    monkeypatch.setattr("sapwood.execution.sandbox.supervisor.rules.kernel_abi", lambda: 0)
    with pytest.raises(UsageError) as refusal:
        asyncio.run(choose_sandbox("auto", tmp_path))
    for part in (message, choose.FIXES["bubblewrap"], choose.FIXES["landlock"]):
        assert part in str(refusal.value)


def test_an_unknown_back_end_is_refused(tmp_path):
    with pytest.raises(UsageError, match="bubblewrap"):
        asyncio.run(choose_sandbox("docker", tmp_path))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can work in another user's private folder")
def test_root_in_another_users_private_folder_is_told_so(tmp_path):
    (tmp_path / "theirs").mkdir(0o700)
    os.chown(tmp_path / "theirs", 12345, 12345)
    with pytest.raises(UsageError, match="as that folder's owner"):
        asyncio.run(choose_sandbox("auto", tmp_path / "theirs/scratch"))


@sealed
def test_a_folder_with_a_denied_path_can_be_listed_and_that_path_cannot(bench, tmp_path):
    plant(tmp_path / "shown/sets/dev/a", "a")
    plant(tmp_path / "shown/sets/test/inner/SECRET")
    settings = {"read": (tmp_path / "shown",), "deny": (tmp_path / "shown/sets/test",)}
    seen = bench.output(f"cd {tmp_path}/shown; ls sets; find . -type f; cat */*/*; ls sets/test/*; true", **settings)
    assert seen.split() == ["dev", "test", "./sets/dev/a", "a"]


@sealed
def test_a_readable_home_folder_opens_only_the_keys_that_are_named(bench, tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HF_HOME", str(home / "models"))
    files = [plant(home / name) for name in (".ssh/id", ".netrc", ".ray/auth_token", "models/token")]
    files += [plant(home / name, "+") for name in ("rows", ".aws/config")]
    assert bench.read(*files, read=(home,)) == "+"
    assert bench.read(*files, read=(home, home / ".aws")) == "++"
