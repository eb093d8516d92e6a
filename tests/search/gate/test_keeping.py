"""What the gate keeps, and how many looks it buys. Rates were measured on 400 trials or more, and rounded up."""

import itertools
import math
import random
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sapwood.search.gate.failures import Tally, fails_more_often, is_in_question
from sapwood.search.gate.gate import Gate
from sapwood.search.gate.price import CHEAPEST, DEAREST, Price, clamped, share_of_attempt
from sapwood.search.gate.trial import Outcome
from testbed.chance import assert_rare
from testbed.gate_worlds import Sample
from tests.search.gate.support import CHEAP, DEAR, Driver, fixed, noisy, passing, stalling

# In a run's first trial, when nothing is known of its changes. Later ones merge fewer: see test_simulated_runs.py.
FIRST_NO_OP = 0.06


@pytest.mark.parametrize(
    ("before", "after", "goal", "keep"),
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
        (10, 9.9, {"maximize": False, "is_timing": True, "min_gain": 0.2}, False),
        (10, 9.7, {"maximize": False, "is_timing": True, "min_gain": 0.2}, True),
        (10, 9.9, {"maximize": False, "is_timing": True, "min_gain": 0.02, "relative": True}, False),
        (50, 51, {"split": "dev"}, True),
        (50, 50, {"split": "dev"}, False),
    ],
)
def test_scores_that_never_vary_are_kept_on_any_gain_past_min_gain(before, after, goal, keep):
    driver = Driver(fixed(before), **goal)
    decision = driver.trial(fixed(after))
    assert decision.keep == keep
    assert len(driver.looks) <= (2 if keep else 0)
    assert decision.low is decision.high is None


@pytest.mark.parametrize("price", [CHEAP, DEAR])
@pytest.mark.parametrize("on_test", [49, 50])
def test_a_gain_on_dev_alone_is_refused_after_one_look(price, on_test):
    driver = Driver(fixed(50), price=price)
    assert driver.trial(fixed(on_test), dev=fixed(90)).outcome is Outcome.NOT_CONFIRMED
    assert len(driver.looks) == 1


@pytest.mark.parametrize("price", [CHEAP, DEAR])
def test_under_noise_an_overfitted_dev_score_does_not_outvote_a_loss(rng, price):
    def is_kept():
        return Driver(noisy(rng, 0), warm_up=6, price=price).trial(noisy(rng, -2), dev=noisy(rng, 15)).keep

    assert_rare(is_kept, rate=0.03, worse=0.1)


def test_nothing_is_kept_without_a_look_at_the_deciding_split(rng):
    driver = Driver(noisy(rng, 0), price=Price(DEAREST, looks_left=0))
    assert driver.trial(noisy(rng, 1000)).outcome is Outcome.UNAFFORDABLE
    driver.price = DEAR
    assert driver.trial(noisy(rng, 1000)).keep
    assert [(look.side, look.split) for look in driver.looks] == [("candidate", "test")]


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_no_ops_are_seldom_kept_and_clear_gains_are(rng, scale):
    def is_kept(gain):
        return Driver(noisy(rng, 0, scale), warm_up=6).trial(noisy(rng, gain * scale, scale)).keep

    assert_rare(lambda: is_kept(0), rate=FIRST_NO_OP, worse=0.15)
    assert_rare(lambda: not is_kept(3), rate=0.01, worse=0.07)


def test_the_dearer_a_look_the_fewer_it_buys(rng):
    def looks_at(share):
        driver = Driver(noisy(rng, 0), warm_up=6, price=Price(share))
        driver.trial(noisy(rng, 1))
        return len(driver.looks)

    cheap, middling, dear = (fmean(looks_at(share) for _ in range(100)) for share in (CHEAPEST, 0.1, DEAREST))
    assert cheap > 2 * middling > 2 * dear and dear < 1.2


def test_a_look_is_dear_while_its_resource_binds_and_cheap_with_some_to_spare():
    assert share_of_attempt(look=1, attempt=2, left=40, attempts_left=math.inf) == 0.5
    assert share_of_attempt(look=1, attempt=2, left=40, attempts_left=20) == 0.5
    assert clamped(share_of_attempt(look=1, attempt=2, left=400, attempts_left=20)) == CHEAPEST
    assert share_of_attempt(look=1, attempt=2, left=40, attempts_left=0) == 0


def test_a_gain_that_was_unlucky_on_dev_still_gets_its_trial(rng):
    def is_missed():
        unlucky = iter([-0.3])
        driver = Driver(noisy(rng, 0), warm_up=8)
        return not driver.trial(noisy(rng, 2.5), dev=lambda seed: next(unlucky, rng.gauss(2.5, 1))).keep

    assert_rare(is_missed, rate=0.1, worse=0.3)


@pytest.mark.parametrize("price", [CHEAP, DEAR])
def test_a_speed_up_of_a_fifth_is_kept_when_one_timing_in_ten_stalls(rng, price):
    def is_missed():
        driver = Driver(stalling(rng, 1), maximize=False, is_timing=True, price=price)
        return not driver.trial(stalling(rng, 0.8)).keep

    assert_rare(is_missed, rate=0.02 if price is CHEAP else 0.2, worse=0.08 if price is CHEAP else 0.4)


def test_timings_are_refused_only_on_pairs_which_alternate_their_order(rng):
    driver = Driver(noisy(rng, 1, 0.01), maximize=False, is_timing=True)
    assert not driver.trial(noisy(rng, 1.5, 0.01)).keep
    assert [look.side for look in driver.looks[:4]] == ["candidate", "trunk", "trunk", "candidate"]
    seeds = [seed for *_, seed, _, _ in driver.record[-len(driver.looks) :]]
    assert seeds[0::2] == seeds[1::2] and len(set(seeds)) == len(seeds) / 2


@pytest.mark.parametrize("warm_up", [1, 2])
def test_with_dear_looks_a_machine_that_has_slowed_down_refuses_no_saving(rng, warm_up):
    def is_missed():
        slowness = 1.0
        driver = Driver(lambda seed: slowness * rng.gauss(1, 0.01), warm_up, maximize=False, is_timing=True, price=DEAR)
        slowness = 1.2
        return not driver.trial(lambda seed: slowness * rng.gauss(0.87, 0.01)).keep

    assert_rare(is_missed, rate=0.03, worse=0.2)


def test_noise_that_shrinks_with_a_timing_hides_no_later_gain(rng):
    def is_missed():
        driver = Driver(noisy(rng, 2, 0.06), maximize=False, is_timing=True)
        return not all(driver.trial(noisy(rng, seconds, 0.03 * seconds)).keep for seconds in (0.002, 0.0016))

    assert_rare(is_missed, rate=0.01, worse=0.07)


@pytest.mark.parametrize("is_timing", [True, False], ids=["named", "unnamed"])
@pytest.mark.parametrize("jump", [-10, 10])
def test_a_machine_that_changes_speed_neither_merges_no_ops_nor_blocks_gains(rng, jump, is_timing):
    def is_kept(gain):
        speed = 100
        driver = Driver(lambda seed: rng.gauss(speed, 1), warm_up=10, is_timing=is_timing)
        speed += jump
        return driver.trial(noisy(rng, speed + gain)).keep

    assert_rare(lambda: is_kept(0), rate=FIRST_NO_OP, worse=0.18)
    assert_rare(lambda: not is_kept(4), rate=0.02 if is_timing else 0.14, worse=0.12 if is_timing else 0.35)


def test_randomness_brought_by_a_candidate_is_seen(rng):
    assert_rare(lambda: Driver(fixed(0.5)).trial(noisy(rng, 0.5)).keep, rate=0.11, worse=0.25)
    assert_rare(lambda: Driver(noisy(rng, 0, 0.01), warm_up=8).trial(noisy(rng, 0)).keep, rate=0.11, worse=0.25)


def test_a_candidate_that_fixes_a_lucky_seed_is_not_kept_for_repeating_it(rng):
    def is_kept():
        on_dev, on_test = fixed(rng.gauss(0, 1)), fixed(rng.gauss(0, 1))
        return Driver(noisy(rng, 0), warm_up=8).trial(on_test, dev=on_dev).keep

    assert_rare(is_kept, rate=0.11, worse=0.25)


def test_an_erratic_candidate_blocks_no_later_gain(rng):
    def erratic(high, low):
        scores = itertools.cycle([high, low])
        return lambda seed: next(scores)

    driver = Driver(fixed(50.123456789))
    assert not driver.trial(erratic(90, 0), dev=fixed(60)).keep
    assert driver.trial(fixed(50.2)).keep

    def is_missed():
        driver = Driver(noisy(rng, 0), warm_up=6)
        driver.trial(erratic(90, -900), dev=fixed(3))
        return not driver.trial(noisy(rng, 4)).keep

    assert_rare(is_missed, rate=0.01, worse=0.07)


@pytest.mark.parametrize("coins", [1, 3, 10, 50])
def test_coarse_scores_that_tie_by_chance_give_few_lucky_merges(rng, coins):
    def share(seed):
        return sum(rng.random() < 0.5 for _ in range(coins)) / coins

    assert_rare(lambda: Driver(share).trial(share).keep, rate=0.11, worse=0.25)


def test_pairs_find_a_gain_far_below_noise_that_follows_the_seed(rng):
    def code(level, salt):
        return lambda seed: level + random.Random(f"{salt} {seed}").gauss(0, 1) + rng.gauss(0, 0.01)

    def is_missed():
        salt = rng.random()
        driver = Driver(code(0, salt))
        for _ in range(3):
            driver.trial(code(0, salt))
        return not driver.trial(code(0.1, salt)).keep

    assert_rare(is_missed, rate=0.05, worse=0.25)


def test_a_lucky_baseline_score_blocks_no_later_gain(rng):
    def is_missed():
        lucky = iter([8.0])
        driver = Driver(lambda seed: next(lucky, rng.gauss(0, 1)))
        return not any(driver.trial(noisy(rng, 3)).keep for _ in range(4))

    assert_rare(is_missed, rate=0.035, worse=0.15)


@pytest.mark.parametrize("cap", [1, 2, 3])
def test_a_cap_holds_and_still_tells_gain_from_noise(rng, cap):
    def is_kept(gain):
        driver = Driver(noisy(rng, 0), warm_up=6, max_repeats=cap)
        decision = driver.trial(noisy(rng, gain))
        for side in ("trunk", "candidate"):
            assert sum((look.side, look.split) == (side, "test") for look in driver.looks) <= cap
        return decision.keep

    assert_rare(lambda: not is_kept(20), rate=0.002, worse=0.04)
    assert_rare(lambda: is_kept(0), rate=0.13, worse=0.25)


SCORES = {
    "mean": (fmean, True),
    "percent": (lambda items: 100 * fmean(items), True),
    "errors": (lambda items: items.count(0), False),
    "curved": (lambda items: 7 + math.sqrt(fmean(items)), True),
}


@pytest.mark.parametrize(("score", "maximize"), SCORES.values(), ids=SCORES)
@pytest.mark.parametrize(("wins", "losses", "keep"), [(7, 7, False), (3, 0, True), (12, 0, True), (2, 3, False)])
def test_items_are_kept_on_their_wins_and_losses(score, maximize, wins, losses, keep):
    driver = Driver(passing(range(20), score=score), maximize=maximize)
    assert driver.trial(passing(range(losses, 20 + wins), score=score)).keep == keep


def test_items_of_unequal_size_show_a_gain_by_ratio():
    def timed(factors):
        items = {str(row): factor * 4.0**row for row, factor in enumerate(factors)}
        return fixed(Sample(sum(items.values()), items))

    assert Driver(timed([1] * 6), maximize=False).trial(timed([0.5, 0.6] * 3)).low > 0
    assert Driver(timed([1] * 6), maximize=False).trial(timed([1.4, 0.6] * 3)).low < 0


@pytest.mark.parametrize("pool", [60, 10**9])
def test_items_may_differ_by_seed(rng, pool):
    def code(skill):
        salt = rng.random()

        def sample(seed):
            rows = random.Random(seed).sample(range(pool), 40)
            items = {str(row): float(random.Random(f"{salt} {row}").random() < skill) for row in rows}
            return Sample(fmean(items.values()), items)

        return sample

    assert_rare(
        lambda: Driver(code(0.4)).trial(code(0.4)).keep,
        rate=0.25 if pool == 60 else 0.08,
        worse=0.55 if pool == 60 else 0.3,
    )
    assert_rare(lambda: not Driver(code(0.4)).trial(code(0.85)).keep, rate=0.01, worse=0.15)


def test_a_small_gain_shows_on_100_000_items():
    assert Driver(passing(range(50_000), 100_000)).trial(passing(range(20, 50_100), 100_000)).keep


def test_a_gate_that_hears_the_same_scores_decides_the_same(rng):
    driver = Driver(noisy(rng, 0))
    for level in range(20):
        trunk = driver.trunk
        decision = driver.trial(noisy(rng, level / 4))
        resumed = Gate(driver.goal, lambda *key: None)
        for measurement in driver.record:
            resumed.observe(*measurement)
        for code, step in driver.gate.history.steps.items():
            resumed.history.link(code, *step)
        new = len(driver.codes) - 1
        assert resumed.next_step(str(trunk), str(new), CHEAP, f"trial {new}").outcome == decision.outcome


def test_later_scores_can_overturn_a_merge():
    scores = iter([0.3, -0.4, 0.5, -0.2, 0.1, -0.3, 0.2, -0.1])
    driver = Driver(lambda seed: next(scores), warm_up=4, price=DEAR)
    assert driver.trial(fixed(1.5)).keep
    assert driver.gate.would_keep("0", "1", DEAR)
    for seed, score in enumerate([-0.9, -0.4, -1.1, -0.7, -1.0, -0.5, -0.8], 100):
        driver.gate.observe("test", "1", seed, score)
    assert driver.gate.would_keep("0", "1", DEAR) is False


def test_a_candidate_is_blamed_for_failures_only_beyond_chance():
    assert fails_more_often(Tally(6, 12), Tally(0, 20))
    assert not fails_more_often(Tally(1, 3), Tally(0, 20))
    assert not fails_more_often(Tally(2, 10), Tally(4, 40))
    assert is_in_question(Tally(1, 3), Tally(0, 20))
    assert not is_in_question(Tally(1, 8), Tally(0, 20))
    assert not is_in_question(Tally(2, 10), Tally(5, 40))


numbers = st.floats(-1e150, 1e150) | st.sampled_from([0.0, 1.0, 2.0])
samples = st.builds(Sample, numbers, st.none() | st.dictionaries(st.sampled_from("abcd"), numbers))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(samples, min_size=1, max_size=12), st.integers(1, 3), st.sampled_from([20, 1, 2]), st.booleans())
def test_any_finite_scores_end_in_finite_ordered_bounds(scores, warm_up, cap, is_timing):
    stream = itertools.cycle(scores)
    driver = Driver(lambda seed: next(stream), warm_up, max_repeats=cap, is_timing=is_timing)
    decisions = [driver.trial(lambda seed: next(stream)) for _ in range(4)]
    driver.trunk = 4
    bounds = [(each.low, each.gain, each.high) for each in decisions]
    bounds += [(each.low, each.value, each.high) for each in (driver.final(), driver.final("final"))]
    for low, value, high in bounds:
        assert math.isfinite(value)
        assert low is high is None or -math.inf < low <= value <= high < math.inf
