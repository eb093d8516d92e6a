from testbed import gate_runs, gate_worlds


def test_the_gate_keeps_as_much_gain_as_one_look_with_far_fewer_false_merges():
    seeds = range(40)
    one_look = gate_runs.simulate(gate_runs.OneLook, gate_worlds.Gaussian, seeds)
    ours = gate_runs.simulate(gate_runs.Sapwood, gate_worlds.Gaussian, seeds)
    assert sum(ours.means("false_merges")) < sum(one_look.means("false_merges")) / 6
    assert sum(ours.means("gain")) > sum(one_look.means("gain"))
    assert sum(ours.means("extra")) / 3 < 2.5
    assert sum(ours.coverage("test")) / 3 > 90
