"""EVOLVE-BLOCK markers, which confine a file's changes to the lines between them."""

import re
from itertools import zip_longest

from sapwood.text import one_line

# After any language's comment sign. A sentence that merely mentions a marker is not one.
MARKER = re.compile(rb"(?:^|#|//)\W{0,200}EVOLVE-BLOCK-(START|END)")


def violation(old: bytes, new: bytes | None) -> str | None:
    """Why `new`, which is None for a deleted file, may not replace `old`. A file with no block is free."""
    if not any(match[1] == b"START" for match in map(MARKER.search, old.splitlines()) if match):
        return None
    if new is None:
        return "it was deleted, but only the lines inside its EVOLVE-BLOCK markers may change"
    for before, after in zip_longest(_outside(old), _outside(new)):
        if before != after:
            first = one_line((before or after or b"").decode(errors="replace"), 80)
            return f"it changed outside its EVOLVE-BLOCK markers, first at {first!r}"
    return None


def may_change(text: str, position: int) -> bool:
    """A quick look, for choosing what to edit. `violation` has the last word."""
    start, end = (text.rfind(f"EVOLVE-BLOCK-{word}", 0, position) for word in ("START", "END"))
    return start > end or "EVOLVE-BLOCK-START" not in text


def _outside(content: bytes) -> list[bytes]:
    """The markers and the lines around the blocks. Line endings and blank space at the end don't count."""
    kept, inside = [], False
    for text in content.rstrip().splitlines():
        marker = MARKER.search(text)
        if marker or not inside:
            kept.append(text)
        if marker:
            inside = marker[1] == b"START"
    return kept
