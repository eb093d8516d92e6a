"""The targets of docs/gate.md for Gaussian noise, on fewer runs than the benchmark's."""

from statistics import fmean

import pytest

from testbed.chance import at_most, seeds
from testbed.gate_runs import SIZES, OneLook, Sapwood, effects, search
from testbed.gate_worlds import Gaussian

# With so many, each documented mean lies more than 4.5 standard errors inside its bound.
RUNS = 240


def runs_of(rule):
    return [search(rule, Gaussian(seed), effects(seed, SIZES[seed % len(SIZES)])) for seed in seeds(RUNS)]


@pytest.mark.slow
def test_the_gate_keeps_as_much_gain_as_one_look_with_far_fewer_false_merges():
    one_look = runs_of(OneLook)
    ours = runs_of(Sapwood)
    assert fmean(run.false_merges for run in ours) < fmean(run.false_merges for run in one_look) / 6
    assert fmean(run.gain for run in ours) > fmean(run.gain for run in one_look)
    assert fmean(run.extra for run in ours) < 2.5
    assert sum(not run.covered("test") for run in ours) <= at_most(RUNS, 0.05)
