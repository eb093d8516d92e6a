"""One long run through the real command, sampled as it goes (scripted model, real HTTP). It needs Linux's /proc."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from testbed import workload
from testbed.server import Server

# The attempts at whose first request a sample is taken. The first only opens the first window, after start-up.
MARKS = (3, 40, 250, 500, 1000, 1500, 2000)
# Time for the sandbox to clear up after its last command.
SETTLE_SECONDS = 0.3
TICK_MS = 1000 / os.sysconf("SC_CLK_TCK")
PAGE_MB = os.sysconf("SC_PAGESIZE") / 1e6
# Positions among the fields of /proc/PID/stat that follow the name.
PARENT = 1
CPU_TICKS = slice(11, 15)  # user and system, then the same for children that have ended
RESIDENT_PAGES = 21


def process_tree(pid):
    """The fields of /proc/PID/stat after the name, for a process and then all below it."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            stats[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
    members = [pid]
    for member in members:
        members += [child for child, fields in stats.items() if int(fields[PARENT]) == member]
    return {member: stats[member] for member in members}


def cpu_milliseconds(fields):
    return [int(ticks) * TICK_MS for ticks in fields[CPU_TICKS]]


def megabytes(paths):
    """As the disk counts them, in whole blocks."""
    return sum(path.lstat().st_blocks for path in paths) * 512 / 1e6


class Sampler(workload.Wordy):
    """It samples while the run waits for its reply, so every sample finds the run at the same step."""

    def __init__(self, project, temporary, marks):
        super().__init__()
        self.root = project.root
        self.temporary = temporary
        self.marks = marks
        self.pid = None
        self.clocks_at = {}
        self.levels_at = {}
        self.sampling_seconds = 0.0

    def executor(self, request):
        reply = super().executor(request)
        if request.turn == 0 and len(self.order) in self.marks:
            began = time.perf_counter()
            time.sleep(SETTLE_SECONDS)
            self.clocks_at[len(self.order)] = self.clocks(began)
            self.levels_at[len(self.order)] = self.levels()
            self.sampling_seconds += time.perf_counter() - began
        return reply

    def clocks(self, now):
        harness, *helpers = map(cpu_milliseconds, process_tree(self.pid).values())
        return {
            "harness CPU": sum(harness[:2]),
            "git's CPU": sum(harness[2:]),
            "the sandbox's CPU, with its commands": sum(map(sum, helpers)),
            "wall time": 1000 * (now - self.sampling_seconds),
        }

    def levels(self):
        members = process_tree(self.pid)
        root = self.root
        return {
            "processes": len(members),
            "open files": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in members),
            "resident memory, MB": sum(int(fields[RESIDENT_PAGES]) for fields in members.values()) * PAGE_MB,
            "the record, MB": megabytes(root.glob(".sapwood/runs/*/run.db*")),
            "git objects, MB": megabytes(root.glob(".git/objects/**/*")),
            "git refs and their logs, MB": megabytes(
                path for name in ("refs/**/*", "logs/**/*", "packed-refs") for path in root.glob(f".git/{name}")
            ),
            "workspaces, MB": megabytes(root.glob(".sapwood/runs/*/work/**/*")),
            "the temporary folder, MB": megabytes(self.temporary.rglob("*")),
        }


def soak(parent, marks):
    project = workload.project(parent)
    temporary = parent / "tmp"
    temporary.mkdir()
    project.env["TMPDIR"] = str(temporary)
    sampler = Sampler(project, temporary, marks)
    with Server(sampler) as server:
        process = project.start("run", *server.flags, "--attempts", marks[-1])
        sampler.pid = process.pid
        errors = process.communicate()[1]
    assert process.returncode == 0, errors[-2000:]
    return sampler.clocks_at, sampler.levels_at


def main(attempts=MARKS[-1]):
    marks = [mark for mark in MARKS if mark < attempts] + [attempts]
    with tempfile.TemporaryDirectory() as folder:
        clocks, levels = soak(Path(folder), marks)
    print(f"| at attempt | {' | '.join(f'{mark:,}' for mark in marks[1:])} |\n|---|{'--:|' * len(marks[1:])}")
    for name in clocks[attempts]:
        rates = ((clocks[end][name] - clocks[start][name]) / (end - start) for start, end in pairwise(marks))
        print(f"| {name}, ms an attempt | {' | '.join(f'{rate:.0f}' for rate in rates)} |")
    for name in levels[attempts]:
        print(f"| {name} | {' | '.join(f'{round(levels[mark][name], 2):.3g}' for mark in marks[1:])} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
