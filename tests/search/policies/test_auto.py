import random
from functools import partial

import pytest

from sapwood.search.policies import make_policy
from sapwood.search.policy import Expand, Outlook, Try
from sapwood.search.tree import ROOT, Tree
from testbed.chance import seeds
from testbed.search_runs import AUTO, BATCHES, POLICIES, measure, share_needed
from testbed.search_world import BUDGET, FAMILIES, Approach, Code, Idea, World

FAMILY = {family.name: family for family in FAMILIES}
HALFWAY = Outlook(0.5, 0.05)


def attempt(policy, parent, gain, *, prior=0.5, cost=0.05, merge=True):
    tree = policy.tree
    node = tree.add(tree[parent], "idea", prior)
    tree.move(node, "running")
    node.start_dev, node.cost = tree.trunk.dev, cost
    node.dev = node.start_dev + tree.sign * gain
    tree.move(node, "merged" if merge and gain > 0 else "done")
    policy.tell(node)
    return node


def after_losses(*, maximize=True):
    policy = make_policy("auto", Tree("goal", maximize=maximize, baseline=100.0), random.Random(0))
    for prior in (0.3, 0.4, 0.5, 0.6):
        attempt(policy, ROOT, -1, prior=prior)
    return policy


def test_it_follows_a_gain_and_widens_at_a_plateau():
    policy = after_losses()
    winner = attempt(policy, ROOT, 2)
    assert policy.ask(HALFWAY).parent == winner.id
    for _ in range(6):
        attempt(policy, winner.id, -1)
    assert policy.ask(HALFWAY).parent == ROOT


def test_it_narrows_as_the_budget_runs_out():
    policy = after_losses()
    modest = attempt(policy, ROOT, 0.5)
    assert policy.ask(Outlook(0.95)).parent == ROOT
    assert policy.ask(Outlook(0.1)).parent == modest.id


def test_it_prefers_the_cheaper_of_two_directions():
    policy = after_losses()
    cheap = attempt(policy, ROOT, 2, cost=0.01)
    attempt(policy, ROOT, 2.5, cost=0.2)
    assert policy.ask(HALFWAY).parent == cheap.id


def test_a_gain_within_the_noise_is_not_followed():
    policy = after_losses()
    lucky = attempt(policy, ROOT, 2, merge=False)
    assert policy.ask(HALFWAY).parent == lucky.id
    assert policy.ask(Outlook(0.5, noise=10)).parent == ROOT


def test_a_halving_counts_after_a_thousandfold_fall():
    policy = after_losses(maximize=False)
    first = attempt(policy, ROOT, 99.9)
    for _ in range(12):
        attempt(policy, first.id, -0.001)
    second = attempt(policy, ROOT, 0.05)
    assert policy.ask(HALFWAY).parent == second.id


def test_it_runs_a_good_idea_and_thinks_again_about_a_poor_one():
    policy = after_losses()
    winner = attempt(policy, ROOT, 2, prior=0.7)
    policy.tree.add(winner, "poor", 0.1)
    assert isinstance(policy.ask(HALFWAY), Expand)
    assert policy.ask(Outlook(0.051, 0.05, 0.01)) == Try(f"{winner.id}.1", "stack")
    good = policy.tree.add(winner, "good", 0.9)
    assert policy.ask(HALFWAY) == Try(good.id, "stack")


def test_it_buys_fewer_ideas_when_they_are_dear():
    cheap, dear = (after_losses().ask(Outlook(0.5, 0.05, price)) for price in (0.005, 0.05))
    assert cheap.count > dear.count


def test_it_buys_fewer_ideas_when_priors_say_nothing():
    def ideas(family):
        return sum(len(World(FAMILY[family], seed).run(AUTO).ideas) for seed in seeds(60))

    # The ratio is 0.77 on average, which is 4.5 standard errors below the bound.
    assert ideas("blind") < 0.85 * ideas("rich")


def test_endless_gains_keep_the_tree_shallow():
    policy = after_losses()
    for _ in range(300):
        attempt(policy, policy.ask(HALFWAY).parent, 0.05 * policy.tree.trunk.dev)
    assert max(node.depth for node in policy.tree.finished) <= 10


def test_it_reaches_the_gain_of_mcts_well_within_the_budget():
    # By half the budget `auto` has gained 0.51 on average, against 0.29: a lead of 6 standard errors.
    auto, mcts = (measure(POLICIES[name], FAMILY["rich"], seeds(3 * BATCHES)) for name in ("auto", "mcts"))
    assert share_needed(auto.curve(), mcts.gain()) < 0.5


@pytest.mark.parametrize(
    ("gains", "left"),
    [
        ([], 4),
        ([1, 1], 2),
        ([1, 1, 0.5], 0),
        ([0, -1], 0),
        ([-3, -2, -1], 1),
        ([1, 1.05, 1.1], 0),
        ([None, None, None], 1),
        ([None, None, None, None], 0),
        ([None, None, None, 1], 1),
        ([1, 2, 3, 4], 1),
        ([1, 2, 3, 4, 4], 0),
        ([1, 2, 3, 4, 5, 6, 7], 1),
        ([1, 2, 3, 4, 5, 6, 7, 8], 0),
    ],
)
def test_stalled_attempts_are_cut_and_climbing_ones_extended(gains, left):
    assert after_losses().rounds_left(gains, allowance=4, noise=0.1) == left


@pytest.mark.parametrize(
    ("family", "gain"),
    [
        ("rich", 0.046 + 0.036 + 0.026),
        ("valley", 0.026 + 2 * 0.036 + 0.006),
        ("exclusive", 0.046 + 0.036),
    ],
)
def test_the_simulated_world_scores_two_steps_and_another_direction(family, gain):
    code, first = Code(FAMILY[family]), Approach(0.05)
    for direction in (first, first, Approach(0.03)):
        code = code.plus(Idea(direction, luck=0.0))
    assert code.gain() == pytest.approx(gain)


@pytest.mark.parametrize("name", ["auto", "mcts"])
@pytest.mark.parametrize("workers", [1, 8])
def test_the_simulated_budget_is_never_overspent(name, workers):
    world = World(FAMILY["noisy"], 0).run(partial(make_policy, name), workers)
    assert BUDGET - 5 < len(world.ideas) + 5 * len(world.tree.finished) <= BUDGET
