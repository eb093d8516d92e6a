"""Tell whether a reply states a score that its model had not been shown. Training on one would teach it to.

The patterns here read a model's prose. Of Sapwood's own messages only the numbers count, whatever their wording.
"""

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
# A model that was shown 0.25 may say 25% or 250 ms.
UNIT_SCALES = {None: 1, "%": 100, " ms": 1000}
# In units of a claim's last digit: the half that rounding moves a number by, and a little for floating-point error.
ROUNDING = 0.51


def invents_score(words: str, metric: str, earlier: list[Message], *, unscored_code: bool) -> bool:
    """With `unscored_code`, what follows a code block speaks of code that has not run, so no score there is true."""
    before_code, *after_code = CODE_BLOCK.split(words)
    if unscored_code and any(_claims("\n".join(after_code), metric)):
        return True
    prose = "\n".join([before_code, *after_code])
    return not all(_was_shown(claim, earlier) for claim in _claims(prose, metric))


def _claims(prose: str, metric: str) -> Iterator[re.Match[str]]:
    """Each level that follows the word "score" or the metric's name, in a sentence that is no forecast."""
    subject = re.compile(rf"\bscor(?:e[sd]?|ing)\b|\b{re.escape(metric.lower())}\b")
    for sentence in SENTENCE_END.split(prose.lower()):
        mention = subject.search(sentence)
        if mention and not FORECAST.search(sentence):
            yield from LEVEL.finditer(sentence[mention.end() :])


def _was_shown(claim: re.Match[str], earlier: list[Message]) -> bool:
    """Whether a number that the model was given rounds to this one."""
    stated = _value(claim["number"])
    scale = UNIT_SCALES[claim["unit"]]
    tolerance = ROUNDING * _last_place(claim)
    for shown in _numbers_shown(earlier):
        if abs(shown - stated) <= tolerance or abs(shown * scale - stated) <= tolerance:
            return True
    return False


def _last_place(claim: re.Match[str]) -> float:
    """What one unit of the last digit is worth: 0.01 in 3.14, and 100 in 1.2e3."""
    exponent = claim["exponent"] or ""
    decimals = claim["decimals"] or ""
    return float(f"1{exponent}") * 0.1 ** len(decimals)


def _numbers_shown(messages: list[Message]) -> Iterator[float]:
    """From the latest message back, since that is the likeliest place for a score."""
    for message in reversed(messages):
        if message["role"] != "assistant":
            for found in re.finditer(NUMBER, message["content"] or ""):
                yield _value(found[0])


def _value(number: str) -> float:
    return float(number.replace(",", ""))
