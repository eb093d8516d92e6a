"""Split an evaluator's output into lines and JSON objects, with little memory however large it is."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sapwood.execution.output import lines_of

JsonObject = dict[str, Any]

# A string or a bracket.
JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')
# In characters. From an object longer than this, the nested parts that are never read are cut before it is parsed.
LARGE_JSON = 250_000
# The nested parts that are read, and enough of a key to tell whether it is one of them.
KEYS_READ = ('"items"', '"feedback"')
KEY_CHARACTERS = 20


def entries_of(output: bytes) -> Iterator[str | JsonObject]:
    """Lines, with each JSON object parsed, also one that is indented over several lines."""
    # The lines since a lone `{`. They are given as lines after all if they prove not to be an object.
    block = bytearray()
    for line in lines_of(output):
        if block:
            continues_block = line[:1].isspace() or line.rstrip() == "}"
            if continues_block:
                block += f"{line}\n".encode()
                if line.startswith("}"):
                    yield from _entries_of_closed_block(block)
                    block.clear()
                continue
            yield from lines_of(bytes(block))
            block.clear()

        if line.rstrip() == "{":
            block += b"{\n"
        elif text := line.strip():
            record = parse_object(text) if text[0] == "{" else None
            yield text if record is None else record
    yield from lines_of(bytes(block))


def _entries_of_closed_block(block: bytearray) -> Iterator[str | JsonObject]:
    record = parse_object(block.decode())
    if record is None:
        yield from lines_of(bytes(block))
    else:
        yield record


def parse_object(text: str) -> JsonObject | None:
    """None if the text is not a JSON object."""
    if len(text) > LARGE_JSON:
        text = _without_unread_parts(text)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _without_unread_parts(text: str) -> str:
    """The object with null for each nested part that is never read. Parsed, one takes ten times its room."""
    pieces = []
    copied_until = 0
    depth = 0
    # The latest string at the top level, which before a bracket is that part's key.
    key = ""
    skipped_from = None
    for token in JSON_TOKEN.finditer(text):
        start = token.start()
        first_character = text[start]
        if first_character == '"':
            if depth == 1:
                key = text[start : min(token.end(), start + KEY_CHARACTERS)]
        elif first_character in "[{":
            depth += 1
            if depth == 2 and key not in KEYS_READ:
                skipped_from = start
        else:
            depth -= 1
            if depth == 1 and skipped_from is not None:
                pieces += [text[copied_until:skipped_from], "null"]
                copied_until = token.end()
                skipped_from = None
    pieces.append(text[copied_until:])
    return "".join(pieces)
