"""How much of the budget does `auto` need to match each baseline? Simulated; see docs/policies.md."""

import argparse
import math
import random
import sys
import time
from collections.abc import Iterable, Sequence
from functools import partial
from statistics import fmean, geometric_mean, pstdev

from sapwood.search.policies import NAMES, make_policy
from sapwood.search.policy import Expand, Outlook, Try
from sapwood.search.tree import Tree
from testbed.search_runs import AUTO, BATCHES, POLICIES, Result, Setup, measure, share_needed
from testbed.search_world import ATTEMPT, BASELINE, BUDGET, FAMILIES, IDEA

# No policy was tuned on these seeds.
FIRST_SEED = 10_000_000
T_95 = 2.093  # Student's t, with BATCHES - 1 degrees of freedom.
LARGE_TREE = 5_000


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
    return [*cells, f"{mean:.1%} ± {100 * T_95 * pstdev(jackknife) * math.sqrt(BATCHES - 1):.1f}"]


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
            node.start_dev, node.dev = start, start + rng.gauss(-0.005, 0.01)
            tree.move(node, "running")
            tree.move(node, "merged" if node.dev > start else "done")
            for prune in policy.tell(node):
                tree.prune(tree[prune.node], prune.reason)
        if len(tree.nodes) > 0.9 * LARGE_TREE:
            times.append(time.process_time() - started)
    return 1000 * fmean(times)


def _table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def _spend_cells(results: list[Result]) -> list[str]:
    def mean(key: str) -> float:
        return fmean(result.per_run.get(key, 0.0) for result in results)

    spend = mean("ideas") * IDEA, mean("barren") * ATTEMPT, mean("fertile") * ATTEMPT
    counts = [f"{mean('attempts'):.1f}", f"{mean('calls') / mean('attempts'):.2f}"]
    return [*counts, *(f"{each / BUDGET:.0%}" for each in spend)]


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help=f"runs a family, a multiple of {BATCHES}")
    number = parser.parse_args(argv).seeds
    if number <= 0 or number % BATCHES:
        parser.error(f"--seeds must be a positive multiple of {BATCHES}")
    seeds = range(FIRST_SEED, FIRST_SEED + number)
    results = {
        name: [measure(setup, family, seeds) for family in FAMILIES] for name, setup in (POLICIES | VARIANTS).items()
    }
    auto, families = results["auto"], [family.name for family in FAMILIES]
    gains = {name: [result.gain() for result in row] for name, row in results.items()}
    rivals = [name for name in POLICIES if name != "auto"]
    leads = [ours / max(gains[name][i] for name in rivals) - 1 for i, ours in enumerate(gains["auto"])]

    print(f"## Search (simulated, {number:,} seeds a family)\n")
    _table(
        "Share of the budget that `auto` needs to reach a baseline's final true gain",
        ["baseline", *families, "geometric mean"],
        (
            [name, *_share_cells(auto, results[name])]
            for name in ("mcts", "linear", "linear, tree rule", "htr", "greedy")
        ),
    )
    _table(
        "True gain at the full budget",
        ["policy", *families],
        [
            *([name, *(f"{gain:.3f}" for gain in gains[name])] for name in POLICIES),
            ["auto against the best other", *(f"{lead:+.0%}" for lead in leads)],
        ],
    )
    _table(
        "Where the budget goes",
        ["policy", "attempts", "ideation calls an attempt", "ideas", "barren attempts", "fertile attempts"],
        ([name, *_spend_cells(results[name])] for name in NAMES),
    )
    _table(
        "True gain under other conditions",
        ["condition", *families, "share needed against linear"],
        (
            [
                name,
                *(f"{gain:.3f}" for gain in gains[name]),
                _share_cells(results[name], results["linear"])[-1],
            ]
            for name in VARIANTS
        ),
    )
    _table(
        f"CPU milliseconds a move at {LARGE_TREE:,} nodes",
        list(NAMES),
        [[f"{milliseconds_per_move(name):.2f}" for name in NAMES]],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
