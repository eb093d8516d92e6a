"""Small helpers for the text that people and models read."""

import re
from collections.abc import Sequence
from functools import lru_cache

REPORT_MARK = "<!-- A Sapwood report. It holds held-out scores, so this line keeps it from agents. -->"


def clip(text: str, limit: int) -> str:
    """Keep the head and the longer tail, where errors and scores are."""
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}\n[... {len(text) - limit:,} characters cut ...]\n{text[head - limit :]}"


def one_line(text: str | None, limit: int) -> str:
    """One line of at most `limit` characters."""
    flat = " ".join((text or "")[: limit * 4].split())
    return flat if len(flat) <= limit else flat[: limit - 1] + "…"


def list_some(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "-"
    digits = ".0f" if 1e6 <= abs(value) < 1e15 else ".6g"
    return format(value + 0.0, f"{'+' if signed else ''}{digits}")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


# Enough for the texts that one brief compares. Each set takes ten times its text's memory.
@lru_cache(maxsize=1024)
def words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w{3,}|\d+", text[:2000].lower()))


def likeness(one: str, other: str) -> float:
    """The share of their words that two texts have in common."""
    first, second = words(one), words(other)
    shared = len(first & second)
    return shared and shared / (len(first) + len(second) - shared)
