"""Whole simulated runs, beside the published one-look rule. benchmarks/gate.py has the full figures."""

from statistics import fmean, stdev

import pytest

from testbed import gate_worlds as worlds
from testbed.chance import at_most, seeds
from testbed.gate_runs import OneLook, Sapwood, effects, search


def lead(world, runs, **settings):
    """Its mean gain over one look's on the same changes, and the standard error of that."""
    leads = []
    for seed in seeds(runs):
        changes = effects(seed, 1, count=80 if settings else 30)
        ours, theirs = (search(rule(world(seed), **settings), changes) for rule in (Sapwood, OneLook))
        assert ours.evaluations <= settings.get("evaluations", ours.evaluations)
        leads.append(ours.gain - theirs.gain)
    return fmean(leads), stdev(leads) / runs**0.5


@pytest.mark.parametrize(
    ("world", "runs", "settings"),
    [(worlds.Gaussian, 150, {"evaluations": 80}), (worlds.Gaussian, 60, {}), (worlds.SuddenChange, 40, {})],
    ids=["80 evaluations", "cheap looks", "sudden change"],
)
def test_the_gate_keeps_more_true_gain_than_one_look(world, runs, settings):
    # Each lead is about five standard errors.
    mean, error = lead(world, runs, **settings)
    assert mean > error


@pytest.mark.parametrize("world", [worlds.Gaussian, worlds.FixedSeed, worlds.FixedItems])
def test_a_run_of_no_ops_is_seldom_proved_a_gain(world):
    runs = [search(Sapwood(world(seed)), [0] * 20) for seed in seeds(60)]
    assert sum(run.claim.verdict == "proved" for run in runs) <= at_most(len(runs), 0.02)
    if world is worlds.Gaussian:
        assert sum(run.steps for run in runs) <= at_most(20 * len(runs), 0.018)
