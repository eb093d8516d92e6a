"""Start-up, busy workers, workspaces and install size."""

import asyncio
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from sapwood.commands.scratch import scratch_pool
from sapwood.engine.project import find_project
from sapwood.store.runs import Runs
from testbed.project import Project, set_value

WORKERS = 8
ATTEMPTS = 120
MEDIAN_SECONDS = 3.0
FILES = 20_000


def start_up(parent):
    project = Project(parent)
    seconds = []
    for _ in range(20):
        usage = os.wait4(project.start("--help", stdout=subprocess.DEVNULL).pid, 0)[2]
        seconds.append(usage.ru_utime + usage.ru_stime)
    return f"{statistics.median(seconds):.3f} s"


def busy_workers(parent):
    """Only the time that attempts sleep counts as busy, until the last one is handed out."""
    rng = random.Random(7)
    sleeps = [round(MEDIAN_SECONDS * rng.lognormvariate(0, 1), 2) for _ in range(ATTEMPTS)]
    project = Project(parent, ideas=[])
    ideas = [f"sleep {seconds}; {set_value(n if n % 3 == 0 else -n)}" for n, seconds in enumerate(sleeps)]
    project.set_ideas(ideas, batch=ATTEMPTS)
    project.run("--parallel", WORKERS, "--attempts", ATTEMPTS)
    state = Runs(project.root).open().state
    sleep_of = dict(zip(ideas, sleeps, strict=True))
    spans = []
    for node, attempt in state.attempts.items():
        spans.append((attempt.started_at, sleep_of[state.tree[node].plan["plan"]]))
    first = min(start for start, _ in spans)
    last = max(start for start, _ in spans)
    busy = sum(min(seconds, last - start) for start, seconds in spans)
    return f"{busy / (WORKERS * (last - first)):.1%}"


def workspaces(parent):
    project = Project(parent, {f"lib/{n // 100}/{n}.py": f"VALUE = {n}\n" * 20 for n in range(FILES)})
    commits = [project.git("rev-parse", "HEAD").strip()]
    project.write({"solution.py": "VALUE = 2\n", "new/module.py": "VALUE = 3\n"})
    (project.root / "lib/0/0.py").unlink()
    project.commit()
    commits.append(project.git("rev-parse", "HEAD").strip())
    worktree = []
    pooled = []
    for number in range(5):
        started = time.perf_counter()
        project.git("worktree", "add", "-q", "--detach", str(parent / f"worktree-{number}"))
        worktree.append(time.perf_counter() - started)

    async def reuse():
        async with scratch_pool(find_project(project.root, None, {}), commits[0]) as pool:
            for number in range(11):
                started = time.perf_counter()
                async with pool.workspace(commits[number % 2]) as workspace:
                    pooled.append(time.perf_counter() - started)
                    await workspace.run("echo edited >> solution.py; mkdir out; touch out/log", timeout=60)

    asyncio.run(reuse())
    ready = statistics.median(pooled[1:])
    git = statistics.median(worktree)
    return f"{ready:.3f} s against {git:.2f} s, {git / ready:.1f} × faster; {pooled[0]:.2f} s when first made"


def install_size(parent):
    root = Path(__file__).parents[1]
    uv = shutil.which("uv") or root / ".tools/bin/uv"
    subprocess.run([uv, "venv", "-q", parent / "venv"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", parent / "venv", root], check=True)
    files = (path for path in (parent / "venv").rglob("*") if path.is_file() and not path.is_symlink())
    return f"{sum(path.stat().st_size for path in files) / 1e6:.0f} MB"


MEASURES = {
    "`--help`, CPU": start_up,
    f"workers busy, {WORKERS} workers": busy_workers,
    f"workspace ready, {FILES:,} files": workspaces,
    "base install, with bytecode": install_size,
}


def main():
    print("| | Sapwood |\n|---|---|")
    for name, measure in MEASURES.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {measure(Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()
