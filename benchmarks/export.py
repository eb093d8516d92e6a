"""Export's time and peak memory at 1,000 and at 10,000 trajectories. Scripted model: copies of one real attempt."""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from testbed.project import Project
from testbed.server import Researcher, Server, call

SIZES = (1_000, 10_000)
PER_ENVIRONMENT = 100


def one_run(folder):
    """A repository with one run: an attempt that reads 20,000 characters, fails once and repairs."""
    project = Project(folder, {"notes.txt": "A line of notes, to be read.\n" * 700})
    researcher = Researcher()
    steps = [
        call("read", path="notes.txt"),
        call("edit", path="solution.py", new="VALUE = (5\n"),
        call("evaluate"),
        call("edit", path="solution.py", new="VALUE = 5\n"),
        call("evaluate"),
    ]
    researcher.steps = lambda idea: steps
    with Server(researcher) as server:
        project.run(*server.flags, "--attempts", 1)
    (record,) = project.root.glob(".sapwood/runs/*/run.db")
    with closing(sqlite3.connect(record)) as database:
        database.execute("PRAGMA journal_mode = DELETE")
    return project, record


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        made = 0
        project, record = one_run(folder)
        print("trajectories   MB written   CPU seconds   peak MB")
        for size in SIZES:
            for number in range(made, size):
                root = folder / "environments" / str(number // PER_ENVIRONMENT)
                if not root.exists():
                    shutil.copytree(project.root / ".git", root / ".git")
                run = root / ".sapwood/runs" / str(number)
                run.mkdir(parents=True)
                os.link(record, run / record.name)
            made = size
            output = folder / "data.jsonl"
            process = project.start("export", folder / "environments", "--role", "executor", "-o", output)
            _, status, usage = os.wait4(process.pid, 0)
            with output.open() as lines:
                assert status == 0 and sum(1 for _ in lines) == size
            peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
            seconds = usage.ru_utime + usage.ru_stime
            print(f"{size:>12,} {output.stat().st_size / 1e6:>12.0f} {seconds:>13.1f} {peak:>9.1f}", flush=True)


if __name__ == "__main__":
    main()
