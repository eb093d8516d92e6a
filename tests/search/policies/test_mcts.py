"""Cases worked out by hand from the published rules."""

import random
from collections import Counter

import pytest

from sapwood.search.policies import make_policy
from sapwood.search.policy import Expand, Outlook, Try
from sapwood.search.tree import Tree
from testbed.chance import SEED, at_least, at_most


def start(name="mcts", baseline=10.0, **options):
    tree = Tree("goal", maximize=True, baseline=baseline)
    return tree, make_policy(name, tree, random.Random(SEED), **options)


def attempt(policy, parent, dev):
    tree = policy.tree
    node = tree.add(tree[parent], "idea")
    tree.move(node, "running")
    node.dev = dev
    tree.move(node, "failed" if dev is None else "done")
    for prune in policy.tell(node):
        tree.prune(tree[prune.node], prune.reason)
    return node


def test_q_is_the_mean_of_a_node_and_its_kept_descendants():
    _, policy = start()
    # Scores run from 0 to 20, so the rewards are: root 0.5, then 0 (pruned), 0.8, 1 and 0.3 (pruned).
    for parent, dev in [("0", 0), ("0", 16), ("2", 20), ("2", 6)]:
        attempt(policy, parent, dev)
    assert [policy.q(node) for node in ("2.1", "2", "0")] == pytest.approx([1, 0.9, 2.3 / 3])


@pytest.mark.parametrize(("dev", "status"), [(14.1, "done"), (13.9, "pruned")])
def test_a_child_is_pruned_more_than_a_twentieth_below_its_parents_q(dev, status):
    _, policy = start()
    attempt(policy, "0", 0)
    attempt(policy, "0", 20)
    # The root's Q is (0.5 + 1) / 2, so the line is at a reward of 0.7: a score of 14.
    assert attempt(policy, "0", dev).status == status


@pytest.mark.parametrize(
    ("share_left", "fixed", "alpha"),
    [(1, None, 1), (0.5, None, 2), (0.05, None, 10), (0, None, 10), (0.05, 0, 0), (1, 3, 3)],
)
def test_children_are_drawn_by_the_published_weights(share_left, fixed, alpha):
    tree, policy = start(alpha=fixed)
    attempt(policy, "0", 0)
    attempt(policy, "0", 20)
    tree.add(tree.root, "idea", 0.64)
    tree.add(tree.root, "idea", 0.16)
    # Q(2) = 1 and Q(root) = 0.75, so the untried children are worth 0.75 × 0.8 and 0.75 × 0.4.
    values = {Expand("2", 3): 1.0, Try("3", "parent"): 0.6, Try("4", "parent"): 0.3}
    trials = 10_000
    draws = Counter(policy.ask(Outlook(share_left)) for _ in range(trials))
    total = sum(value**alpha for value in values.values())
    for move, value in values.items():
        rate = value**alpha / total
        assert at_least(trials, rate) <= draws[move] <= at_most(trials, rate)


def test_a_free_slot_is_filled_once_no_descendant_is_untested():
    tree, policy = start()
    assert policy.ask(Outlook(1)) == Expand("0", 3)
    attempt(policy, "0", 12)
    attempt(policy, "0", 5)
    attempt(policy, "0", None)
    grandchild = tree.add(tree["1"], "idea")
    assert policy.ask(Outlook(1)) == Try("1.1", "parent")
    tree.prune(grandchild, "veto")
    assert policy.ask(Outlook(1)) == Expand("0", 2)


def test_a_full_node_is_not_expanded():
    _, policy = start()
    for dev in (11, 12, 13):
        attempt(policy, "0", dev)
    assert {policy.ask(Outlook(1)).parent for _ in range(100)} == {"1", "2", "3"}


@pytest.mark.parametrize(("name", "direction"), [("greedy", "1"), ("uct", "2")])
def test_greedy_takes_the_best_q_and_uct_adds_a_bonus_for_few_visits(name, direction):
    _, policy = start(name, baseline=0.0)
    for parent, dev in [("0", 10), ("0", 8), ("0", 7), ("1", 10), ("1", 10)]:
        attempt(policy, parent, dev)
    # With six visits of the root, UCB gives 1 + 1.09, 0.8 + 1.89 and 0.7 + 1.89.
    assert policy.ask(Outlook(1)).parent == direction


def test_a_chain_thousands_deep_is_walked_without_recursion():
    tree, policy = start()
    node = tree.root
    for step in range(1500):
        node.exhausted = True
        node = attempt(policy, node.id, 11 + step)
    assert policy.ask(Outlook(1)) == Expand(node.id, 3)
