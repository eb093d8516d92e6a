"""Split a Harbor instruction into paragraphs, list items and table rows, without their emphasis."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

BULLET = re.compile(r"([-*+•]|\d+[.)])\s+(\[[ xX]\]\s+)?")
HEADING = re.compile(r"#{1,6}\s+")
TABLE_RULE = re.compile(r"[\s|:]*-[-\s|:]*")
# A star that opens or closes a word. One beside a slash or before a suffix belongs to a glob.
STARS = re.compile(r"(?<![/*])\*{2,3}|(?<![/*])\*(?!\.\w|[/*])")
UNDERSCORES = re.compile(r"(?<![\w/])(_{1,3})(?=[^\s_])(.{1,300}?)(?<=[^\s_])\1(?!\w|\.\w)")


@dataclass
class Block:
    text: str = ""
    # The heading, paragraph or outer list item that introduces it.
    lead: str = ""
    # A table's row has cells in place of text.
    cells: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    is_item: bool = False


class _Line(NamedTuple):
    # "code", "row", "heading", "item" or "paragraph".
    kind: str
    indent: int
    text: str


def blocks_of(markdown: str) -> Iterator[Block]:
    lead = ""
    header: list[str] = []
    outer_items: list[tuple[int, str]] = []
    for kind, indent, raw in _lines(markdown):
        text = _plain(raw)
        if kind == "row":
            cells = [cell.strip() for cell in text.strip("|").split("|")]
            yield Block(lead=lead, cells=cells, header=header, is_item=True)
            header = header or cells
            continue
        header = []
        outer_items = [item for item in outer_items if item[0] < indent]
        own_lead = outer_items[-1][1] if outer_items else lead
        yield Block(text, own_lead, is_item=kind in ("item", "code"))
        if kind == "item":
            outer_items.append((indent, text))
        elif kind != "code" and not outer_items:
            lead = text


def _lines(markdown: str) -> list[_Line]:
    """The lines that hold anything, with wrapped lines joined."""
    markdown = re.sub(r"(?s)<!--.*?-->", "", markdown)
    written = [re.sub(r"^\s*(> ?)+", "", line).expandtabs(4) for line in markdown.splitlines()]
    found: list[_Line] = []
    previous = "blank"
    fenced = False
    for line, following in zip(written, [*written[1:], ""], strict=False):
        text = line.strip()
        indent = len(line) - len(line.lstrip())
        starts_table = "|" in following and TABLE_RULE.fullmatch(following) is not None
        if text.startswith(("```", "~~~")):
            fenced = not fenced
            previous = "blank"
            continue
        if previous == "row" and TABLE_RULE.fullmatch(text):
            continue
        if not text.strip("-=*_ "):
            previous = "blank"
            continue
        if fenced:
            kind = "code"
        elif "|" in text and (previous == "row" or starts_table or text.startswith("|")):
            kind = "row"
        elif marker := HEADING.match(text) or BULLET.match(text):
            kind = "heading" if text.startswith("#") else "item"
            text = text[marker.end() :]
        elif previous == "paragraph" or (previous == "item" and _continues_item(line)):
            kind, indent, start = found.pop()
            text = f"{start}\n{text}"
        else:
            kind = "paragraph"
        found.append(_Line(kind, indent, text))
        previous = kind
    return found


def _continues_item(line: str) -> bool:
    """People start the next list's lead-in without a blank line, though Markdown would join it to the item."""
    return not (line.rstrip("*_ ").endswith(":") or re.match(r"[*_]*[A-Z]|\*\*|__", line))


def _plain(text: str) -> str:
    """Backticks stay, since they tell a name from a word."""
    text = re.sub(r"</?(code|tt)>|``+", "`", text).replace("’", "'")
    text = re.sub(r"\[([^][]+)\]\([^()]*\)", r"\1", text)
    text = re.sub(r"</?(b|i|u|em|strong)>|~~.*?~~", "", text)
    # Emphasis may surround a code span, but what is inside one is literal.
    spans = iter(re.findall(r"`[^`]+`", text))
    text = re.sub(r"`[^`]+`", "\0", text.replace("\0", ""))
    text = UNDERSCORES.sub(r"\2", STARS.sub("", text)).replace("\\_", "_")
    return re.sub("\0", lambda _: next(spans), text)
