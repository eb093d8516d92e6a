"""Read a score from what an evaluator printed or wrote, and notice when it is not the evaluator's own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sapwood.execution.mentions import Channel as Channel
from sapwood.execution.mentions import (
    Mention,
    bare_mention,
    mention_in_object,
    metric_names,
    numeric_keys,
    printed_mentions,
    printed_names,
)
from sapwood.execution.output_entries import JsonObject, parse_object
from sapwood.failure import Cause
from sapwood.text import list_some, number, one_line

# Squares of scores must stay finite too, for the gate's variances. Another metric need only fit a float.
MAX_SCORE = 1e150
MAX_OTHER_METRIC = 1e308
# Of the score's JSON object, the keys that are searched for other metrics.
MAX_METRIC_KEYS = 100
# What a message quotes.
VALUES_QUOTED = 4
NAMES_QUOTED = 20
VALUE_CHARACTERS = 40
RESULT_CHARACTERS = 80

CHANNEL_WORDS = {"file": "in SAPWOOD_RESULT", "named": "printed with its name", "bare": "printed as a bare number"}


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


@dataclass(slots=True)
class _Tally:
    """What a series of mentions shows. A log can hold millions, so they are not kept."""

    last: Mention | None = None
    count: int = 0
    count_in_json: int = 0
    first_values: list[Any] = field(default_factory=list)
    first_with_items: Mention | None = None
    # Whether all give the same value, and the same items if they give any.
    agree: bool = True

    def add(self, mention: Mention) -> None:
        if self.last and mention.value != self.last.value:
            self.agree = False
        if "items" in mention.record:
            self._compare_items(mention)
        if self.count < VALUES_QUOTED:
            self.first_values.append(mention.value)
        self.last = mention
        self.count += 1
        if mention.record:
            self.count_in_json += 1

    def _compare_items(self, mention: Mention) -> None:
        if self.first_with_items is None:
            self.first_with_items = mention
            return
        first_items = self.first_with_items.record["items"]
        items = mention.record["items"]
        # JSON's NaN is one object, which is not equal to itself.
        if items is not first_items and items != first_items:
            self.agree = False

    @property
    def is_one_report(self) -> bool:
        """A line for people beside a line of JSON is still one report, where a longer series is a log."""
        count_in_text = self.count - self.count_in_json
        return self.count_in_json <= 1 and count_in_text <= 1


def read_score(
    metric: str, stdout: bytes, result: str | None = None, *, writes: int = 1, expected: Form | None = None
) -> Score:
    """The last mention of the metric counts. `expected` is None for the baseline's first reading.

    `result` is the text at SAPWOOD_RESULT, if there is one, and `writes` how often it was written.
    """
    if result is None:
        mentions: Iterable[Mention] = printed_mentions(metric, stdout)
    else:
        mentions = [_written_mention(metric, result)]
    tally, qualified = _tally_those_that_count(mentions, expected)
    last = tally.last
    if last is None:
        raise _no_score_error(metric, stdout)
    if last.ambiguous:
        raise ScoreError(
            f"its {metric} is {last.ambiguous!r}, which can be read in more than one way; "
            "print a plain number, with a point for decimals and no thousands separator"
        )
    value = _finite(last.value, metric)

    once = tally.agree and writes <= 1
    # A candidate may repeat one value. A baseline that does so is printing a log, whose values may come to differ.
    if not expected and not tally.is_one_report:
        once = False
    form = Form(last.channel, once, last.unit, qualified)
    if expected:
        _require_same_form(metric, form, expected, tally)

    feedback = str(last.record.get("feedback") or "")
    return Score(value, form, _items_in(last.record), feedback, _other_metrics_in(last.record, metric))


def _tally_those_that_count(mentions: Iterable[Mention], expected: Form | None) -> tuple[_Tally, bool]:
    """Also returns whether mentions after another word count. Bare numbers count only if nothing else does."""
    named = _Tally()
    unqualified = _Tally()
    bare = _Tally()
    for mention in mentions:
        if mention.channel == "bare":
            bare.add(mention)
            continue
        named.add(mention)
        # Beside "accuracy: 0.4", "train accuracy: 0.9" is another metric.
        if not mention.qualified:
            unqualified.add(mention)

    qualified = expected.qualified if expected else unqualified.count == 0
    tally = named if qualified else unqualified
    if tally.count == 0:
        tally = bare
    return tally, qualified


def _written_mention(metric: str, result: str) -> Mention:
    record = parse_object(result)
    if record is None:
        if mention := bare_mention(result, "file"):
            return mention
        quoted = one_line(result, RESULT_CHARACTERS)
        raise ScoreError(f"what it wrote to SAPWOOD_RESULT is not a JSON object: {quoted!r}")
    if mention := mention_in_object(metric, record, "file"):
        return mention
    keys = numeric_keys(record) or list(record)
    message = f"it wrote no {metric!r} to SAPWOOD_RESULT; the keys there are: {list_some(keys, NAMES_QUOTED)}"
    raise ScoreError(message, Cause.NO_VALUE, keys)


def _no_score_error(metric: str, stdout: bytes) -> ScoreError:
    if metric in printed_names(stdout):
        return ScoreError(
            f"it printed {metric!r} only after another word, or nested in JSON; give it a line of its own"
        )
    message = f"it printed no value for {metric!r}"
    if names := metric_names(stdout):
        message += f"; the metrics that it printed are: {list_some(names, NAMES_QUOTED)}"
    return ScoreError(message, Cause.NO_VALUE, names)


def _require_same_form(metric: str, form: Form, expected: Form, tally: _Tally) -> None:
    if form.channel != expected.channel:
        raise ScoreError(
            f"its {metric} was {CHANNEL_WORDS[form.channel]}, but the baseline's was "
            f"{CHANNEL_WORDS[expected.channel]}, so it may be forged",
            Cause.FORGED,
        )
    if expected.once and not form.once:
        what = f"printed {metric} ({_quote_values(tally)})"
        if form.channel == "file":
            what = "wrote SAPWOOD_RESULT"
        raise ScoreError(f"it {what} more than once, where the baseline did so once, so it may be forged", Cause.FORGED)
    if form.unit != expected.unit:
        raise ScoreError(
            f"its {metric} is in {form.unit or 'no unit'}, but the baseline's is in "
            f"{expected.unit or 'no unit'}; always print the same unit"
        )


def _quote_values(tally: _Tally) -> str:
    quoted = []
    for value in tally.first_values:
        if type(value) is float:
            quoted.append(number(value))
        else:
            quoted.append(one_line(str(value), VALUE_CHARACTERS))
    text = ", ".join(quoted)
    if tally.count > VALUES_QUOTED:
        text += f" and {tally.count - VALUES_QUOTED:,} more"
    return text


def _finite(value: Any, name: str) -> float:
    if not _is_number_under(value, MAX_SCORE):
        raise ScoreError(f"its {name} is {one_line(str(value), VALUE_CHARACTERS)}, which is not a finite number")
    return float(value)


def _is_number_under(value: Any, limit: float) -> bool:
    """False for NaN, and for True and False."""
    return type(value) in (int, float) and abs(value) < limit


def _items_in(record: JsonObject) -> dict[str, float] | None:
    items = record.get("items")
    if isinstance(items, list):
        items = dict(enumerate(items))
    if not items or not isinstance(items, dict):
        return None
    scores = {}
    for key, value in items.items():
        if isinstance(value, bool):
            scores[str(key)] = float(value)
        else:
            scores[str(key)] = _finite(value, f"item {key!r}")
    return scores


def _other_metrics_in(record: JsonObject, metric: str) -> dict[str, float]:
    metrics = {}
    for key, value in islice(record.items(), MAX_METRIC_KEYS):
        if _is_number_under(value, MAX_OTHER_METRIC) and key.lower() != metric.lower():
            metrics[key] = float(value)
    return metrics
