"""A candidate that leaves out items could win on the mean of the rest, so it has failed."""

from collections.abc import Awaitable, Callable

from sapwood.lab.evaluator import Reading
from sapwood.text import line, some

# Where the evaluator's own count of items varies, a candidate's may be lower by this many times as much.
COUNT_SLACK = 3


class ItemCheck:
    def __init__(self) -> None:
        # By split: None if its items follow from the seed, and otherwise by how much their count varies.
        self._variation: dict[str, int | None] = {}

    async def failure_of(
        self, candidate: Reading, reference: Reading, split: str, repeat: Callable[[], Awaitable[Reading]]
    ) -> str | None:
        """Both were measured on one seed, and `repeat` measures the reference on it again."""
        expected, given = reference.items or {}, candidate.items or {}
        missing = [name for name in expected if name not in given]
        if not missing:
            return None
        if split not in self._variation:
            again = (await repeat()).items or expected
            follows_seed = again.keys() == expected.keys()
            self._variation[split] = None if follows_seed else abs(len(again) - len(expected))
        variation = self._variation[split]
        if variation is None:
            what = f"left out {len(missing):,} of the {len(expected):,} items ({line(some(missing, 5), 200)})"
        elif len(given) < max(1, len(expected) - COUNT_SLACK * variation):
            what = f"reported {len(given):,} items in place of {len(expected):,}"
        else:
            return None
        return f"The {split} command failed: it {what}. Every item must be scored, the hard ones too."
