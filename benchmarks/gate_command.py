"""The gain for 80 evaluations through `sapwood run`, beside one look: `python -m benchmarks.gate_command`.

A scripted agent adds one change of known effect in each attempt, and the evaluator adds Gaussian noise of σ = 1.
One look is worked out on the same changes, for as many evaluations, and pays for no final measurement.
"""

import argparse
import runpy
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.gate import BUDGET, FIRST_SEED, SIZES, table
from testbed.gate_runs import OneLook, effects, search
from testbed.gate_worlds import Gaussian
from testbed.project import Project

EVALUATOR = """\
import os, random, sys, solution
noise = random.Random(f"{os.environ['SAPWOOD_SEED']} {sys.argv[1]} {open('solution.py').read()}").gauss(0, 1)
print("score:", solution.VALUE + noise)
"""
# One look costs nothing to work out, so its mean over this much other noise is taken.
ONE_LOOK_REPEATS = 50


def both_gains(k, seed):
    changes = effects(seed, k, BUDGET)
    ideas = [f"echo 'VALUE += {effect!r}  # {number}' >> solution.py" for number, effect in enumerate(changes)]
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), {"eval.py": EVALUATOR, "solution.py": "VALUE = 0\n"}, ideas=ideas)
        run = project.run("--evaluations", BUDGET, "--seed", seed, "--no-insights")
        project.git("checkout", "-q", run["branch"])
        gain = runpy.run_path(str(project.root / "solution.py"))["VALUE"]
    others = [search(OneLook(Gaussian(f"{seed} {each}"), BUDGET), changes).gain for each in range(ONE_LOOK_REPEATS)]
    return gain, fmean(others), run["spent"]["attempts"], run["spent"]["evaluations"]


def row(pool, k, seeds):
    ours, theirs, attempts, evaluations = zip(*pool.map(partial(both_gains, k), seeds), strict=True)
    leads = [mine - other for mine, other in zip(ours, theirs, strict=True)]
    lead = f"{fmean(leads):+.1f} ± {2 * stdev(leads) / len(leads) ** 0.5:.1f}"
    return [str(k), f"{fmean(ours):.1f}", f"{fmean(theirs):.1f}", lead, f"{fmean(attempts):.0f}", str(max(evaluations))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().runs)
    head = ["k", "true gain", "one look", "lead, ± 2 standard errors", "attempts", "most evaluations"]
    with ProcessPoolExecutor() as pool:
        table(
            f"Through the command (scripted agent, {len(seeds)} runs a row)", head, (row(pool, k, seeds) for k in SIZES)
        )


if __name__ == "__main__":
    main()
