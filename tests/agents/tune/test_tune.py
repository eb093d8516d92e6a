import asyncio
import copy
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sapwood.agents.interfaces import CoordinatorRequest, Feedback
from sapwood.agents.tune import TuneCoordinator, TuneExecutor, has_constants
from sapwood.agents.tune.constants import Rank, numbers, scan
from sapwood.agents.tune.steps import DOWN, UP, next_value
from sapwood.models.errors import RefusedError
from sapwood.search.tree import Round, Tree
from testbed.chance import seeds

SOURCE = "RATE = 0.001  # was 0.5\r\nDEPTH = 40\r\nSHIFT = 0.0\r\nNAME = 'é 7'"


def loss(text):
    """Least at RATE 0.05, DEPTH 6 and SHIFT -2."""
    values = {}
    exec(text, values)
    assert type(values["DEPTH"]) is int
    if values["DEPTH"] < 3:
        return None
    logs = math.log(values["RATE"] / 0.05) ** 2 + math.log(values["DEPTH"] / 6) ** 2
    return logs + (values["SHIFT"] + 2) ** 2


class Folder:
    def __init__(self, files):
        self.files = dict(files)

    def editable(self):
        return list(self.files)

    def read(self, path):
        if self.files[path] is None:
            raise RefusedError("not text")
        return self.files[path]

    def write(self, path, text):
        self.files[path] = text


class Bench(Folder):
    """A round's commit is the text of model.py."""

    def __init__(self, tree, node, text, allowance=4):
        super().__init__({"model.py": text})
        self.tree, self.node, self.allowance = tree, node, allowance
        node.start, node.start_dev = text, loss(text)

    @property
    def rounds_left(self):
        return self.allowance - len(self.node.rounds)

    @property
    def best(self):
        rounds = [Round(self.node.start, self.node.start_dev), *self.node.rounds]
        return min((each for each in rounds if each.dev is not None), key=lambda each: each.dev)

    async def evaluate(self):
        assert self.rounds_left > 0
        self.node.rounds.append(Round(self.files["model.py"], loss(self.files["model.py"])))
        return Feedback(self.node.rounds[-1], self.best is self.node.rounds[-1], "")

    async def restore_best(self):
        self.files["model.py"] = self.best.commit


def new_tree():
    tree = Tree("Lower the loss.", maximize=False, baseline=loss(SOURCE))
    tree.root.commit = SOURCE
    return tree


def think(tree, seed=0, **agenda):
    files = Folder({"model.py": tree.trunk.commit})
    return asyncio.run(TuneCoordinator(seed).think(CoordinatorRequest(tree, files, **agenda)))


def add(tree, parent, idea):
    node = tree.add(parent, idea.hypothesis, idea.prior)
    node.plan = idea.plan
    return node


def attempt(tree, node, allowance=4, merge=True, seed=0):
    bench = Bench(tree, node, tree.trunk.commit, allowance)
    tree.move(node, "running")
    report = asyncio.run(TuneExecutor(seed).attempt(bench))
    node.summary, node.lesson = report.summary, report.insight
    node.commit, node.dev = bench.best.commit, bench.best.dev
    tree.move(node, "merged" if merge and tree.gain(node) > 0 else "done")
    return report


def proposed(tree, hypothesis):
    ideas = think(tree, parent=tree.root, count=99).ideas
    return add(tree, tree.root, next(idea for idea in ideas if idea.hypothesis.endswith(hypothesis)))


def tried(node, name):
    return [next(c.value for c in scan("model.py", r.commit) if c.name == name) for r in node.rounds]


def search(seed, merge):
    tree = new_tree()
    for _ in range(400):
        for parent in [*reversed(tree.finished), tree.root]:
            if not tree.pending:
                for idea in think(tree, seed, parent=parent, count=2).ideas:
                    assert idea.rationale and 0 < idea.prior < 1
                    add(tree, parent, idea)
        if not tree.pending:
            return tree
        attempt(tree, tree[think(tree, choices=tuple(tree.pending.values())).choice], merge=merge)
    raise AssertionError("the ideas never ran out")


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("a.py", "A = 3  # B = 4\ns = 'C = 5'\n'''\nD = 6\n'''\nx2 = y3", [("A", 3)]),
        ("a.py", "a: float = -1e-3\nN = 10_000\nfit(d=.5, axis=0)", [("a", -1e-3), ("N", 10000), ("d", 0.5)]),
        ("a.py", "SEED = 42\nVERSION = 1.2\nM = 0x10\nZ = 3j\nn = 0\nn += 1\nrow[7]\nX = 1e999", []),
        ("a.py", "y = x - 0.25 * z\nif n == 5: pass\nc = {'k': 7}", [("", 0.25), ("", 5), ("k", 7)]),
        ("a.yaml", "top-k: 5 # 6\nimage: app 3\nv: 1.2.3\nat: 2020-01-02\npython: 3.11", [("top-k", 5)]),
        ("a.json", '{"rate": 0.5, "note": "x: 3", "sizes": [4, 8], "n": -2}', [("rate", 0.5), ("n", -2)]),
        ("a.c", "#define T 32 // 8\n/* X = 1;\n9 */ float a = 0.5f; int m = 0644;", [("T", 32), ("a", 0.5)]),
        ("a.rs", "const BLOCK: usize = 64;\nfor i in 0..10 {}", [("BLOCK", 64)]),
        ("notes.md", "A = 3", []),
        ("pyproject.toml", "line-length = 100", []),
        ("binary.py", None, []),
    ],
)
def test_only_real_constants_are_found(path, text, expected):
    files = Folder({path: text})
    assert [(c.name, c.value) for c in numbers(files) if c.rank < Rank.STRUCTURAL] == expected
    assert has_constants(files) == bool(expected)


def test_a_rewrite_keeps_every_label_and_reads_as_a_number_in_yaml():
    text = "a = f(rate=0.1) * 3.5 + 4.5\nb = f(rate=0.2)\n"
    constants = list(scan("a.py", text))
    assert len({constant.label for constant in constants}) == 4
    for constant in constants:
        changed = constant.rewrite(text, 1e-5)
        assert "1.0e-05" in changed
        assert [c.label for c in scan("a.py", changed)] == [c.label for c in constants]


@settings(derandomize=True, deadline=None)
@given(
    st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9),
    st.sampled_from([UP, DOWN]),
    st.lists(st.sampled_from([-math.inf, -1.0, 0.0, 1.0, 2.0, 3.0]), max_size=10),
)
def test_steps_are_new_keep_their_type_and_stay_on_their_side(origin, direction, results):
    scores = {origin: 0.0}
    for result in results:
        if (value := next_value(origin, scores, [direction])) is None:
            break
        assert type(value) is type(origin) and value not in scores
        assert direction * (value - origin) > 0 and value * origin >= 0
        scores[value] = result


def test_a_momentum_stays_below_one():
    scores = {0.9: 0}
    for score in range(1, 12):
        if value := next_value(0.9, scores, [UP]):
            scores[value] = score
    assert 0.999 < max(scores) < 1


def test_steps_grow_then_bracket_and_nothing_else_in_the_file_changes():
    tree = new_tree()
    node = proposed(tree, "RATE in model.py is too low")
    report = attempt(tree, node, allowance=5)
    assert tried(node, "RATE") == [0.002, 0.008, 0.064, 1.0, 0.25]
    assert node.commit == SOURCE.replace("0.001", "0.064")
    assert "from 0.001 to 0.064" in report.insight


def test_the_executor_stays_with_a_false_hypothesis_and_says_so():
    tree = new_tree()
    node = proposed(tree, "DEPTH in model.py is too low")
    assert attempt(tree, node).insight.startswith("No value tried for DEPTH")
    assert min(tried(node, "DEPTH")) > 40
    assert think(tree, parent=node, count=3).ideas == []


def test_a_refuted_claim_comes_back_only_on_a_new_trunk():
    tree = new_tree()
    attempt(tree, proposed(tree, "DEPTH in model.py is too low"))
    ideas = think(tree, parent=tree.root, count=99).ideas
    assert ideas[0].hypothesis == "DEPTH in model.py is too high"
    assert not any("DEPTH in model.py is too low" in idea.hypothesis for idea in ideas)
    attempt(tree, proposed(tree, "RATE in model.py is too low"))
    assert proposed(tree, "DEPTH in model.py is too low").prior < 0.5


@pytest.mark.parametrize("seed", seeds(3))
def test_a_search_finds_the_optimum_and_ends_without_repeating_itself(seed):
    tree = search(seed, merge=True)
    assert tree.trunk.dev < 0.02
    misses = [(node.start, tuple(node.plan.items())) for node in tree.finished if tree.gain(node) <= 0]
    assert len(set(misses)) == len(misses)


def test_a_search_in_which_nothing_merges_ends():
    assert search(0, merge=False).finished


def test_a_refinement_searches_its_gap_even_when_it_starts_from_the_trunk():
    tree = new_tree()
    parent = proposed(tree, "RATE in model.py is too low")
    attempt(tree, parent, merge=False)
    ideas = think(tree, parent=parent, count=99).ideas
    child = add(tree, parent, next(i for i in ideas if i.hypothesis.endswith("between 0.008 and 0.064")))
    attempt(tree, child)
    assert all(0.008 < rate <= 0.064 for rate in tried(child, "RATE"))
    assert child.dev < parent.dev


@pytest.mark.parametrize(
    ("hypothesis", "name", "first"),
    [
        ("The depth is too high.", "DEPTH", 20),
        ("Increase `RATE` from 0.001 to 0.03.", "RATE", 0.03),
        ("Set DEPTH = 7.0", "DEPTH", 7),
        ("Set DEPTH to 7.5", "DEPTH", 80),
    ],
)
def test_a_hypothesis_in_words_is_followed(hypothesis, name, first):
    tree = new_tree()
    node = tree.add(tree.root, hypothesis)
    attempt(tree, node)
    assert tried(node, name)[0] == first
    assert tree.gain(node) > 0


def test_two_named_constants_share_the_rounds():
    tree = new_tree()
    node = tree.add(tree.root, "Use a higher rate and reduce the depth")
    attempt(tree, node)
    assert node.commit == SOURCE.replace("0.001", "0.008").replace("40", "5")


def test_a_hypothesis_that_names_nothing_is_reported_as_untested():
    changes = set()
    # The three changes are about as likely, so 40 draws all but never miss one.
    for seed in seeds(40):
        tree = new_tree()
        node = tree.add(tree.root, "Cache the results")
        assert "not itself tested" in attempt(tree, node, seed=seed).insight
        changes.add(node.commit)
    assert len(changes) == 3


def test_a_constant_that_is_gone_is_a_failure():
    tree = new_tree()
    node = proposed(tree, "RATE in model.py is too low")
    node.plan["constant"], node.hypothesis = "GONE in model.py", "GONE in model.py is too low"
    assert attempt(tree, node).failure
    assert node.rounds == []


@pytest.mark.parametrize("claim", ["RATE in model.py is too low", "RATE in model.py is too high"])
def test_a_resumed_attempt_goes_on_without_repeating_its_last_round(claim):
    tree = new_tree()
    node = proposed(tree, claim)
    asyncio.run(TuneExecutor(0).attempt(Bench(tree, node, SOURCE, allowance=1)))
    tree = copy.deepcopy(tree)
    bench = Bench(tree, tree[node.id], SOURCE)
    bench.write("model.py", node.rounds[-1].commit)
    asyncio.run(TuneExecutor(0).attempt(bench))
    assert len(set(tried(bench.node, "RATE"))) == 4


def test_nodes_from_other_agents_count_as_evidence():
    tree = new_tree()
    attempt(tree, tree.add(tree.root, "Raise the depth"))
    other = tree.add(tree.root, "Rewrite it all")
    other.plan, other.start_dev, other.dev = {"constant": "?", "from": "scratch"}, 9.0, 8.0
    tree.move(other, "running")
    tree.move(other, "done")
    for parent in (tree.root, other):
        ideas = think(tree, parent=parent, count=99).ideas
        assert len(ideas) == 5
        assert not any("DEPTH in model.py is too low" in idea.hypothesis for idea in ideas)
    assert "dev gain +1" in think(tree, reflect_on=(other,)).insights[other.id]


def test_insights_reach_the_root_and_a_merge_prunes_its_opposite():
    tree = new_tree()
    attempt(tree, proposed(tree, "DEPTH in model.py is too low"))
    opposite = proposed(tree, "RATE in model.py is too high")
    winner = proposed(tree, "RATE in model.py is too low")
    attempt(tree, winner)
    thoughts = think(tree, reflect_on=(winner,))
    assert list(thoughts.prune) == [opposite.id]
    assert thoughts.insights == {
        winner.id: winner.lesson,
        "0": "Gained in 1 of 2 attempts below: RATE in model.py is too low (3: dev gain +15.2, merged). "
        "No gain in 1 of 2 attempts below: DEPTH in model.py is too low (1: dev gain +0).",
    }
