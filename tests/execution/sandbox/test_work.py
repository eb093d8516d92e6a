"""Ordinary evaluators work inside the seal."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import venv

import pytest

from sapwood.errors import UsageError
from tests.execution.sandbox import support as support
from tests.execution.sandbox.support import every, plant, python, sealed

bench = support.bench

POOLS = """
import multiprocessing as mp
from multiprocessing.shared_memory import SharedMemory
def fill(name):
    memory = SharedMemory(name)
    memory.buf[0] = 7
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with mp.get_context(method).Pool(1) as pool:
            print(pool.map(abs, [-1]))
    memory = SharedMemory(create=True, size=8)
    with mp.Pool(1) as pool, mp.Manager() as manager:
        pool.apply(fill, [memory.name])
        print(memory.buf[0], manager.list([2])[0], mp.Value("i", 3).value)
    memory.unlink()
"""


@every
def test_a_command_sees_the_workspace_and_writable_folders_where_inside_says(bench, tmp_path):
    folders = (bench.checkout / ".sapwood/results/1", tmp_path / "elsewhere", bench.workspace / "task")
    for folder in folders:
        folder.mkdir(parents=True)
    settings = {"write": folders[:2], "cwd": "task"}
    inside = [str(bench.sandbox.inside(bench.permissions(**settings), folder)) for folder in folders]
    assert bench.output(f'for f in {shlex.join(inside)}; do echo 1 > "$f/r"; done; pwd -P', **settings) == inside[2]
    assert all((folder / "r").exists() for folder in folders)
    assert os.listdir(bench.workspace) == ["task"]


@sealed
def test_borrowed_paths_appear_in_place_and_never_change(bench, tmp_path):
    files = [plant(bench.checkout / name, "old") for name in ("results.json", "out/logs/run.log")]
    files += [plant(bench.checkout / name, "x" * 2**21) for name in ("weights.bin", "out/logs/big")]
    plant(tmp_path / "disk/rows", "rows")
    (bench.checkout / "data").symlink_to(tmp_path / "disk")
    borrowed = ("results.json", "weights.bin", "out/logs/", "data", "missing")
    script = """echo new > results.json; echo new >> out/logs/run.log; echo made > out/logs/made
        echo > weights.bin; echo > out/logs/big; cat results.json out/logs/run.log out/logs/made data/rows"""
    assert bench.output(script, borrowed=borrowed) == "new\noldnew\nmade\nrows"
    assert [file.stat().st_size for file in files] == [3, 3, 2**21, 2**21]
    assert bench.read("results.json", "out/logs/run.log", "out/logs/made", borrowed=borrowed) == "oldold"
    assert len(bench.read("weights.bin", borrowed=borrowed)) == 2**21
    assert sum(path.lstat().st_size for path in (bench.workspace / "out").rglob("*")) < 2**20


@every
def test_writes_to_borrowed_paths_land_in_the_workspace_until_it_is_prepared_again(bench):
    plant(bench.checkout / "build/old", "old")
    plant(bench.checkout / "model.pt", "x" * 2**21)
    plant(bench.checkout / "kept.csv", "kept")
    os.truncate(plant(bench.checkout / "huge"), 2**30)
    borrowed = ("build", "model.pt", "kept.csv", "huge")
    bench.output("printf a > build/app; printf b > model.pt; printf c > new; mv new huge", borrowed=borrowed)
    assert [(bench.workspace / path).read_text() for path in ("build/app", "model.pt", "huge")] == ["a", "b", "c"]
    later = bench.sandbox.run("cat build/old build/app model.pt huge", bench.permissions(borrowed=borrowed), timeout=60)
    assert asyncio.run(later).stdout == "oldabc"
    copied = (bench.workspace / "kept.csv").stat().st_ctime_ns
    sizes = bench.output("ls build; stat -Lc %s model.pt huge", borrowed=borrowed)
    assert sizes.split() == ["old", str(2**21), str(2**30)]
    assert (bench.workspace / "kept.csv").stat().st_ctime_ns == copied
    assert (bench.workspace / "huge").is_symlink()


@sealed
def test_what_one_workspace_made_is_lent_to_the_next(bench):
    for name in ("build/a", "build/deep/b", "note"):
        plant(bench.checkout / name, "old ")
    layer = bench.workspace
    plant(layer / "src/code_here.py", "print('layer')")
    setup = """echo new > build/a; echo more > build/deep/c; echo noted > note; ln -s note link
        python -m venv --without-pip .venv; cd .venv/lib/*/site-packages; echo "$OLDPWD/src" > editable.pth"""
    bench.output(setup, borrowed=("build", "note"))
    bench.workspace = layer.with_name("1")
    plant(bench.workspace / "src/code_here.py", "print('workspace')")
    script = "cat build/a build/deep/* link; .venv/bin/python -m code_here; echo mine > build/a"
    for _ in range(2):
        output = bench.output(script, borrowed=("build", "note", ".venv", "link"), layer=layer)
        assert output.split() == ["new", "old", "more", "noted", "workspace"]


@every
def test_folders_are_mounted_or_refused(bench, backend, tmp_path):
    plant(bench.checkout / "app/data/rows", "rows")
    (bench.workspace / "logs").symlink_to(tmp_path)
    settings = {"mounts": {"/app": "app", "/logs": "logs"}, "borrowed": ("app/data",)}
    if "bubblewrap" not in backend:
        with pytest.raises(UsageError, match="cannot mount /app, /logs"):
            bench.run("true", **settings)
        return
    bench.output("cp /app/data/rows /logs/reward; cp /logs/reward /app/made", **settings)
    assert [(bench.workspace / path).read_text() for path in ("logs/reward", "app/made")] == ["rows"] * 2
    assert not (tmp_path / "reward").exists()
    for mounts in ({"/usr/app": "app"}, {"/app": "../app"}, {"app": "app"}, {"/": "app"}):
        with pytest.raises(UsageError, match="Cannot mount"):
            bench.run("true", mounts=mounts)


@every
@pytest.mark.parametrize("start", [".venv/bin/python -m", "source .venv/bin/activate; python -m"])
def test_an_editable_install_follows_the_workspace(bench, start):
    venv.create(bench.checkout / ".venv", symlinks=True)
    (site,) = bench.checkout.glob(".venv/lib/*/site-packages")
    plant(site / "by_path.pth", f"{bench.checkout}/src\nimport __editable___mapped_finder")
    finder = f"""
import importlib.util, sys
MAPPING: dict[str, str] = {{'mapped': {str(bench.checkout / "lib")!r}}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""
    plant(site / "__editable___mapped_finder.py", finder)
    plant(site / "installed.py", "import by_path, mapped, on_path")
    for root in (bench.checkout, bench.workspace):
        for file in ("src/by_path.py", "lib/__init__.py", "extra/on_path.py"):
            plant(root / file, f"print({root == bench.workspace})")
    env = {"PYTHONPATH": f"{bench.checkout}/extra"}
    assert bench.output(f"{start} installed", borrowed=(".venv",), env=env).split() == ["True"] * 3


@every
def test_python_is_found_without_an_activated_environment(bench, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert bench.output("python -c 'import sys, pytest; print(sys.prefix)'") == sys.prefix


@pytest.mark.parametrize("backend", support.SEALED[-1:])
def test_pip_installs_into_a_new_environment(bench):
    assert "/.venv/lib/" in bench.output("python -m venv .venv && .venv/bin/pip --version", timeout=280)


@sealed
def test_multiprocessing_works(bench):
    plant(bench.workspace / "pools.py", POOLS)
    assert bench.output(f"{shlex.quote(sys.executable)} pools.py") == "[1]\n[1]\n[1]\n7 2 3"


@sealed
def test_a_command_manages_its_own_files_and_processes(bench):
    script = """set -e
        echo 'echo ran' > a; chmod +x a; touch -d @1000 a; cp -p a b; ln -s a c; touch -h c
        mkdir d; tar cf - b c | tar xf - -C d; mv d/b e; ./e; stat -c %Y e
        git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm one
        sleep 60 & renice -n 19 -p $! > /dev/null; kill $!; setsid sleep 60 & sleep 0.2; kill -- -$!; wait"""
    assert bench.output(script, timeout=30) == "ran\n1000"
    assert bench.output(python("import shutil; print(shutil.copytree('.git', 'copy'))")) == "copy"


@sealed
def test_pytest_is_not_stopped_by_the_checkout_above_it(bench):
    for root in (bench.checkout, bench.workspace):
        plant(root / "pyproject.toml", "[project]\nname = 'a'")
        plant(root / "conftest.py", "")
        plant(root / "tests/test_a.py", "def test_a(): pass")
    assert "1 passed" in bench.output(f"{shlex.quote(sys.executable)} -m pytest -q")


@sealed
@pytest.mark.parametrize(
    ("tool", "files", "command"),
    [
        ("cc", {"a.c": 'int puts(const char *); int main() { puts("42"); }'}, "cc a.c && ./a.out"),
        ("node", {"a.js": "console.log(42)", "package.json": "{}"}, "node a.js"),
        ("python3", {}, "python3 -c 'import ssl, sqlite3; print(42)'"),
        (
            "cargo",
            {"Cargo.toml": '[package]\nname = "a"', "src/main.rs": 'fn main() { println!("42") }'},
            "cargo run -q",
        ),
    ],
)
def test_the_toolchains_on_path_work(bench, tool, files, command):
    if not shutil.which(tool) or subprocess.run([tool, "--version"], capture_output=True).returncode:
        pytest.skip(f"{tool} is not installed")
    for root in (bench.checkout, bench.workspace):
        for name, text in files.items():
            plant(root / name, text)
    assert bench.output(command) == "42"


@pytest.mark.parametrize("backend", [name for name in support.SEALED if "landlock" in name])
def test_a_thread_can_be_named_as_cuda_does_it(backend, tmp_path, monkeypatch):
    monkeypatch.setattr("sapwood.execution.sandbox.host.GPUS", "/dev/zero")
    naming = python("import os; print(open(f'/proc/self/task/{os.getpid()}/comm', 'w').write('cuda'))")
    assert support.Bench(backend, tmp_path).output(naming) == "4"


@pytest.mark.parametrize("backend", [name for name in support.SEALED if name == "bubblewrap"])
def test_more_ignored_folders_than_can_be_mounted_are_refused(bench):
    borrowed = tuple(plant(bench.checkout / f"out{number}/log").parent.name for number in range(1600))
    if bench.sandbox._overlay:
        with pytest.raises(UsageError, match="1,600 separate ignored folders"):
            bench.run("true", borrowed=borrowed)
    else:
        assert bench.read("out7/log", borrowed=borrowed) == "SECRET"
