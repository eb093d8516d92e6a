"""What the loop relies on, held for every policy."""

import math
import random

import pytest

from sapwood.errors import UsageError
from sapwood.search.policies import NAMES, make_policy
from sapwood.search.policy import Choose, Expand, Outlook, Try
from sapwood.search.tree import ROOT, Tree
from testbed.chance import SEED


class Loop:
    """Drives a policy with slow thinking and slow attempts that end in any order, and checks each move."""

    def __init__(self, name, *, seed=SEED, workers=1, max_depth=None, scale=1.0, offer=None, vetoes=0.0):
        self.name, self.workers, self.scale, self.vetoes = name, workers, scale, vetoes
        self.rng = random.Random(seed)
        self.tree = Tree("goal", maximize=scale > 0, baseline=0.0)
        self.policy = make_policy(name, self.tree, random.Random(seed), max_depth=max_depth)
        self.offer = offer or (lambda parent, count: count)
        self.moves, self.flying, self.busy = [], [], []

    def run(self, attempts):
        while len(self.tree.finished) < attempts:
            expanding = frozenset(move.parent for move in self.flying if isinstance(move, Expand))
            outlook = Outlook(1 - len(self.tree.finished) / attempts, 1 / attempts, 0, 0, self.workers, expanding)
            move = self.policy.ask(outlook) if len(self.flying) < self.workers else None
            if move:
                self.begin(move, expanding)
            elif self.flying:
                self.busy.append(len(self.flying) / self.workers)
                self.end(self.flying.pop(self.rng.randrange(len(self.flying))))
            else:
                break
        return self

    def begin(self, move, expanding):
        self.moves.append(move)
        assert len(self.moves) < 5000
        if isinstance(move, Expand):
            parent = self.tree[move.parent]
            assert move.count >= 1 and not parent.exhausted and parent.id not in expanding
            assert parent.status in ("done", "merged", "failed")
        else:
            move = Try(move.nodes[-1]) if isinstance(move, Choose) else move
            assert move.node in self.tree.pending
            self.tree.move(self.tree[move.node], "running")
        self.flying.append(move)

    def end(self, move):
        tree = self.tree
        if isinstance(move, Expand):
            parent = tree[move.parent]
            number = self.offer(parent, move.count)
            parent.exhausted = not number
            for _ in range(number):
                tree.add(parent, "idea", self.rng.choice([0.0, 1.0, self.rng.random(), self.rng.random()]))
            return
        node = tree[move.node]
        node.start_dev = tree.trunk.dev
        if self.rng.random() < 0.15:
            tree.move(node, "failed")
        else:
            node.dev = node.start_dev + self.scale * self.rng.choice([0, self.rng.gauss(0, 1)])
            tree.move(node, "merged" if tree.gain(node) > 0 else "done")
        for prune in self.policy.tell(node):
            tree.prune(tree[prune.node], prune.reason)
        if self.rng.random() < self.vetoes:
            tree.prune(self.rng.choice(list(tree.nodes.values())[1:]), "veto")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("length", [9, 300])
def test_a_fixed_list_is_tried_in_full_and_the_run_ends(name, workers, length):
    def offer(parent, count):
        return length if parent.id == ROOT and not parent.children else 0

    loop = Loop(name, workers=workers, offer=offer).run(1000)
    assert len(loop.tree.finished) == length


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("max_depth", [None, 1, 3])
def test_a_run_ends_only_when_nothing_is_left(name, max_depth):
    for seed in range(15):
        loop = Loop(name, seed=seed, workers=1 + seed % 4, max_depth=max_depth, vetoes=0.1)
        loop.offer = lambda parent, count, loop=loop: loop.rng.randrange(5) * (len(loop.tree.nodes) < 40)
        loop.run(1000)
        limit = max_depth or (2 if name == "htr" else math.inf)
        assert not loop.tree.pending
        for node in loop.tree.nodes.values():
            assert node.depth <= limit
            assert node.exhausted or node.status == "pruned" or node.depth == limit


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("scale", [-1.0, 2.0**-40, -(2.0**40)])
def test_moves_do_not_depend_on_the_unit_or_direction(name, scale):
    assert Loop(name, scale=scale).run(60).moves == Loop(name).run(60).moves


@pytest.mark.parametrize("name", NAMES)
def test_a_resumed_policy_makes_the_same_move(name):
    for seed in range(10):
        loop = Loop(name, seed=seed).run(25)
        resumed = make_policy(name, loop.tree, random.Random(1))
        for node in loop.tree.finished:
            resumed.tell(node)
        loop.policy.rng = random.Random(1)
        assert resumed.ask(Outlook(0.5)) == loop.policy.ask(Outlook(0.5))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "linear"])
def test_eight_workers_stay_busy(name):
    busy = Loop(name, workers=8).run(200).busy[20:]
    assert sum(busy) / len(busy) > 0.9


@pytest.mark.parametrize("name", NAMES)
def test_there_is_about_one_call_for_ideas_an_attempt_at_most(name):
    assert sum(isinstance(move, Expand) for move in Loop(name).run(100).moves) <= 105


def test_linear_is_serial_and_builds_on_the_trunk():
    loop = Loop("linear", workers=4).run(60)
    assert max(loop.busy) == 1 / 4
    trunk = ROOT
    for node in loop.tree.finished:
        assert node.parent == trunk
        trunk = node.id if node.status == "merged" else trunk
    assert trunk != ROOT


def test_htr_lets_the_coordinator_choose_and_prune():
    tree = Tree("goal", maximize=True, baseline=0.0)
    policy = make_policy("htr", tree, random.Random(0))
    for prior in (0.2, 0.9, 0.5):
        tree.add(tree.root, "idea", prior)
    assert policy.ask(Outlook(1.0)) == Choose(("2", "3", "1"))
    pruning = [name for name in NAMES if make_policy(name, tree, random.Random(0)).coordinator_prunes]
    assert pruning == ["auto", "htr"]


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    (tmp_path / "own_policy.py").write_text(
        "from sapwood.search.policy import *\n"
        "class Deepest(Policy):\n"
        "    def ask(self, outlook):\n"
        "        for node in self.tree.pending:\n"
        "            return Try(node)\n"
        "        return Expand(next(reversed(self.tree.nodes)), 1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize(("max_depth", "deepest"), [(None, 6), (1, 1), (2, 2)])
def test_a_users_policy_runs_and_keeps_the_depth_limit(own_module, max_depth, deepest):
    tree = Loop("own_policy:Deepest", max_depth=max_depth).run(6).tree
    assert len(tree.finished) == 6
    assert max(node.depth for node in tree.finished) == deepest


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("best", {}, "Use auto, htr"),
        ("own_policy:", {}, "Unknown policy"),
        ("no_such_module:Policy", {}, "No module named"),
        ("own_policy:Missing", {}, "no attribute 'Missing'"),
        ("own_policy:Try", {}, "not a subclass"),
        ("own_policy:Policy", {}, "abstract"),
        ("auto", {"alpha": 3}, "setting of the mcts"),
        ("mcts", {"alpha": -1}, "0 or more"),
        ("mcts", {"alpha": math.nan}, "finite"),
        ("htr", {"max_depth": 0}, "1 or more"),
    ],
)
def test_a_bad_policy_is_a_usage_error(own_module, name, options, message):
    with pytest.raises(UsageError, match=message):
        make_policy(name, Tree("goal", maximize=True, baseline=0.0), random.Random(0), **options)
