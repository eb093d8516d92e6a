"""Tell a reply's final answer from the reasoning that an open model writes into the same text."""

import re
from collections.abc import Iterator, Sequence

# The start and end of a part of a text.
Span = tuple[int, int]

TAGS = r"(?:\w+:)?think|thinking|thought|reasoning|reflection|scratchpad|analysis"
OPENING = re.compile(
    rf"""<(?:{TAGS})> | \[THINK\] | ◁think▷
    | <\|(?:begin_of_thought|START_THINKING|inner_prefix)\|>
    | <\|channel\|>analysis | <\|channel>thought
    | ^Here\ is\ my\ thought\ process: | ^Here\ are\ my\ reasoning\ steps:
    # Harmony, from a server that drops its special tokens.
    | \A(?-i:analysis(?=[A-Z]))""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
CLOSING = re.compile(
    rf"""</(?:{TAGS})> | \[/THINK\] | ◁/think▷
    | <\|(?:end_of_thought|END_THINKING|inner_suffix)\|>
    | <\|channel\|>final(?:<\|message\|>)? | <channel\|>
    | ^Here\ is\ my\ response: | \[BEGIN\ FINAL\ RESPONSE\] | ^\#\#\ Final\ Response$
    | assistantfinal""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
MARKER = re.compile(f"(?P<opening>{OPENING.pattern})|{CLOSING.pattern}", OPENING.flags)


def final_answer(text: str, literal: Sequence[Span], subject: str = "") -> str | None:
    """`text` without its reasoning, or None if the reasoning never ends.

    A marker means nothing inside a `literal` span, such as a code block. `subject` is what the reply is about.
    """
    quotable = subject + "".join(text[start:end] for start, end in literal)
    kept: list[str] = []
    # Where the text after the latest closing marker starts.
    position = 0
    open_markers: list[str] = []
    for marker in _markers(text, literal, quotable):
        if marker["opening"]:
            if not open_markers:
                kept.append(text[position : marker.start()])
            # Reasoning can hold reasoning of another kind, as a reflection, but not of its own.
            if marker[0] not in open_markers:
                open_markers.append(marker[0])
            continue
        if open_markers:
            open_markers.pop()
        else:
            # Many chat templates put the opening marker in the prompt, so all up to here was reasoning.
            kept.clear()
        position = marker.end()
    if open_markers:
        return None
    kept.append(text[position:])
    return "\n".join(kept)


def unopened_closings(text: str) -> int:
    """How many more markers close reasoning than open it."""
    return len(CLOSING.findall(text)) - len(OPENING.findall(text))


def is_quoted(text: str, start: int, end: int) -> bool:
    """Whether text[start:end] stands between quotation marks, or in inline code."""
    return _in_quotation_marks(text, start, end) or _in_inline_code(text, start, end)


def _in_quotation_marks(text: str, start: int, end: int) -> bool:
    if start == 0:
        return False
    before = text[start - 1]
    return before in "\"'" and text.startswith(before, end)


def _in_inline_code(text: str, start: int, end: int) -> bool:
    line_start = text.rfind("\n", 0, start) + 1
    # A code block's fence is no inline code.
    line_before = text[line_start:start].replace("```", "")
    line_after = text[end:].partition("\n")[0].replace("```", "")
    opens_code = line_before.count("`") % 2 == 1
    return opens_code and "`" in line_after


def _markers(text: str, literal: Sequence[Span], quotable: str) -> Iterator[re.Match[str]]:
    """The markers that the model meant as such. `quotable` is the text that it may be talking about."""
    for marker in MARKER.finditer(text):
        if any(start <= marker.start() < end for start, end in literal):
            continue
        if is_quoted(text, *marker.span()):
            continue
        # A reply about a file that holds the marker may well name it without quotes.
        if marker[0] in quotable and _in_mid_sentence(text, *marker.span()):
            continue
        yield marker


def _in_mid_sentence(text: str, start: int, end: int) -> bool:
    follows_word = re.fullmatch(r"\w ", text[max(start - 2, 0) : start])
    goes_on = re.match(r" [a-z]|[.,;:)]", text[end : end + 2])
    return follows_word is not None and goes_on is not None
