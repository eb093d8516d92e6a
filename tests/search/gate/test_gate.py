import itertools
import math
import random
from statistics import fmean, stdev

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sapwood.search.gate.rule import Gate, Look, Sample

from testbed.chance import SEED, assert_rare, seeds

# Rates that docs/gate.md states. Any other rate below was measured, and rounded up.
EARLY_NO_OP = 0.045  # "about 4 times in 100", in a run's first trial
CAPPED_NO_OP = 0.025  # with `max_repeats` of 3 or less
UNCOVERED = 0.05  # the interval is a 95% one


class Driver:
    """A gate, driven as the engine drives it. A tree is a function from a seed to a score or a Sample."""

    def __init__(self, baseline, warm_up=2, maximize=True, **settings):
        self.settings = {"maximize": maximize, **settings}
        self.gate = Gate(**self.settings)
        self.trees = [baseline]
        self.trunk = 0
        self.seeds = itertools.count()
        self.record = []
        for _ in range(warm_up):
            self.measure("test", 0, next(self.seeds))

    def measure(self, split, tree, seed):
        result = self.trees[tree](seed)
        sample = result if isinstance(result, Sample) else Sample(result)
        self.record.append((split, str(tree), seed, sample))
        self.gate.observe(*self.record[-1])
        return sample

    def drive(self, looks, split, trunk, candidate):
        self.looks, base, sample = [], 1000 * next(self.seeds), None
        try:
            while True:
                look = looks.send(sample)
                self.looks.append(look)
                sample = self.measure(split, trunk if look.side == "trunk" else candidate, base + look.repeat)
        except StopIteration as end:
            return end.value

    def trial(self, tree):
        self.trees.append(tree)
        new = len(self.trees) - 1
        verdict = self.drive(self.gate.trial("test", str(self.trunk), str(new)), "test", self.trunk, new)
        if verdict.merge:
            self.trunk = new
        return verdict

    def final(self, split="test", **cap):
        return self.drive(self.gate.final(split, "0", str(self.trunk), **cap), split, 0, self.trunk)


@pytest.fixture
def rng():
    return random.Random(SEED)


def fixed(score):
    return lambda seed: score


def noisy(rng, level, sd=1.0):
    return lambda seed: rng.gauss(level, sd)


def passing(rows, count=50, score=fmean):
    items = {str(row): float(row in rows) for row in range(count)}
    return fixed(Sample(score(list(items.values())), items))


@pytest.mark.parametrize(
    ("before", "after", "settings", "merge"),
    [
        (50, 51, {}, True),
        (50, 50, {}, False),
        (50, 49, {}, False),
        (50, 49, {"maximize": False}, True),
        (-5, -4, {}, True),
        (0, 1e-200, {}, True),
        (1e-200, 0, {"maximize": False}, True),
        (1e12, 1e12 + 10, {}, True),
        (0.3, 0.1 + 0.2, {}, False),
        (0.7, 0.8, {"min_gain": 0.1}, False),
        (0.7, 0.81, {"min_gain": 0.1}, True),
        (-100, -99, {"min_gain": 0.02, "relative": True}, False),
        (-100, -97, {"min_gain": 0.02, "relative": True}, True),
        (0, 1, {"min_gain": 0.02, "relative": True}, True),
    ],
)
def test_deterministic_scores_merge_on_any_gain_past_min_gain(before, after, settings, merge):
    driver = Driver(fixed(before), **settings)
    assert driver.trial(fixed(after)).merge == merge
    assert len(driver.looks) <= (4 if merge else 1)
    final = driver.final()
    assert final.low == final.value == final.high == (abs(after - before) if merge else 0)
    assert len(driver.looks) == (driver.gate.final_looks("test") if merge else 0)


def test_noise_is_unknown_then_zero_or_measured(rng):
    assert Driver(fixed(1), warm_up=1).gate.noise("test") is None
    scores = [rng.gauss(5, 2) for _ in range(150)]
    assert Driver(lambda seed: scores[seed], warm_up=150).gate.noise("test") == pytest.approx(stdev(scores))
    driver = Driver(fixed(1))
    for tree in range(500):
        driver.gate.observe("test", f"once {tree}", 0, Sample(tree))
    assert driver.gate.noise("test") == 0
    assert driver.gate.noise("dev") is None


def test_the_screen_wants_a_dev_gain_but_discounts_a_lucky_trunk():
    gate = Gate(maximize=False, min_gain=0.1)
    assert gate.screen(1.0, 2.0)
    assert not gate.screen(1.95, 2.0)
    for seed, score in enumerate([5, 6, 4, 2]):
        gate.observe("dev", "trunk", seed, Sample(score))
    assert gate.screen(3, 2)
    assert not gate.screen(4.5, 2)


def test_the_trunk_gets_no_trial_against_itself():
    driver = Driver(fixed(1))
    assert not driver.drive(driver.gate.trial("test", "0", "0"), "test", 0, 0).merge
    assert not driver.looks


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_no_ops_rarely_merge_and_clear_gains_do(rng, scale):
    def trial(gain):
        return Driver(noisy(rng, 0, scale), warm_up=6).trial(noisy(rng, gain * scale, scale)).merge

    assert_rare(lambda: trial(0), rate=EARLY_NO_OP, worse=0.09)
    assert_rare(lambda: not trial(3), rate=0.007, worse=0.05)


def test_a_tenfold_speed_up_takes_two_or_three_repeats(rng):
    def is_missed_or_slow():
        verdict = Driver(noisy(rng, 2, 0.1), maximize=False).trial(noisy(rng, 0.2, 0.01))
        return not verdict.merge or verdict.gain.repeats > 3

    assert_rare(is_missed_or_slow, rate=0.001, worse=0.03)


def test_noise_that_shrinks_with_the_score_hides_no_later_gain(rng):
    def after_two_gains():
        driver = Driver(noisy(rng, 2, 0.06), maximize=False)
        for seconds in (0.002, 0.0016):
            driver.trial(noisy(rng, seconds, 0.03 * seconds))
        return driver

    def is_missed_or_vague():
        driver = after_two_gains()
        final = driver.final()
        return driver.trunk != 2 or final.high - final.low >= 0.5

    def is_uncovered():
        final = after_two_gains().final()
        return not final.low < 2 - 0.0016 < final.high

    assert_rare(is_missed_or_vague, rate=0.002, worse=0.05)
    assert_rare(is_uncovered, rate=UNCOVERED, worse=0.12)


def test_randomness_brought_by_a_candidate_is_seen(rng):
    def merges_into_a_steady_trunk():
        return Driver(fixed(0.5)).trial(noisy(rng, 0.5)).merge

    def merges_into_a_quiet_trunk():
        return Driver(noisy(rng, 0, 0.01), warm_up=8).trial(noisy(rng, 0)).merge

    assert_rare(merges_into_a_steady_trunk, rate=EARLY_NO_OP, worse=0.09)
    assert_rare(merges_into_a_quiet_trunk, rate=0.06, worse=0.12)


def test_an_erratic_candidate_blocks_no_later_gain(rng):
    driver = Driver(fixed(50))
    assert not driver.trial(lambda seed: (90, 10)[seed % 2]).merge
    assert driver.trial(fixed(50.01)).merge

    def is_missed():
        driver = Driver(noisy(rng, 0), warm_up=6)
        driver.trial(lambda seed: (90, -900)[seed % 2])
        return not driver.trial(noisy(rng, 4)).merge

    assert_rare(is_missed, rate=0.002, worse=0.05)


@pytest.mark.parametrize("coins", [1, 3, 10, 50])
def test_coarse_scores_that_tie_by_chance_give_no_lucky_merges(rng, coins):
    def share(seed):
        return sum(rng.random() < 0.5 for _ in range(coins)) / coins

    # Trials of one run share its record, so it is runs that are independent.
    def one_of_ten_merges():
        driver = Driver(share)
        return any(driver.trial(share).merge for _ in range(10))

    # About 2% a trial, against 4%.
    assert_rare(one_of_ten_merges, rate=0.19, worse=0.33)


def test_tied_final_scores_of_a_noisy_tree_give_no_empty_interval():
    scores = iter([0.4, 0.6])
    driver = Driver(lambda seed: next(scores, 0.5))
    assert driver.trial(fixed(5)).merge
    final = driver.final("final")
    assert final.low < final.value == 4.5 < final.high


def test_pairs_find_a_gain_far_below_noise_that_follows_the_seed(rng):
    def tree(level, salt):
        return lambda seed: level + random.Random(f"{salt} {seed}").gauss(0, 1) + rng.gauss(0, 0.01)

    def is_missed():
        salt = rng.random()
        driver = Driver(tree(0, salt))
        for _ in range(8):
            driver.trial(tree(0, salt))
        return not driver.trial(tree(0.1, salt)).merge

    assert_rare(is_missed, rate=0.003, worse=0.1)


def test_pairs_alternate_their_order(rng):
    driver = Driver(noisy(rng, 0))
    driver.trial(noisy(rng, 50))
    driver.final()
    assert driver.looks[:4] == [Look("candidate", 0), Look("trunk", 0), Look("trunk", 1), Look("candidate", 1)]
    assert len(driver.looks) == driver.gate.final_looks("test")


@pytest.mark.parametrize("jump", [-10, 10])
def test_a_machine_that_changes_speed_neither_merges_no_ops_nor_blocks_gains(rng, jump):
    def trial(gain):
        speed = 0
        driver = Driver(lambda seed: rng.gauss(speed, 1), warm_up=10)
        speed = jump
        return driver.trial(noisy(rng, jump + gain)).merge

    assert_rare(lambda: trial(0), rate=EARLY_NO_OP, worse=0.09)
    assert_rare(lambda: not trial(4), rate=0.005, worse=0.05)


def test_a_lucky_baseline_score_blocks_no_later_gain(rng):
    def is_missed():
        lucky = iter([8.0])
        driver = Driver(lambda seed: next(lucky, rng.gauss(0, 1)))
        return not any(driver.trial(noisy(rng, 3)).merge for _ in range(4))

    assert_rare(is_missed, rate=0.007, worse=0.07)


@pytest.mark.parametrize("cap", [1, 2, 3])
def test_a_cap_holds_and_still_tells_gain_from_noise(rng, cap):
    def after_a_gain():
        driver = Driver(noisy(rng, 0), warm_up=6, max_repeats=cap)
        driver.trial(noisy(rng, 20))
        assert max(look.repeat for look in driver.looks) < cap
        return driver

    def is_uncovered():
        driver = after_a_gain()
        if driver.trunk == 0:
            return False
        final = driver.final("final")
        assert final.repeats == cap
        return not final.low < 20 < final.high

    def no_op_merges():
        return Driver(noisy(rng, 0), max_repeats=cap).trial(noisy(rng, 0)).merge

    assert_rare(lambda: after_a_gain().trunk == 0, rate=0.002, worse=0.04)
    assert_rare(is_uncovered, rate=UNCOVERED, worse=0.1)
    assert_rare(no_op_merges, rate=CAPPED_NO_OP, worse=0.05)


def test_one_repeat_is_enough_for_a_tenfold_speed_up(rng):
    def is_missed():
        return not Driver(noisy(rng, 2, 0.1), maximize=False, max_repeats=1).trial(noisy(rng, 0.2, 0.01)).merge

    assert_rare(is_missed, rate=0.002, worse=0.02)


def test_final_takes_a_cap_of_its_own(rng):
    driver = Driver(noisy(rng, 0))
    driver.trial(noisy(rng, 50))
    final = driver.final(max_repeats=1)
    assert len(driver.looks) == 2
    assert final.low < final.value < final.high


SCORES = {
    "mean": (fmean, True),
    "percent": (lambda items: 100 * fmean(items), True),
    "errors": (lambda items: items.count(0), False),
    "curved": (lambda items: 7 + math.sqrt(fmean(items)), True),
}


@pytest.mark.parametrize(("score", "maximize"), SCORES.values(), ids=SCORES)
@pytest.mark.parametrize(("wins", "losses", "merge"), [(3, 2, False), (3, 0, False), (12, 0, True)])
def test_items_count_sampling_error(score, maximize, wins, losses, merge):
    driver = Driver(passing(range(20), score=score), maximize=maximize)
    verdict = driver.trial(passing(range(losses, 20 + wins), score=score))
    assert verdict.merge == merge
    assert verdict.gain.value > 0
    assert (verdict.gain.low > 0) == merge


def test_items_of_unequal_size_prove_a_gain_by_ratio():
    def timed(factors):
        items = {str(row): factor * 4.0**row for row, factor in enumerate(factors)}
        return fixed(Sample(sum(items.values()), items))

    assert Driver(timed([1] * 6), maximize=False).trial(timed([0.5, 0.6] * 3)).merge
    assert not Driver(timed([1] * 6), maximize=False).trial(timed([1.4, 0.6] * 3)).merge


@pytest.mark.parametrize("pool", [60, 10**9])
def test_items_may_differ_by_seed(rng, pool):
    def tree(skill):
        salt = rng.random()

        def sample(seed):
            rows = random.Random(seed).sample(range(pool), 40)
            items = {str(row): float(random.Random(f"{salt} {row}").random() < skill) for row in rows}
            return Sample(fmean(items.values()), items)

        return sample

    assert_rare(lambda: Driver(tree(0.4)).trial(tree(0.4)).merge, rate=0.03, worse=0.12)
    assert_rare(lambda: not Driver(tree(0.4)).trial(tree(0.85)).merge, rate=0.005, worse=0.1)


def test_a_small_gain_shows_on_100_000_items():
    assert Driver(passing(range(50_000), 100_000)).trial(passing(range(20, 50_100), 100_000)).merge


def test_the_interval_allows_for_the_items_having_picked_the_winner():
    driver = Driver(passing(range(20)))
    for _ in range(10):
        driver.trial(passing(range(1, 22)))
    driver.trial(passing(range(32)))
    picked, untouched = driver.final("test"), driver.final("final")
    assert picked.low < untouched.low < untouched.value == picked.value


def test_final_items_that_all_tie_give_no_empty_interval():
    driver = Driver(passing(range(20)))
    driver.trial(passing(range(40)))
    driver.trees[1] = driver.trees[0]
    final = driver.final("final")
    assert (final.low, final.value, final.high) == pytest.approx((-0.06, 0, 0.06))


def test_a_replayed_trial_takes_the_same_path(rng):
    driver = Driver(noisy(rng, 0))
    for level in range(30):
        start, trunk = len(driver.record), driver.trunk
        verdict = driver.trial(noisy(rng, level / 4))
        resumed = Gate(**driver.settings)
        for measurement in driver.record:
            resumed.observe(*measurement)
        looks = resumed.trial("test", str(trunk), str(len(driver.trees) - 1))
        *sent, last = [sample for *_, sample in driver.record[start:]]
        assert [looks.send(sample) for sample in [None, *sent]] == driver.looks
        with pytest.raises(StopIteration) as end:
            looks.send(last)
        assert end.value.value == verdict


numbers = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1.0, 2.0])
item_scores = st.dictionaries(st.sampled_from("abcd"), st.floats(-1e150, 1e150))
samples = st.builds(Sample, numbers, st.none() | item_scores)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(samples, min_size=1, max_size=12), st.integers(0, 3), st.sampled_from([None, 1, 2]))
def test_any_finite_scores_end_in_finite_ordered_bounds(scores, warm_up, cap):
    stream = itertools.cycle(scores)
    driver = Driver(lambda seed: next(stream), warm_up, max_repeats=cap)
    gains = [driver.trial(driver.trees[0]).gain for _ in range(4)]
    driver.trunk = 4
    for gain in [*gains, driver.final(), driver.final("final")]:
        assert -math.inf < gain.low <= gain.value <= gain.high < math.inf


def test_the_first_trial_finds_out_that_the_noise_is_the_seeds_alone():
    def merges(run):
        gate = Gate(maximize=True)

        def measure(code, seed):
            sample = Sample(random.Random(f"{run}/{seed}").gauss(0, 1) + 0.2 * (code == "candidate"))
            gate.observe("test", code, seed, sample)
            return sample

        measure("trunk", -1), measure("trunk", -2)
        trial = gate.trial("test", "trunk", "candidate")
        look = next(trial)
        try:
            while True:
                look = trial.send(measure(look.side, look.repeat))
        except StopIteration as end:
            return end.value.merge

    assert all(merges(run) for run in seeds(200))


def test_the_noise_follows_each_new_repeat():
    gate, seen = Gate(maximize=True), []
    for seed, score in enumerate((1.0, 1.0, 4.0)):
        gate.observe("dev", "trunk", seed, Sample(score))
        seen.append(gate.noise("dev"))
    assert seen == [None, 0, pytest.approx(3**0.5)]
