"""The gate beside two simpler rules, simulated and on real data: `python -m benchmarks.gate`."""

import argparse
import itertools
import random
from dataclasses import dataclass
from statistics import fmean

from benchmarks.tables import print_table
from testbed import gate_worlds as worlds
from testbed.gate_runs import SIZES, NoGate, OneLook, Run, Sapwood, Unscreened, effects, search

FIRST_SEED = 1_000_000  # the gate's constants were tuned on seeds below 5,000
NO_OPS_A_RUN = 20
SETTINGS_A_RUN = 20
RULES = (NoGate, OneLook, Sapwood)
MEASURES = [
    "merges per 100 no-ops",
    "false merges a run",
    "true gain kept",
    "extra evaluations an attempt",
    "95% interval covers, %",
]


@dataclass
class Figures:
    """One rule on one evaluator. Each list that it returns has a figure for each of `SIZES`."""

    no_ops: float  # merges per 100
    by_size: list[list[Run]]

    def means(self, name):
        return [fmean(getattr(run, name) for run in runs) for runs in self.by_size]

    def ratios(self, other, name):
        return [ours / theirs for ours, theirs in zip(self.means(name), other.means(name), strict=True)]

    def coverage(self, split):
        return [percent_covered(runs, split) for runs in self.by_size]

    def cells(self):
        splits = self.by_size[0][0].reported
        coverage = [slashed(self.coverage(split), ".1f") for split in splits]
        return [
            f"{self.no_ops:.2f}",
            slashed(self.means("false_merges")),
            slashed(self.means("gain")),
            slashed(self.means("extra")),
            "; ".join(coverage) or "gives none",
        ]


def percent_covered(runs, split):
    return 100 * fmean(run.covered(split) for run in runs)


def no_op_rate(rule, world, seeds):
    no_ops = [0] * NO_OPS_A_RUN
    return 100 / NO_OPS_A_RUN * fmean(search(rule, world(seed), no_ops).merges for seed in seeds)


def simulate(rule, world, seeds, splits=("test",)):
    by_size = []
    for size in SIZES:
        by_size.append([search(rule, world(seed), effects(seed, size), splits) for seed in seeds])
    return Figures(no_op_rate(rule, world, seeds), by_size)


def slashed(values, style=".2f"):
    return " / ".join(format(value, style) for value in values)


def gaussian(seeds):
    no_gate, one_look, ours = (simulate(rule, worlds.Gaussian, seeds) for rule in RULES)
    false_merges = ours.ratios(one_look, "false_merges")
    gains = ours.ratios(one_look, "gain")
    keeps_enough = all(ratio >= least for ratio, least in zip(gains, (1.3, 1.15, 1.0), strict=True))
    targets = [
        ("≤ 1.5", ours.no_ops <= 1.5),
        (f"≤ 0.167 × one look: {slashed(false_merges, '.3f')}", max(false_merges) <= 1 / 6),
        (f"≥ 1.3 / 1.15 / 1.0 × one look: {slashed(gains)}", keeps_enough),
        ("≤ 2.5", max(ours.means("extra")) <= 2.5),
        ("≥ 93", min(ours.coverage("test")) >= 93),
    ]
    verdicts = [f"{target}, {'met' if met else '**missed**'}" for target, met in targets]
    print_table(
        f"Gaussian noise (simulated, {len(seeds):,} runs a cell, k = 0.5 / 1 / 3)",
        ["", "no gate", "one look", "Sapwood", "target"],
        zip(MEASURES, no_gate.cells(), one_look.cells(), ours.cells(), verdicts, strict=True),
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
    rows = []
    for name, world, splits in cases:
        for rule in RULES:
            rows.append([name, rule.name, *simulate(rule, world, seeds, splits).cells()])
    title = f"Other noise (simulated, {len(seeds):,} runs a cell, k = 0.5 / 1 / 3)"
    print_table(title, ["evaluator", "rule", *MEASURES], rows)


def search_digits(rule, images, seed):
    settings = random.Random(seed).sample(range(1, len(worlds.settings())), SETTINGS_A_RUN)
    return search(rule, worlds.Digits(seed, images), settings, ("test", "final"))


def digits_cells(runs):
    merged = [run for run in runs if run.merges]
    cells = [
        f"{100 * len(merged) / len(runs):.0f}",
        f"{fmean(run.false_merges for run in runs):.2f}",
        f"{fmean(run.gain for run in runs):.2f}",
    ]
    if not merged:
        return [*cells, "", "", ""]
    cells.append(f"{fmean(run.gain for run in merged):.2f}")
    if not merged[0].reported:
        return [*cells, "", ""]
    for split in ("test", "final"):
        claim = 100 * fmean(run.reported[split].value for run in merged)
        cells.append(f"{claim:.2f}, {percent_covered(merged, split):.1f}%")
    return cells


def real_data(seeds):
    rows = []
    for images, rule in itertools.product((100, 200), RULES):
        runs = [search_digits(rule, images, seed) for seed in seeds]
        rows.append([str(images), rule.name, *digits_cells(runs)])
    header = [
        "images a split",
        "rule",
        "runs that merge, %",
        "false merges a run",
        "true gain",
        "true gain, if merged",
        "reported on `test`, covers",
        "reported on `final`, covers",
    ]
    print_table(f"Handwritten digits (real data, {len(seeds):,} resamplings)", header, rows)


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
