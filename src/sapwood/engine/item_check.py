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
# Of the missing items, in a failure's text.
NAMES_SHOWN = 5
NAMES_CHARACTERS = 200

Repeat = Callable[[], Awaitable[Reading]]


class ItemCheck:
    def __init__(self) -> None:
        # By split: whether one seed always gives the same items, and how many items the reference has reported.
        self._follows_seed: dict[str, bool] = {}
        self._counts: dict[str, list[int]] = {}

    async def failure_of(self, candidate: Reading, reference: Reading, split: str, repeat: Repeat) -> Failure | None:
        """Both were measured on one seed, and `repeat` measures the reference on it again."""
        expected = reference.items or {}
        given = candidate.items or {}
        missing = [name for name in expected if name not in given]
        if not missing:
            return None

        if split not in self._follows_seed:
            repeated = await repeat()
            again = repeated.items or expected
            self._follows_seed[split] = again.keys() == expected.keys()
            self._counts[split] = [len(expected), len(again)]

        if self._follows_seed[split]:
            names = one_line(list_some(missing, NAMES_SHOWN), NAMES_CHARACTERS)
            what = f"left out {len(missing):,} of the {len(expected):,} items ({names})"
        elif not given or await _is_too_few(len(given), self._counts[split], repeat):
            what = f"reported {len(given):,} items in place of {len(expected):,}"
        else:
            return None
        text = f"The {split} command failed: it {what}. Every item must be scored, the hard ones too."
        return Failure(text, command=split)


async def _is_too_few(count: int, usual: list[int], repeat: Repeat) -> bool:
    """A few counts say little of their spread, so `usual` grows before a candidate fails or a low one passes."""
    while count < min(usual):
        never_varied = len(set(usual)) == 1
        needed = EQUAL_COUNTS_NEEDED if never_varied else COUNTS_NEEDED
        if len(usual) >= needed:
            return count < mean(usual) - COUNT_SLACK * stdev(usual)
        repeated = await repeat()
        usual.append(len(repeated.items) if repeated.items else usual[0])
    return False


def doubt_of_items(before: Reading, after: Reading) -> str | None:
    """More items may be ones that no longer crash, or easy ones that the candidate has slipped in."""
    old = before.items or {}
    new = after.items or {}
    if old and new.keys() > old.keys():
        return f"It reports {len(new):,} items where the code before it reported {len(old):,}."
    return None
