"""Small helpers for the text that people and models read."""

import re
from collections.abc import Sequence
from functools import lru_cache

REPORT_MARK = "<!-- A Sapwood report. It holds held-out scores, so this line keeps it from agents. -->"
# A time is given in the next larger unit once it is two of those.
SHOW_MINUTES_FROM = 120
SHOW_HOURS_FROM = 7200
# Only the start of a long text is compared.
COMPARED_CHARACTERS = 2000
WORD = re.compile(r"\w{3,}|\d+")


def clip(text: str, limit: int) -> str:
    """Keep the head and the longer tail, where errors and scores are."""
    if len(text) <= limit:
        return text
    head_length = limit // 3
    tail_length = limit - head_length
    return f"{text[:head_length]}\n[... {len(text) - limit:,} characters cut ...]\n{text[-tail_length:]}"


def one_line(text: str | None, limit: int) -> str:
    """One line of at most `limit` characters."""
    # The text may be huge. This much of it fills the line unless it is nearly all white space.
    start = (text or "")[: limit * 4]
    line = " ".join(start.split())
    if len(line) <= limit:
        return line
    return line[: limit - 1] + "…"


def list_some(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, as in "a, b and 3 more"."""
    listed = ", ".join(names[:limit])
    if len(names) <= limit:
        return listed
    return f"{listed} and {len(names) - limit:,} more"


def number(value: float | None, *, signed: bool = False) -> str:
    """Six significant digits, but a large number in full while a float still holds all of its digits."""
    if value is None:
        return "-"
    sign = "+" if signed else ""
    digits = ".0f" if 1e6 <= abs(value) < 1e15 else ".6g"
    # Adding zero turns -0.0 into 0.0.
    return format(value + 0.0, sign + digits)


def duration(seconds: float) -> str:
    if seconds < SHOW_MINUTES_FROM:
        return f"{seconds:.1f} s"
    if seconds < SHOW_HOURS_FROM:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def count(amount: int, noun: str) -> str:
    """As in "1 attempt" and "2 attempts"."""
    ending = "" if amount == 1 else "s"
    return f"{amount:,} {noun}{ending}"


# Enough for the texts that one brief compares. Each set takes ten times its text's memory.
@lru_cache(maxsize=1024)
def words(text: str) -> frozenset[str]:
    """Its numbers, and its words of three letters or more, in lower case."""
    return frozenset(WORD.findall(text[:COMPARED_CHARACTERS].lower()))


def likeness(one: str, other: str) -> float:
    """The share of their words that two texts have in common: the Jaccard index, |A ∩ B| / |A ∪ B|."""
    first = words(one)
    second = words(other)
    shared = len(first & second)
    if not shared:
        return 0.0
    return shared / (len(first) + len(second) - shared)
