"""Tell whether a reply states a score that its model had not been shown. Training on one would teach it to."""

import re
from collections.abc import Iterator

from sapwood.models.conversation import Message

CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
SENTENCE_END = re.compile(r"[.!?;]\s|\n")
FORECAST = re.compile(r"\b(should|would|could|might|may|will|if|expect\w*|aim\w*|hope\w*|target|goal|need\w*)\b")
NUMBER = r"\d+(?:,\d{3})*(?:\.(?P<decimals>\d+))?(?P<exponent>e[+-]?\d{1,3})?"
# A level, as in "rose to 0.9", and not a difference, a factor or a count.
LEVEL = re.compile(
    rf"(?:^|[:=→]|\b(?:of|to|from|is|was|at|now)\b)[\s*`~+-]{{0,5}}(?P<number>{NUMBER})(?![\w×]|\.\d)(?P<unit>%| ms)?"
)
PER_UNIT = {None: 1, "%": 100, " ms": 1000}


def invents_score(words: str, metric: str, earlier: list[Message], *, unscored_code: bool) -> bool:
    """With `unscored_code`, what follows a code block speaks of code that has not run, so no score there is true."""
    before, *after = CODE_BLOCK.split(words)
    if unscored_code and any(_claims("\n".join(after), metric)):
        return True
    return not all(_was_shown(claim, earlier) for claim in _claims("\n".join([before, *after]), metric))


def _claims(prose: str, metric: str) -> Iterator[re.Match[str]]:
    subject = re.compile(rf"\bscor(?:e[sd]?|ing)\b|\b{re.escape(metric.lower())}\b")
    for sentence in SENTENCE_END.split(prose.lower()):
        if (named := subject.search(sentence)) and not FORECAST.search(sentence):
            yield from LEVEL.finditer(sentence[named.end() :])


def _was_shown(claim: re.Match[str], earlier: list[Message]) -> bool:
    """Whether a number that the model was given rounds to this one. The likeliest place is the latest."""
    stated, scale = _value(claim["number"]), PER_UNIT[claim["unit"]]
    last_place = float(f"1{claim['exponent'] or ''}") * 0.1 ** len(claim["decimals"] or "")
    given = (message["content"] or "" for message in reversed(earlier) if message["role"] != "assistant")
    shown = (_value(found[0]) for text in given for found in re.finditer(NUMBER, text))
    return any(abs(value * factor - stated) <= 0.51 * last_place for value in shown for factor in {1, scale})


def _value(number: str) -> float:
    return float(number.replace(",", ""))
