"""The gate beside two simpler rules, simulated and on real data: `python -m benchmarks.gate`."""

import argparse
import itertools
import random
from statistics import fmean

from testbed import gate_worlds as worlds
from testbed.gate_runs import (
    NoGate,
    OneLook,
    Sapwood,
    Unscreened,
    no_op_rate,
    search,
    simulate,
    slashed,
)

FIRST_SEED = 1_000_000  # the gate's constants were tuned on seeds below 5,000


def table(title, head, rows):
    print(f"### {title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


MEASURES = [
    "merges per 100 no-ops",
    "false merges a run",
    "true gain kept",
    "extra evaluations an attempt",
    "95% interval covers, %",
]


def gaussian(seeds):
    none, one, ours = (simulate(rule, worlds.Gaussian, seeds) for rule in (NoGate, OneLook, Sapwood))
    false, gain = (
        [a / b for a, b in zip(ours.means(name), one.means(name), strict=True)] for name in ("false_merges", "gain")
    )
    targets = [
        ("≤ 1.5", ours.no_ops <= 1.5),
        (f"≤ 0.167 × one look: {slashed(false, '.3f')}", max(false) <= 1 / 6),
        (
            f"≥ 1.3 / 1.15 / 1.0 × one look: {slashed(gain)}",
            all(ratio >= least for ratio, least in zip(gain, (1.3, 1.15, 1.0), strict=True)),
        ),
        ("≤ 2.5", max(ours.means("extra")) <= 2.5),
        ("≥ 93", min(ours.coverage("test")) >= 93),
    ]
    verdicts = [f"{target}, {'met' if met else '**missed**'}" for target, met in targets]
    table(
        f"Gaussian noise (simulated, {len(seeds):,} runs a cell, k = 0.5 / 1 / 3)",
        ["", "no gate", "one look", "Sapwood", "target"],
        zip(MEASURES, none.cells(), one.cells(), ours.cells(), verdicts, strict=True),
    )
    rate = no_op_rate(Unscreened, worlds.Gaussian, seeds)
    print(f"With every no-op sent to a trial, past the dev screen, Sapwood merges {rate:.2f} per 100.\n")


def other_noise(seeds):
    cases = [
        ("heavy tails", worlds.HeavyTails, ("test",)),
        ("drifting timing", worlds.Timing, ("test",)),
        ("follows the seed", worlds.FollowsSeed, ("test",)),
        ("50 items", worlds.FixedItems, ("test", "final")),
        ("50 random items", worlds.ChancyItems, ("test", "final")),
    ]
    table(
        f"Other noise (simulated, {len(seeds):,} runs a cell, k = 0.5 / 1 / 3)",
        ["evaluator", "rule", *MEASURES],
        [
            [name, rule.name, *simulate(rule, world, seeds, splits).cells()]
            for name, world, splits in cases
            for rule in (NoGate, OneLook, Sapwood)
        ],
    )


def real_data(seeds):
    rows = []
    for size, rule in itertools.product((100, 200), (NoGate, OneLook, Sapwood)):
        runs = [
            search(
                rule,
                worlds.Digits(seed, size),
                random.Random(seed).sample(range(1, len(worlds.settings())), 20),
                ("test", "final"),
            )
            for seed in seeds
        ]
        merged = [run for run in runs if run.merges]
        row = [str(size), rule.name, f"{100 * len(merged) / len(runs):.0f}"]
        row += [f"{fmean(run.false_merges for run in runs):.2f}", f"{fmean(run.gain for run in runs):.2f}"]
        row += [f"{fmean(run.gain for run in merged):.2f}" if merged else ""]
        for split in ("test", "final"):
            if merged and merged[0].reported:
                claim = 100 * fmean(run.reported[split].value for run in merged)
                row.append(f"{claim:.2f}, {100 * fmean(run.covered(split) for run in merged):.1f}%")
            else:
                row.append("")
        rows.append(row)
    head = ["images a split", "rule", "runs that merge, %", "false merges a run", "true gain"]
    head += ["true gain, if merged", "reported on `test`, covers", "reported on `final`, covers"]
    table(f"Handwritten digits (real data, {len(seeds):,} resamplings)", head, rows)


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="runs a cell; other noise gets a fifth")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    seeds = range(options.first_seed, options.first_seed + options.runs)
    gaussian(seeds)
    other_noise(seeds[::5])
    real_data(seeds[::2])


if __name__ == "__main__":
    main(None)
