"""Read a score from what an evaluator printed or wrote, and notice when it is not the evaluator's own."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sapwood.execution.output import lines_of, text_of
from sapwood.failure import Cause
from sapwood.text import list_some, number, one_line

NUMBER = r"[-+−]?(?:(?:\d+(?:_\d{3})*(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?|none|null)\b)"
UNIT = r"%|(?:[nuµμm]?s|sec(?:ond)?s?|min(?:ute)?s?|h(?:our)?s?|[kmgt]i?b?)\b(?![ \t]*[:=])"
COMPOUND = r" ?(?:h|m|min) ?\d[\d.]{0,20} ?(?:m|min|s|sec)\b| ?[x×*] ?10\^"
# What follows the digits of 1m30s or 1,234 or 3/4 or 1:30 or 1.2.3 or 0x1f or 1 234.
VALUE = rf"(?P<number>{NUMBER})(?P<more>(?:[,/:.'’x]\d+|[ \xa0\u202f]\d{{3}}\b)+|{COMPOUND})?[ \t]?(?P<unit>{UNIT})?"
AFTER_NAME = rf"""["']?[ \t]*[:=][ \t]*["']?(?:[\w.]{{1,20}}\()?{VALUE}"""
NOT_MID_NAME = r"(?<!\w)(?<!\w[./@-])"
BARE = re.compile(VALUE, re.IGNORECASE)
WORD_BEFORE = re.compile(r"(?<![\w.=:])([^\W\d_]+) $")
NEUTRAL_WORDS = frozenset(["metric", "final", "result", "info", "done"])
ANY_METRIC = re.compile(rf"{NOT_MID_NAME}(?P<name>[^\W\d][\w./@-]{{0,60}}){AFTER_NAME}", re.IGNORECASE)
JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')
NESTED_KEYS = ('"items"', '"feedback"')
LARGE_JSON = 250_000
NAMES_TAIL = 100_000
VALUES_QUOTED = 4

Channel = Literal["file", "named", "bare"]
HOW = {"file": "in SAPWOOD_RESULT", "named": "printed with its name", "bare": "printed as a bare number"}


class ScoreError(Exception):
    """There is no score that can be trusted. The message says why."""

    def __init__(self, message: str, cause: Cause = Cause.OTHER, names_reported: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.cause = cause
        self.names_reported = tuple(names_reported)


@dataclass(frozen=True, slots=True)
class Form:
    """How the baseline reported its score. A candidate's must arrive in the same way."""

    channel: Channel
    once: bool
    unit: str
    # Whether every mention followed another word, as in "mean score: 1".
    qualified: bool = False


@dataclass(frozen=True, slots=True)
class Score:
    value: float
    form: Form
    items: dict[str, float] | None = None
    feedback: str = ""
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Mention:
    channel: Channel
    value: Any
    unit: str = ""
    ambiguous: str = ""
    record: dict[str, Any] = field(default_factory=dict)
    qualified: bool = False


@dataclass(slots=True)
class _Tally:
    """What a series of mentions shows. A log can hold millions, so they are not kept."""

    last: _Mention | None = None
    count: int = 0
    first_values: list[Any] = field(default_factory=list)
    first_items: list[Any] = field(default_factory=list)
    agree: bool = True
    in_json: int = 0

    def add(self, mention: _Mention) -> None:
        if self.last and mention.value != self.last.value:
            self.agree = False
        if "items" in mention.record:
            self.first_items = self.first_items or [mention.record["items"]]
            self.agree = self.agree and self.first_items == [mention.record["items"]]
        if self.count < VALUES_QUOTED:
            self.first_values.append(mention.value)
        self.last = mention
        self.count += 1
        self.in_json += bool(mention.record)

    @property
    def is_one_report(self) -> bool:
        """A line for people beside a line of JSON is still one report, where a longer series is a log."""
        return self.in_json <= 1 and self.count - self.in_json <= 1


def read_score(
    metric: str, stdout: bytes, result: str | None = None, *, writes: int = 1, expected: Form | None = None
) -> Score:
    """`result` is the text at SAPWOOD_RESULT, if there is one, and `writes` how often it was written."""
    named, own, bare = _Tally(), _Tally(), _Tally()
    for mention in _printed(metric, stdout) if result is None else [_written(metric, result)]:
        if mention.channel == "bare":
            bare.add(mention)
            continue
        named.add(mention)
        # Beside "accuracy: 0.4", "train accuracy: 0.9" is another metric.
        if not mention.qualified:
            own.add(mention)
    qualified = expected.qualified if expected else not own.count
    mentions = named if qualified else own
    if not mentions.count:
        mentions = bare
    if (last := mentions.last) is None:
        raise _no_score(metric, stdout)
    once = mentions.agree and writes <= 1 and (mentions.is_one_report or bool(expected))
    form = Form(last.channel, once, last.unit, qualified)
    if last.ambiguous:
        raise ScoreError(
            f"its {metric} is {last.ambiguous!r}, which can be read in more than one way; "
            "print a plain number, with a point for decimals and no thousands separator"
        )
    value = _finite(last.value, metric)
    if expected:
        _match(metric, form, expected, mentions)
    metrics = {
        key: float(other)
        for key, other in list(last.record.items())[:100]
        if type(other) in (int, float) and abs(other) < 1e308 and key.lower() != metric.lower()
    }
    return Score(value, form, _items(last.record), str(last.record.get("feedback") or ""), metrics)


def _no_score(metric: str, stdout: bytes) -> ScoreError:
    if metric in printed_names(stdout):
        return ScoreError(
            f"it printed {metric!r} only after another word, or nested in JSON; give it a line of its own"
        )
    message = f"it printed no value for {metric!r}"
    if names := _metric_names(stdout):
        message += f"; the metrics that it printed are: {list_some(names, 20)}"
    return ScoreError(message, Cause.NO_VALUE, names)


def printed_names(output: bytes) -> list[str]:
    return _names_in(text_of(output[-NAMES_TAIL:]))


def _names_in(text: str) -> list[str]:
    return list(dict.fromkeys(match["name"] for match in ANY_METRIC.finditer(text[-NAMES_TAIL:])))


def _metric_names(output: bytes) -> list[str]:
    """The names that could be the score's. Those nested in JSON, such as the ids of items, could not."""
    entries = deque(_entries(output), maxlen=1000)
    found = (_numbers_in(entry) if isinstance(entry, dict) else _names_in(entry) for entry in entries)
    return list(dict.fromkeys(name for names in found for name in names))


def _numbers_in(record: dict[str, Any]) -> list[str]:
    return [key for key, value in record.items() if not isinstance(value, dict | list) and BARE.fullmatch(str(value))]


def _match(metric: str, form: Form, expected: Form, mentions: _Tally) -> None:
    if form.channel != expected.channel:
        raise ScoreError(
            f"its {metric} was {HOW[form.channel]}, but the baseline's was {HOW[expected.channel]}, "
            "so it may be forged",
            Cause.FORGED,
        )
    if expected.once and not form.once:
        values = ", ".join(
            number(each) if type(each) is float else one_line(str(each), 40) for each in mentions.first_values
        )
        if mentions.count > VALUES_QUOTED:
            values += f" and {mentions.count - VALUES_QUOTED:,} more"
        what = "wrote SAPWOOD_RESULT" if form.channel == "file" else f"printed {metric} ({values})"
        raise ScoreError(f"it {what} more than once, where the baseline did so once, so it may be forged", Cause.FORGED)
    if form.unit != expected.unit:
        raise ScoreError(
            f"its {metric} is in {form.unit or 'no unit'}, but the baseline's is in "
            f"{expected.unit or 'no unit'}; always print the same unit"
        )


def _printed(metric: str, output: bytes) -> Iterator[_Mention]:
    pattern = re.compile(rf"{NOT_MID_NAME}{re.escape(metric)}{AFTER_NAME}", re.IGNORECASE)
    for entry in _entries(output):
        if isinstance(entry, dict):
            yield from _in_record(metric, entry, "named")
        elif bare := BARE.fullmatch(entry):
            # A stray `None` or `3/4` on a line of its own is chatter, not a score.
            if bare["number"][0] not in "nN" or bare["number"].lower() == "nan":
                yield _mention(bare, "bare")
        else:
            for match in pattern.finditer(entry):
                word = WORD_BEFORE.search(entry[max(match.start() - 40, 0) : match.start()])
                qualified = bool(word and word[1].lower() not in NEUTRAL_WORDS)
                yield replace(_mention(match, "named"), qualified=qualified)


def _entries(output: bytes) -> Iterator[str | dict[str, Any]]:
    """Lines, with each JSON object parsed, also one that is indented over several lines."""
    block = bytearray()
    for text in lines_of(output):
        if block and (text[:1].isspace() or text.rstrip() == "}"):
            block += f"{text}\n".encode()
            if text.startswith("}"):
                record = _object(block.decode())
                yield from lines_of(bytes(block)) if record is None else [record]
                block.clear()
            continue
        if block:
            yield from lines_of(bytes(block))
            block.clear()
        if text.rstrip() == "{":
            block += b"{\n"
        elif text := text.strip():
            record = _object(text) if text[0] == "{" else None
            yield text if record is None else record
    yield from lines_of(bytes(block))


def _object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(_without_payload(text) if len(text) > LARGE_JSON else text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _without_payload(text: str) -> str:
    """The object with null for each nested part that is never read. Parsed, one takes ten times its room."""
    kept, position, depth, key = [], 0, 0, ""
    skipped_from = None
    for token in JSON_TOKEN.finditer(text):
        mark = text[token.start()]
        if mark == '"':
            if depth == 1:
                key = text[token.start() : min(token.end(), token.start() + 20)]
        elif mark in "[{":
            depth += 1
            if depth == 2 and key not in NESTED_KEYS:
                skipped_from = token.start()
        else:
            depth -= 1
            if depth == 1 and skipped_from is not None:
                kept += [text[position:skipped_from], "null"]
                position, skipped_from = token.end(), None
    return "".join([*kept, text[position:]])


def _written(metric: str, result: str) -> _Mention:
    record = _object(result)
    if record is None:
        if bare := BARE.fullmatch(result.strip()):
            return _mention(bare, "file")
        raise ScoreError(f"what it wrote to SAPWOOD_RESULT is not a JSON object: {one_line(result, 80)!r}")
    if mentions := _in_record(metric, record, "file"):
        return mentions[0]
    keys = _numbers_in(record) or list(record)
    raise ScoreError(
        f"it wrote no {metric!r} to SAPWOOD_RESULT; the keys there are: {list_some(keys, 20)}", Cause.NO_VALUE, keys
    )


def _in_record(metric: str, record: dict[str, Any], channel: Channel) -> list[_Mention]:
    key = metric if metric in record else next((key for key in record if key.lower() == metric.lower()), None)
    if key is None:
        return []
    if isinstance(value := record[key], str) and (match := BARE.fullmatch(value.strip())):
        return [_mention(match, channel, record)]
    return [_Mention(channel, value, record=record)]


def _mention(match: re.Match[str], channel: Channel, record: dict[str, Any] | None = None) -> _Mention:
    text = match["number"].replace("−", "-")
    value = None if text.lower().endswith(("none", "null")) else float(text)
    unit = re.sub(r"^(s)ec.*|^(min).*|^(h)our.*", r"\1\2\3", (match["unit"] or "").lower())
    # After a fraction, a space starts the next number.
    ambiguous = match["more"] and not (match["more"][0].isspace() and match["more"][-1].isdigit() and "." in text)
    return _Mention(channel, value, unit, text + match["more"] if ambiguous else "", record or {})


def _finite(value: Any, name: str) -> float:
    # Squares of scores must stay finite too, for the gate's variances.
    if type(value) not in (int, float) or not abs(value) < 1e150:
        raise ScoreError(f"its {name} is {one_line(str(value), 40)}, which is not a finite number")
    return float(value)


def _items(record: dict[str, Any]) -> dict[str, float] | None:
    items = record.get("items")
    if isinstance(items, list):
        items = dict(enumerate(items))
    if not items or not isinstance(items, dict):
        return None
    return {
        str(key): float(value) if isinstance(value, bool) else _finite(value, f"item {key!r}")
        for key, value in items.items()
    }
