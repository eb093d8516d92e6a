"""What a command printed. It can be 64 MB, so no more than a piece of it is ever text at one time."""

import re
from collections.abc import Iterator

from sapwood.execution.sandbox import Outcome
from sapwood.task.secrets import Secrets

ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\(.)|\ufeff")
LINE_END = re.compile(rb"[\r\n]")
JSON_START = re.compile(rb"\s{0,100}\{")
PIECE_BYTES = 250_000
# Read on both sides of a cut and then dropped, so that a secret which lies across it is still recognised.
MARGIN_BYTES = 8_000


def plain(output: str) -> str:
    return ESCAPES.sub("", output)


def text_of(output: bytes) -> str:
    return plain(output.decode(errors="replace"))


def lines_of(output: bytes) -> Iterator[str]:
    """Each line, without colour codes. Of a very long one that is not JSON, only the two ends."""
    start = 0
    while start < len(output):
        limit = start + PIECE_BYTES
        end = max(output.rfind(b"\n", start, limit), output.rfind(b"\r", start, limit))
        if end >= 0:
            yield from filter(None, re.split(r"[\r\n]", text_of(output[start:end])))
        else:
            found = LINE_END.search(output, start)
            end = found.start() if found else len(output)
            if end <= limit or JSON_START.match(output, start):
                yield text_of(output[start:end])
            else:
                yield text_of(
                    output[start : start + PIECE_BYTES // 2] + b" ... " + output[end - PIECE_BYTES // 2 : end]
                )
        start = end + 1


def excerpt(output: bytes, limit: int, secrets: Secrets) -> str:
    """The head and the longer tail, in about `limit` characters, with no secret in them."""
    if len(output) <= limit + 2 * MARGIN_BYTES:
        return secrets.redact(text_of(output))
    head_bytes = limit // 3
    tail_bytes = limit - head_bytes
    head = secrets.redact(text_of(output[: head_bytes + MARGIN_BYTES]))
    tail = secrets.redact(text_of(output[-tail_bytes - MARGIN_BYTES :]))
    # Colour codes can leave little text, and the score at the very end must survive that.
    head = head[: max(len(head) - MARGIN_BYTES, len(head) // 2)]
    tail = tail[min(MARGIN_BYTES, len(tail) // 2) :]
    return f"{head}\n[... about {len(output) - limit:,} characters cut ...]\n{tail}"


def log_of(outcome: Outcome, limit: int, secrets: Secrets) -> str:
    """An excerpt of each stream, one after the other."""
    parts = [excerpt(stream, limit, secrets) for stream in (outcome.out, outcome.err) if stream]
    return "".join(part if part.endswith("\n") else f"{part}\n" for part in parts)
