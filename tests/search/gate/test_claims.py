"""What the final measurement lets a run claim, and the noise that agents are told of."""

import random
from statistics import stdev

import pytest

from sapwood.search.gate.claim import pairs_for
from testbed.chance import assert_rare
from tests.search.gate.support import Driver, fixed, noisy, passing, stalling

UNCOVERED = 0.05


def with_best(baseline, best, **settings):
    """A driver whose trunk is `best`, whatever the gate would say of it."""
    driver = Driver(baseline, **settings)
    driver.codes.append({"other": best})
    driver.trunk = 1
    return driver


@pytest.mark.parametrize(("after", "verdict"), [(93.6, "exact"), (89, "worse")])
def test_an_evaluator_that_never_varies_gives_no_interval(after, verdict):
    claim = with_best(fixed(90), fixed(after)).final()
    assert (claim.verdict, claim.low, claim.high) == (verdict, None, None)
    assert claim.value == pytest.approx(after - 90)


def test_with_no_repeat_at_all_a_gain_is_only_likely():
    claim = with_best(fixed(90), fixed(95), warm_up=1).final("final", pairs=1)
    assert (claim.verdict, claim.low, claim.high) == ("likely", None, None)


def test_a_gain_is_proved_only_by_an_interval_above_zero():
    def claim_of(gaps):
        scores = iter(gaps)
        return with_best(fixed(0), lambda seed: next(scores)).final(pairs=len(gaps))

    proved = claim_of([4, 6, 5, 4.5, 5.5])
    margin = 2.776 * stdev([4, 6, 5, 4.5, 5.5]) / 5**0.5
    assert (proved.verdict, proved.low, proved.high) == (
        "proved",
        pytest.approx(5 - margin, 1e-3),
        pytest.approx(5 + margin, 1e-3),
    )
    assert claim_of([4, -3, 5, -2, 1]).verdict == "likely"
    assert claim_of([-4, 3, -5, 2, -1]).verdict == "worse"


@pytest.mark.parametrize("pairs", [1, 2, 5])
def test_the_interval_covers_the_truth_with_any_number_of_pairs(rng, pairs):
    def is_uncovered():
        claim = with_best(noisy(rng, 0), noisy(rng, 2)).final("final", pairs)
        return not claim.low <= 2 <= claim.high

    assert_rare(is_uncovered, rate=UNCOVERED + 0.01, worse=0.12)


def test_stalls_neither_bias_a_timing_nor_hide_its_gain(rng):
    def claim():
        return with_best(stalling(rng, 1), stalling(rng, 0.8), maximize=False, is_timing=True, warm_up=4).final()

    assert_rare(lambda: claim().verdict != "proved", rate=0.02, worse=0.1)
    assert_rare(lambda: abs(claim().value - 0.2) > 0.03, rate=0.02, worse=0.1)


def test_a_best_that_fixes_its_own_seed_is_not_proved_by_repeating_it(rng):
    def is_proved():
        return with_best(noisy(rng, 0), fixed(rng.gauss(0, 1)), warm_up=6).final().verdict == "proved"

    assert_rare(is_proved, rate=0.04, worse=0.1)


def test_tied_final_scores_of_a_noisy_baseline_give_no_empty_interval():
    scores = iter([0.4, 0.6])
    claim = with_best(lambda seed: next(scores, 0.5), fixed(5)).final("final")
    assert claim.low < claim.value == 4.5 < claim.high


def test_the_interval_allows_for_the_items_having_picked_the_winner():
    driver = Driver(passing(range(20)))
    for _ in range(10):
        driver.trial(passing(range(2, 20)), dev=passing(range(25)))
    assert driver.trial(passing(range(32))).keep
    picked = driver.final("test")
    untouched = driver.final("final")
    assert picked.low < untouched.low < untouched.value == picked.value
    assert untouched.verdict == "proved"


def test_final_items_that_all_tie_give_no_empty_interval():
    claim = with_best(passing(range(20)), passing(range(20))).final("final")
    assert (claim.low, claim.value, claim.high) == pytest.approx((-0.06, 0, 0.06))


def test_items_that_all_gain_alike_give_no_empty_interval():
    few = with_best(passing([], count=2), passing([0, 1], count=2)).final("final")
    many = with_best(passing([]), passing(range(50))).final("final")
    assert (few.verdict, few.low, many.verdict, many.low) == ("likely", -0.5, "proved", 0.94)


def test_one_pair_of_timings_gives_no_interval_since_it_may_have_stalled(rng):
    claim = with_best(noisy(rng, 10, 0.1), noisy(rng, 8, 0.1), maximize=False, is_timing=True).final(pairs=1)
    assert (claim.verdict, claim.low) == ("likely", None)


def test_the_final_measurement_scales_with_the_budget():
    history = Driver(fixed(1)).gate.history
    assert [pairs_for(history, True, evaluations) for evaluations in (6, 80, 100, 200, 10_000)] == [1, 1, 2, 4, 5]
    assert pairs_for(history, False, 10_000) == 2


def test_the_noise_that_agents_see_is_that_of_dev_at_todays_level():
    rng = random.Random(1)
    driver = Driver(noisy(rng, 10, 0.3), warm_up=100, maximize=False, is_timing=True)
    assert driver.gate.seen_noise("dev", "0").sd == pytest.approx(0.3, rel=0.25)
    driver.trial(noisy(rng, 1, 0.03))
    assert driver.gate.seen_noise("dev", "1").sd == pytest.approx(0.03, rel=0.25)
    for seed in range(1000, 1020):
        driver.gate.observe("test", "1", seed, rng.uniform(1, 5))
    assert driver.gate.seen_noise("dev", "1").sd == pytest.approx(0.03, rel=0.25)


def test_the_noise_that_agents_see_includes_drift_between_sittings():
    rng = random.Random(1)
    driver = Driver(noisy(rng, 1, 0.006), warm_up=0)
    seeds = iter(range(1000))
    for sitting in range(8):
        level = rng.gauss(1, 0.05)
        for _ in range(4):
            driver.gate.observe("dev", "0", next(seeds), rng.gauss(level, 0.006), str(sitting))
    assert driver.gate.seen_noise("dev", "0").sd > 3 * 0.006
    assert driver.gate.noise("dev").drifts
