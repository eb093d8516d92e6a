"""How busy does a two-node Ray cluster keep 32 workers? Scripted agent, sleeping attempts; see docs/clusters.md."""

import argparse
import random
import re
import sys
from collections.abc import Sequence

from testbed.project import set_value, tried
from testbed.ray_cluster import Loopback

WORKERS = 32
# In medians. The queue drains sooner, so this only shortens the wait for the last attempts.
LONGEST = 5
SPAN = re.compile(r"slept (\d+\.\d+) (\d+\.\d+)")


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=96)
    parser.add_argument("--seconds", type=float, default=20, help="the median attempt; times are log-normal, σ = 1")
    options = parser.parse_args(argv)
    if options.attempts <= WORKERS:
        parser.error(f"--attempts must be over {WORKERS}")
    draw = random.Random(0)
    # As in a real search, early attempts often beat the trunk, and so go through the gate.
    ideas = [
        f"t=$(date +%s.%N); sleep {options.seconds * min(draw.lognormvariate(0, 1), LONGEST):.2f}; "
        f'echo "slept $t $(date +%s.%N)"; {set_value(draw.randrange(1000))}'
        for _ in range(options.attempts)
    ]
    with Loopback() as cluster:
        cluster.add("one")
        cluster.add("two")
        project = cluster.project("busy", ideas=ideas, batch=len(ideas), search={"policy": "greedy"})
        run = project.run("--parallel", WORKERS, "--attempts", len(ideas))
        spans = [(float(start), float(end)) for start, end in set(SPAN.findall(project.transcripts(run)))]

    # Only the sleep counts as busy: evaluations, the gate, transfers and waits all count as idle.
    first = min(start for start, _ in spans)
    drained = max(start for start, _ in spans)
    busy = sum(min(end, drained) - start for start, end in spans) / (WORKERS * (drained - first))
    print(f"## Cluster (scripted agent, two nodes on loopback, median attempt {options.seconds:g} s)\n")
    print("| workers | attempts | merged | until the queue drains | busy |\n|---|---|---|---|---|")
    merged = sum(node["status"] == "merged" for node in tried(run))
    print(f"| {WORKERS} | {len(spans)} | {merged} | {drained - first:.0f} s | {busy:.1%} |")


if __name__ == "__main__":
    main(sys.argv[1:])
