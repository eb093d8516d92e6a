"""How much of the budget does `auto` need to match each baseline? Simulated; see docs/policies.md."""

import argparse
import math
import random
import sys
import time
from collections.abc import Sequence
from functools import partial
from statistics import fmean, geometric_mean, pstdev

from benchmarks.tables import print_table
from sapwood.search.policies import NAMES, make_policy
from sapwood.search.policy import Expand, Outlook, Try
from sapwood.search.tree import Tree
from testbed.search_runs import AUTO, BATCHES, POLICIES, Result, Setup, measure, share_needed
from testbed.search_world import ATTEMPT, BASELINE, BUDGET, FAMILIES, IDEA

# No policy was tuned on these seeds.
FIRST_SEED = 10_000_000
T_95 = 2.093  # Student's t, with BATCHES - 1 degrees of freedom.
LARGE_TREE = 5_000
FAMILY_NAMES = [family.name for family in FAMILIES]

# By the name of a setup, its result on each family.
Results = dict[str, list[Result]]


VARIANTS = {
    "auto, scores start at 0": Setup(AUTO, scale=lambda score: score - BASELINE),
    "auto, scores near −1,000": Setup(AUTO, scale=lambda score: score - 1000),
    "auto, a timing that falls by orders of magnitude": Setup(AUTO, scale=lambda score: 2 * 1e-6 ** (score - BASELINE)),
    "auto, no tree": Setup(partial(AUTO, max_depth=1)),
    "auto, 8 workers": Setup(AUTO, workers=8),
    "htr, 8 workers": Setup(partial(make_policy, "htr"), workers=8),
}


def _shares(ours: list[Result], theirs: list[Result], without: int | None = None) -> list[float]:
    return [share_needed(a.curve(without), b.gain(without)) for a, b in zip(ours, theirs, strict=True)]


def _share_cells(ours: list[Result], theirs: list[Result]) -> list[str]:
    shares = _shares(ours, theirs)
    cells = [f"{share:.0%}" if share <= 1 else "never" for share in shares]
    if math.inf in shares:
        return [*cells, "none"]
    mean = geometric_mean(shares)
    jackknife = [geometric_mean(_shares(ours, theirs, batch)) for batch in range(BATCHES)]
    if math.inf in jackknife:
        return [*cells, f"{mean:.1%}"]
    margin = 100 * T_95 * pstdev(jackknife) * math.sqrt(BATCHES - 1)
    return [*cells, f"{mean:.1%} ± {margin:.1f}"]


def milliseconds_per_move(name: str) -> float:
    """CPU time of `ask` and `tell` together, while a tree grows through its last tenth to 5,000 nodes."""
    rng = random.Random(0)
    tree = Tree("Raise the score.", maximize=True, baseline=1.0)
    policy = make_policy(name, tree, rng)
    times = []
    while len(tree.nodes) < LARGE_TREE:
        outlook = Outlook(1 - len(tree.nodes) / LARGE_TREE)
        started = time.process_time()
        move = policy.ask(outlook)
        assert move is not None
        if isinstance(move, Expand):
            for _ in range(move.count):
                tree.add(tree[move.parent], "An idea.", rng.random())
        else:
            node = tree[move.node if isinstance(move, Try) else move.nodes[0]]
            start = tree.trunk.dev or 0.0
            node.start_dev = start
            node.dev = start + rng.gauss(-0.005, 0.01)
            tree.move(node, "running")
            tree.move(node, "merged" if node.dev > start else "done")
            for prune in policy.tell(node):
                tree.prune(tree[prune.node], prune.reason)
        if len(tree.nodes) > 0.9 * LARGE_TREE:
            times.append(time.process_time() - started)
    return 1000 * fmean(times)


def _spend_cells(results: list[Result]) -> list[str]:
    def mean(key: str) -> float:
        return fmean(result.per_run.get(key, 0.0) for result in results)

    return [
        f"{mean('attempts'):.1f}",
        f"{mean('calls') / mean('attempts'):.2f}",
        f"{mean('ideas') * IDEA / BUDGET:.0%}",
        f"{mean('barren') * ATTEMPT / BUDGET:.0%}",
        f"{mean('fertile') * ATTEMPT / BUDGET:.0%}",
    ]


def _gain_cells(results: list[Result]) -> list[str]:
    return [f"{result.gain():.3f}" for result in results]


def _print_shares(results: Results) -> None:
    rows = []
    for name in ("mcts", "linear", "linear, tree rule", "htr", "greedy"):
        rows.append([name, *_share_cells(results["auto"], results[name])])
    title = "Share of the budget that `auto` needs to reach a baseline's final true gain"
    print_table(title, ["baseline", *FAMILY_NAMES, "geometric mean"], rows)


def _print_gains(results: Results) -> None:
    rows = [[name, *_gain_cells(results[name])] for name in POLICIES]
    leads = []
    for family, ours in enumerate(results["auto"]):
        best_other = max(results[name][family].gain() for name in POLICIES if name != "auto")
        leads.append(f"{ours.gain() / best_other - 1:+.0%}")
    rows.append(["auto against the best other", *leads])
    print_table("True gain at the full budget", ["policy", *FAMILY_NAMES], rows)


def _print_spend(results: Results) -> None:
    header = ["policy", "attempts", "ideation calls an attempt", "ideas", "barren attempts", "fertile attempts"]
    print_table("Where the budget goes", header, [[name, *_spend_cells(results[name])] for name in NAMES])


def _print_variants(results: Results) -> None:
    rows = []
    for name in VARIANTS:
        mean_share = _share_cells(results[name], results["linear"])[-1]
        rows.append([name, *_gain_cells(results[name]), mean_share])
    print_table("True gain under other conditions", ["condition", *FAMILY_NAMES, "share needed against linear"], rows)


def _print_speed() -> None:
    row = [f"{milliseconds_per_move(name):.2f}" for name in NAMES]
    print_table(f"CPU milliseconds a move at {LARGE_TREE:,} nodes", NAMES, [row])


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help=f"runs a family, a multiple of {BATCHES}")
    number = parser.parse_args(argv).seeds
    if number <= 0 or number % BATCHES:
        parser.error(f"--seeds must be a positive multiple of {BATCHES}")
    seeds = range(FIRST_SEED, FIRST_SEED + number)
    results = {}
    for name, setup in (POLICIES | VARIANTS).items():
        results[name] = [measure(setup, family, seeds) for family in FAMILIES]

    print(f"## Search (simulated, {number:,} seeds a family)\n")
    _print_shares(results)
    _print_gains(results)
    _print_spend(results)
    _print_variants(results)
    _print_speed()


if __name__ == "__main__":
    main(sys.argv[1:])
