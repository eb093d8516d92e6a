"""The merge gate: decides from noisy scores whether a candidate beats the trunk. See docs/gate.md.

The gate measures nothing itself. `trial` and `final` yield the next `Look` and are sent its `Sample`.
"""

import math
from collections.abc import Generator

from sapwood.search.gate.comparison import TAIL, Comparison, Estimate, Goal, Look, Sample, Side, Verdict
from sapwood.search.gate.noise import Noise, Observation, fit
from sapwood.search.gate.stats import Spread, mean, same, steady
from sapwood.search.gate.trial import Trial

__all__ = ["DEV_SEED_ATTEMPTS", "Estimate", "Gate", "Look", "Sample", "Side", "Verdict"]

DEV_SEED_ATTEMPTS = 6  # attempts that share a dev seed, so that one lucky trunk score blocks few
MAX_REPEATS = 20
FINAL_REPEATS = 5
WINDOW = 200  # measurements that a trial looks back on: noise changes, and a trial's cost must not grow
# A run that has used more than its allowance of evaluations stops chasing small gains until it is back in it.
ALLOWANCE_AT_START, ALLOWANCE_PER_TREE = 20, 2.8
PATIENT, THRIFTY = 0.9, 1.9  # the gain worth chasing, in standard deviations of one score


class Gate:
    def __init__(
        self, *, maximize: bool, min_gain: float = 0, relative: bool = False, max_repeats: int | None = None
    ) -> None:
        """With `relative`, `min_gain` is a share of the trunk's score. `max_repeats` caps each side."""
        self._goal = Goal(maximize, min_gain, relative)
        self._cap = min(max_repeats or MAX_REPEATS, MAX_REPEATS)
        self._readings: dict[str, list[Observation]] = {}
        self._first_seen: dict[str, dict[str, int]] = {}  # positions in each split's readings
        self._last_repeat: dict[str, int] = {}
        self._fits: dict[str, Noise] = {}  # each holds until its split's next repeat
        self._varied: set[str] = set()
        self._worthwhile: dict[str, float] = {}  # fixed when a tree is first seen, so that replays agree

    def observe(self, split: str, code: str, seed: int, sample: Sample) -> None:
        """Record a measurement. Every one of the run comes here once, in order."""
        if code not in self._worthwhile:
            allowance = ALLOWANCE_AT_START + ALLOWANCE_PER_TREE * len(self._worthwhile)
            spent = sum(map(len, self._readings.values()))
            self._worthwhile[code] = THRIFTY if spent > allowance else PATIENT
        readings = self._readings.setdefault(split, [])
        readings.append(Observation(code, seed, self._goal.signed(sample.score)))
        latest = len(readings) - 1
        first = self._first_seen.setdefault(split, {}).setdefault(code, latest)
        if first < latest:
            self._last_repeat[split] = latest
            self._fits.pop(split, None)
        if not same(readings[first].score, readings[latest].score):
            self._varied.add(code)

    def noise(self, split: str) -> float | None:
        """The standard deviation of one score: 0.0 if none has varied, None before any repeat."""
        return self._latest(split).single.sd if split in self._last_repeat else None

    def screen(self, candidate_dev: float, trunk_dev: float) -> bool:
        """Whether a candidate deserves a trial, given both dev scores on one seed."""
        trunk = self._usual_dev(self._goal.signed(trunk_dev))
        return self._goal.surplus(self._goal.signed(candidate_dev) - trunk, trunk) > 0

    def trial(self, split: str, trunk: str, candidate: str) -> Generator[Look, Sample, Verdict]:
        """Compare until the gain is proved, is unlikely to be, or the repeats run out."""
        if trunk == candidate:
            return Verdict(False, Estimate(0.0, 0.0, 0.0, 0), "the same code as the trunk")
        first = yield Look("candidate", 0)
        # Only what came before the candidate counts as the record, so a replayed trial takes the same path.
        noise = fit(self._before(split, self._first_seen[split][candidate]), trunk)
        return (yield from Trial(self._goal, noise, self._cap, self._worthwhile[candidate]).run(first))

    def final(
        self, split: str, baseline: str, best: str, max_repeats: int | None = None
    ) -> Generator[Look, Sample, Estimate]:
        """Measure the run's gain afresh, in one pair or more. How many never depends on the gain's size."""
        if baseline == best:
            return Estimate(0.0, 0.0, 0.0, 0)
        scores = Comparison(self._goal)
        limit = min(FINAL_REPEATS, self._cap, FINAL_REPEATS if max_repeats is None else max_repeats)
        while True:
            yield from scores.measure(both=True)
            repeats, exact = len(scores.gaps), not self._varied & {baseline, best}
            if repeats >= limit or (exact and repeats > 1):
                break

        gain, scatter = mean(scores.gaps), scores.scatter()
        if not exact and (repeats < 3 or (steady(scores.trunk) and steady(scores.candidate))):
            before, after = self._spread_of(split, baseline), self._spread_of(split, best)
            scatter = Spread(math.hypot(before.sd, after.sd), min(before.df, after.df))
        error = scatter.times(repeats**-0.5)
        if not scores.items:
            return scores.estimate(gain, error)
        error, lasting = scores.items.errors(gain, error, by_ratio=True)
        if not error.sd and not gain:
            return Estimate(0.0, -scores.items.unseen(), scores.items.unseen(), repeats)
        # Fresh seeds don't refresh the items, so allow for every tree that they could have picked.
        rivals = len(self._first_seen[split]) - 1 if lasting else 1
        return scores.estimate(gain, error, TAIL / rivals)

    def final_looks(self, split: str) -> int:
        """How many evaluations `final` is expected to need."""
        noisy = self.noise(split) if split in self._last_repeat else self._varied
        return 2 * min(FINAL_REPEATS if noisy else 2, self._cap)

    def _before(self, split: str, end: int) -> list[Observation]:
        return self._readings[split][max(end - WINDOW, 0) : end]

    def _latest(self, split: str) -> Noise:
        """The noise of the tree last measured again."""
        if split not in self._fits:
            last = self._last_repeat[split]
            self._fits[split] = fit(self._before(split, last + 1), self._readings[split][last].code)
        return self._fits[split]

    def _usual_dev(self, score: float) -> float:
        """The trunk's mean on dev, a fairer bar than one score unless noise follows the seed or drifts."""
        if "dev" not in self._last_repeat or not self._varied:
            return score
        fits = {split: self._latest(split) for split in self._last_repeat}
        if score not in fits["dev"].history or any(found.wants_pairs for found in fits.values()):
            return score
        return mean(fits["dev"].history)

    def _spread_of(self, split: str, code: str) -> Spread:
        """A tree's noise on this split or, if none shows there, on the noisiest other."""
        found = {name: fit(readings, code).single for name, readings in self._readings.items()}
        return found[split] if found[split].sd else max(found.values())
