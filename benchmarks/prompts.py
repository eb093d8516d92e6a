"""What an attempt sends to its models (scripted model, real HTTP)."""

import bisect
import os
import sys
import tempfile
from pathlib import Path

import sapwood
from benchmarks.tables import print_row
from testbed import workload
from testbed.server import Server


def fresh_characters(requests):
    """For each request, what lies beyond the longest prefix that it shares with an earlier one."""
    seen = []
    for request in requests:
        at = bisect.bisect(seen, request.raw)
        neighbours = seen[max(at - 1, 0) : at + 1]
        shared = (len(os.path.commonprefix([other, request.raw])) for other in neighbours)  # noqa: RUF071
        yield len(request.raw) - max(shared, default=0)
        seen.insert(at, request.raw)


def measure(parent, attempts):
    project = workload.project(parent)
    script = workload.Wordy()
    with Server(script) as server:
        run = project.run("--model", "scripted", "--base-url", server.url, "--attempts", attempts)
        requests = list(server.requests)
        failed = next(node for node in run["nodes"] if node["status"] == "failed")
        # One more attempt, in the direction of the early failure.
        sapwood.steer("add", repo=project.root, node=failed["id"].partition(".")[0], text="Idea 999999")
        project.cli("resume", "--attempts", attempts + 1)
    later = server.requests[len(requests) :]
    coordinator = [request for request in requests if request.role == "coordinator"]
    later_executor = next(request for request in later if request.role == "executor")
    return {
        "nodes": len(run["nodes"]),
        "merged": sum(node["status"] == "merged" for node in run["nodes"]),
        "model calls": round(len(requests) / attempts, 2),
        "input characters": sum(len(request.raw) for request in requests) // attempts,
        "fresh characters": sum(fresh_characters(requests)) // attempts,
        "the coordinator's largest brief": max(len(each.body["messages"][1]["content"]) for each in coordinator),
        "lesson reaches the coordinator": workload.LESSON in coordinator[-1].raw,
        "lesson reaches its direction's executor": workload.LESSON in later_executor.raw,
    }


def as_cell(value):
    return str(value) if isinstance(value, bool) else f"{value:,}"


def main(sizes=(40, 1000)):
    columns = []
    for attempts in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(Path(folder), attempts))
    print(f"| per attempt | {' | '.join(f'{size:,} attempts' for size in sizes)} |\n|---|{'---|' * len(sizes)}")
    for name in columns[0]:
        print_row([name, *(as_cell(column[name]) for column in columns)])


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or (40, 1000))
