"""Find each place where an evaluator's output gives a metric a value. `scores.py` decides which of them counts."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sapwood.execution.output import text_of
from sapwood.execution.output_entries import JsonObject, entries_of

NUMBER = r"[-+−]?(?:(?:\d+(?:_\d{3})*(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?|none|null)\b)"
# Not before a colon or an equals sign, where it would be the next metric's name.
UNIT = r"%|(?:[nuµμm]?s|sec(?:ond)?s?|min(?:ute)?s?|h(?:our)?s?|[kmgt]i?b?)\b(?![ \t]*[:=])"
# What follows the first digits of 1m30s or 2 x 10^3.
COMPOUND = r" ?(?:h|m|min) ?\d[\d.]{0,20} ?(?:m|min|s|sec)\b| ?[x×*] ?10\^"
# `more` is that, or what follows the first digits of 1,234 or 3/4 or 1:30 or 1.2.3 or 0x1f or 1 234.
VALUE = rf"(?P<number>{NUMBER})(?P<more>(?:[,/:.'’x]\d+|[ \xa0\u202f]\d{{3}}\b)+|{COMPOUND})?[ \t]?(?P<unit>{UNIT})?"
# The number may be quoted, or wrapped as in tensor(0.5).
AFTER_NAME = rf"""["']?[ \t]*[:=][ \t]*["']?(?:[\w.]{{1,20}}\()?{VALUE}"""
NOT_MID_NAME = r"(?<!\w)(?<!\w[./@-])"
BARE = re.compile(VALUE, re.IGNORECASE)
ANY_METRIC = re.compile(rf"{NOT_MID_NAME}(?P<name>[^\W\d][\w./@-]{{0,60}}){AFTER_NAME}", re.IGNORECASE)
LONG_UNIT = re.compile(r"^(s)ec.*|^(min).*|^(h)our.*")

WORD_BEFORE = re.compile(r"(?<![\w.=:])([^\W\d_]+) $")
WORD_BEFORE_CHARACTERS = 40
# Words before a metric's name that do not make it another metric.
NEUTRAL_WORDS = frozenset(["metric", "final", "result", "info", "done"])

# How much of the end of the output is searched for names: as text, and as lines or JSON objects.
NAMES_TAIL = 100_000
NAMES_ENTRIES = 1000

# How a value arrived: in SAPWOOD_RESULT, printed with its name, or printed alone on a line.
Channel = Literal["file", "named", "bare"]


@dataclass(frozen=True, slots=True)
class Mention:
    channel: Channel
    # From JSON it may be anything.
    value: Any
    unit: str = ""
    # The number as it was written, if it can be read in more than one way.
    ambiguous: str = ""
    # The JSON object that it came in, if any.
    record: JsonObject = field(default_factory=dict)
    # Whether another word came before the name, as in "train accuracy: 0.9".
    qualified: bool = False


def printed_mentions(metric: str, output: bytes) -> Iterator[Mention]:
    pattern = re.compile(rf"{NOT_MID_NAME}{re.escape(metric)}{AFTER_NAME}", re.IGNORECASE)
    for entry in entries_of(output):
        if isinstance(entry, dict):
            if mention := mention_in_object(metric, entry, "named"):
                yield mention
        elif bare := BARE.fullmatch(entry):
            # A stray `None` on a line of its own is chatter, not a score.
            if bare["number"].lower() not in ("none", "null"):
                yield _mention_of(bare, "bare")
        else:
            for match in pattern.finditer(entry):
                qualified = _follows_another_word(entry, match.start())
                yield replace(_mention_of(match, "named"), qualified=qualified)


def bare_mention(text: str, channel: Channel) -> Mention | None:
    """If the text is one number and nothing else."""
    if match := BARE.fullmatch(text.strip()):
        return _mention_of(match, channel)
    return None


def mention_in_object(metric: str, record: JsonObject, channel: Channel) -> Mention | None:
    key = _key_of(metric, record)
    if key is None:
        return None
    value = record[key]
    match = BARE.fullmatch(value.strip()) if isinstance(value, str) else None
    if match:
        return _mention_of(match, channel, record)
    return Mention(channel, value, record=record)


def _key_of(metric: str, record: JsonObject) -> str | None:
    if metric in record:
        return metric
    for key in record:
        if key.lower() == metric.lower():
            return key
    return None


def _follows_another_word(line: str, position: int) -> bool:
    start = max(position - WORD_BEFORE_CHARACTERS, 0)
    word = WORD_BEFORE.search(line[start:position])
    return word is not None and word[1].lower() not in NEUTRAL_WORDS


def _mention_of(match: re.Match[str], channel: Channel, record: JsonObject | None = None) -> Mention:
    """`match` is of a pattern that ends in `VALUE`."""
    digits = match["number"].replace("−", "-")
    value = None if _is_null(digits) else float(digits)
    unit = ""
    if match["unit"]:
        unit = LONG_UNIT.sub(r"\1\2\3", match["unit"].lower())
    ambiguous = ""
    more = match["more"]
    if more and not _is_next_number(digits, more):
        ambiguous = digits + more
    return Mention(channel, value, unit, ambiguous, record or {})


def _is_null(digits: str) -> bool:
    return digits.lower().endswith(("none", "null"))


def _is_next_number(digits: str, more: str) -> bool:
    """After a fraction, a space starts the next number, where after a whole number it may separate thousands."""
    return "." in digits and more[0].isspace() and more[-1].isdigit()


def printed_names(output: bytes) -> list[str]:
    """Every name that is given a value near the end of the output, however it is nested."""
    return _names_in_text(text_of(output[-NAMES_TAIL:]))


def metric_names(output: bytes) -> list[str]:
    """The names that could be the score's. Those nested in JSON, such as the ids of items, could not."""
    names = []
    for entry in deque(entries_of(output), maxlen=NAMES_ENTRIES):
        if isinstance(entry, dict):
            names += numeric_keys(entry)
        else:
            names += _names_in_text(entry)
    return list(dict.fromkeys(names))


def numeric_keys(record: JsonObject) -> list[str]:
    keys = []
    for key, value in record.items():
        if not isinstance(value, dict | list) and BARE.fullmatch(str(value)):
            keys.append(key)
    return keys


def _names_in_text(text: str) -> list[str]:
    names = [match["name"] for match in ANY_METRIC.finditer(text[-NAMES_TAIL:])]
    return list(dict.fromkeys(names))
