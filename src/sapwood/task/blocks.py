"""EVOLVE-BLOCK markers, which confine a file's changes to the lines between them."""

import re
from itertools import zip_longest

from sapwood.text import one_line

# After any language's comment sign. A sentence that merely mentions a marker is not one.
MARKER = re.compile(rb"(?:^|#|//)\W{0,200}EVOLVE-BLOCK-(START|END)")
START = "EVOLVE-BLOCK-START"
END = "EVOLVE-BLOCK-END"


def violation(old: bytes, new: bytes | None) -> str | None:
    """Why `new`, which is None for a deleted file, may not replace `old`. A file with no block is free."""
    if not _has_block(old):
        return None
    if new is None:
        return "it was deleted, but only the lines inside its EVOLVE-BLOCK markers may change"
    for before, after in zip_longest(_outside(old), _outside(new)):
        if before != after:
            line = before or after or b""
            first = one_line(line.decode(errors="replace"), 80)
            return f"it changed outside its EVOLVE-BLOCK markers, first at {first!r}"
    return None


def may_change(text: str, position: int) -> bool:
    """A quick look, for choosing what to edit. `violation` has the last word."""
    last_start = text.rfind(START, 0, position)
    last_end = text.rfind(END, 0, position)
    return last_start > last_end or START not in text


def _has_block(content: bytes) -> bool:
    markers = map(MARKER.search, content.splitlines())
    return any(marker[1] == b"START" for marker in markers if marker)


def _outside(content: bytes) -> list[bytes]:
    """The markers and the lines around the blocks. Line endings and blank space at the end don't count."""
    kept = []
    inside = False
    for line in content.rstrip().splitlines():
        marker = MARKER.search(line)
        if marker or not inside:
            kept.append(line)
        if marker:
            inside = marker[1] == b"START"
    return kept
