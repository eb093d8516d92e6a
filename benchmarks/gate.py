"""The gate beside the published one-look rule, simulated and on real data: `python -m benchmarks.gate`."""

import argparse
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

from testbed import gate_worlds as worlds
from testbed.gate_runs import OneLook, Sapwood, effects, search

# The gate's constants were tuned on seeds below 5,000.
FIRST_SEED = 1_000_000
SIZES = (0.5, 1, 3)
BUDGET = 80
NO_OPS = [0] * 20
WORLDS = {
    "Gaussian": worlds.Gaussian,
    "heavy tails": worlds.HeavyTails,
    "90% of the variance from the seed": worlds.FollowsSeed,
    "fails one time in ten": worlds.Flaky,
    "a timing that drifts": worlds.Timing,
    "a timing, of which one in ten stalls": worlds.Stalls,
    "a timing, with sudden changes of speed": worlds.SuddenChange,
    "the same, not named as a time": worlds.UnnamedSuddenChange,
    "fixes its own seed": worlds.FixedSeed,
    "50 examples, no items": worlds.UnreportedItems,
    "50 items": worlds.FixedItems,
    "50 items that flip at random": worlds.ChancyItems,
}


def one_run(rule, world, k, evaluations, seed):
    if evaluations:
        return search(rule(world(seed), evaluations), effects(seed, k, evaluations) if k else NO_OPS)
    return search(rule(world(seed)), effects(seed, k) if k else NO_OPS)


def digits_run(rule, size, seed):
    return search(
        rule(worlds.Digits(seed, size)), random.Random(seed).sample(range(1, len(worlds.settings())), 20), "final"
    )


def speed_up_is_kept(evaluations, seed):
    # In this world σ is 1%, so 22.3σ is a fifth less time.
    rule = Sapwood(worlds.Stalls(seed), evaluations) if evaluations else Sapwood(worlds.Stalls(seed))
    return search(rule, [22.3]).steps == 1


def table(title, head, rows):
    print(f"### {title}\n")
    print(f"| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def slashed(values, digits=2):
    return " / ".join(f"{value:.{digits}f}" for value in values)


def coverage(runs):
    claimed = [run for run in runs if run.steps and run.claim.low is not None]
    return f"{100 * fmean(run.is_covered for run in claimed):.1f}" if claimed else "gives none"


HEAD = [
    "true gain",
    "× one look",
    "useless or harmful steps (one look)",
    "evaluations an attempt",
    "no-ops kept per 100 (one look)",
    "runs of no-ops `proved`, %",
    "interval covers, %",
    "true gains called `worse`, %",
]


def cells(pool, world, seeds, evaluations=None):
    def runs(rule, k):
        return list(pool.map(partial(one_run, rule, world, k, evaluations), seeds, chunksize=10))

    def means(by_size, name):
        return [fmean(getattr(run, name) for run in each) for each in by_size]

    ours = [runs(Sapwood, k) for k in SIZES]
    theirs = [runs(OneLook, k) for k in SIZES]
    our_no_ops = runs(Sapwood, 0)
    per_100 = [100 / len(NO_OPS) * fmean(run.steps for run in each) for each in (our_no_ops, runs(OneLook, 0))]
    ratios = [mine / other for mine, other in zip(means(ours, "gain"), means(theirs, "gain"), strict=True)]
    return [
        slashed(means(ours, "gain"), 1),
        slashed(ratios),
        f"{slashed(means(ours, 'bad_steps'), 1)} ({slashed(means(theirs, 'bad_steps'), 1)})",
        f"{fmean(run.evaluations / run.attempts for each in ours for run in each):.1f}",
        f"{per_100[0]:.1f} ({per_100[1]:.1f})",
        f"{100 * fmean(run.claim.verdict == 'proved' for run in our_no_ops):.1f}",
        coverage([run for each in ours for run in each]),
        f"{100 * fmean(run.claim.verdict == 'worse' for each in ours for run in each if run.gain > 0):.1f}",
    ]


def digits_row(pool, size, seeds):
    ours, theirs = (
        list(pool.map(partial(digits_run, rule, size), seeds, chunksize=len(seeds) // 2)) for rule in (Sapwood, OneLook)
    )
    gains = [f"{fmean(run.gain for run in runs):.2f}" for runs in (ours, theirs)]
    return [str(size), *gains, coverage(ours)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=150, help="runs a cell; the first table has four times as many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    more_seeds = range(options.first_seed, options.first_seed + 4 * options.runs)
    with ProcessPoolExecutor() as pool:
        title = f"{BUDGET} evaluations in all (simulated, Gaussian, {len(more_seeds)} runs a cell)"
        table(title, HEAD, [cells(pool, worlds.Gaussian, more_seeds, BUDGET)])
        rows = ([name, *cells(pool, world, seeds)] for name, world in WORLDS.items())
        table(f"60 attempts, and cheap evaluations (simulated, {len(seeds)} runs a cell)", ["evaluator", *HEAD], rows)
        head = ["images a split", "true gain", "one look", "interval covers, %"]
        rows = (digits_row(pool, size, more_seeds) for size in (100, 200))
        table(f"Handwritten digits (real data, {len(more_seeds)} resamplings)", head, rows)
        for evaluations, setting in ((None, "cheap evaluations"), (20, "20 evaluations"), (8, "8 evaluations")):
            kept = fmean(pool.map(partial(speed_up_is_kept, evaluations), more_seeds, chunksize=50))
            print(f"A 20% speed-up, where one timing in ten stalls, with {setting}: kept in {kept:.1%} of runs.")


if __name__ == "__main__":
    main()
