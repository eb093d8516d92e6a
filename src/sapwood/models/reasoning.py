"""Tell a reply's final answer from the reasoning that an open model writes into the same text."""

import re
from collections.abc import Iterator, Sequence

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
    content = subject + "".join(text[start:end] for start, end in literal)
    kept: list[str] = []
    position = 0
    opened: list[str] = []
    for marker in _markers(text, literal, content):
        if marker["opening"]:
            if not opened:
                kept.append(text[position : marker.start()])
            # Reasoning can hold reasoning of another kind, as a reflection, but not of its own.
            if marker[0] not in opened:
                opened.append(marker[0])
            continue
        if opened:
            opened.pop()
        else:
            # Many chat templates put the opening marker in the prompt, so all up to here was reasoning.
            kept.clear()
        position = marker.end()
    if opened:
        return None
    return "\n".join([*kept, text[position:]])


def unopened_closings(text: str) -> int:
    return len(CLOSING.findall(text)) - len(OPENING.findall(text))


def is_quoted(text: str, start: int, end: int) -> bool:
    """Whether text[start:end] stands between quotation marks, or in inline code."""
    if start and text[start - 1] in "\"'" and text.startswith(text[start - 1], end):
        return True
    line_before = text[text.rfind("\n", 0, start) + 1 : start]
    line_after = text[end:].partition("\n")[0]
    opens_code = line_before.replace("```", "").count("`") % 2 == 1
    return opens_code and "`" in line_after.replace("```", "")


def _markers(text: str, literal: Sequence[Span], content: str) -> Iterator[re.Match[str]]:
    for marker in MARKER.finditer(text):
        if any(start <= marker.start() < end for start, end in literal):
            continue
        if is_quoted(text, *marker.span()):
            continue
        # A reply about a file that holds the marker may well name it without quotes.
        if marker[0] in content and _in_mid_sentence(text, *marker.span()):
            continue
        yield marker


def _in_mid_sentence(text: str, start: int, end: int) -> bool:
    follows_word = re.fullmatch(r"\w ", text[max(start - 2, 0) : start])
    goes_on = re.match(r" [a-z]|[.,;:)]", text[end : end + 2])
    return bool(follows_word and goes_on)
