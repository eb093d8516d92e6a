"""A candidate that leaves out items could win on the mean of the rest, so it has failed."""

from collections.abc import Awaitable, Callable
from statistics import mean, stdev

from sapwood.execution.evaluation.reading import Reading
from sapwood.failure import Failure
from sapwood.text import list_some, one_line

# Where items don't follow from the seed, a candidate's count may be this many standard deviations under the usual.
COUNT_SLACK = 5
# Counts of the reference that it takes to fail a candidate: if they vary, and if they never have.
COUNTS_NEEDED = 10
EQUAL_COUNTS_NEEDED = 4

Repeat = Callable[[], Awaitable[Reading]]


class ItemCheck:
    def __init__(self) -> None:
        self._follows_seed: dict[str, bool] = {}
        # By split, how many items the reference has reported.
        self._counts: dict[str, list[int]] = {}

    async def failure_of(self, candidate: Reading, reference: Reading, split: str, repeat: Repeat) -> Failure | None:
        """Both were measured on one seed, and `repeat` measures the reference on it again."""
        expected, given = reference.items or {}, candidate.items or {}
        missing = [name for name in expected if name not in given]
        if not missing:
            return None
        if split not in self._follows_seed:
            again = (await repeat()).items or expected
            self._follows_seed[split] = again.keys() == expected.keys()
            self._counts[split] = [len(expected), len(again)]
        if self._follows_seed[split]:
            what = f"left out {len(missing):,} of the {len(expected):,} items ({one_line(list_some(missing, 5), 200)})"
        elif not given or await self._is_too_few(len(given), self._counts[split], repeat):
            what = f"reported {len(given):,} items in place of {len(expected):,}"
        else:
            return None
        text = f"The {split} command failed: it {what}. Every item must be scored, the hard ones too."
        return Failure(text, command=split)

    async def _is_too_few(self, count: int, usual: list[int], repeat: Repeat) -> bool:
        """A few counts say little of their spread, so it takes more to fail a candidate or to pass a low one."""
        while count < min(usual):
            needed = EQUAL_COUNTS_NEEDED if len(set(usual)) == 1 else COUNTS_NEEDED
            if len(usual) >= needed:
                return count < mean(usual) - COUNT_SLACK * stdev(usual)
            usual.append(len((await repeat()).items or ()) or usual[0])
        return False


def doubt_of_items(before: Reading, after: Reading) -> str | None:
    """More items may be ones that no longer crash, or easy ones that the candidate has slipped in."""
    old, new = before.items or {}, after.items or {}
    if old and new.keys() > old.keys():
        return f"It reports {len(new):,} items where the code before it reported {len(old):,}."
    return None
