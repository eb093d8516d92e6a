"""What a command printed. It can be 64 MB, so no more than a piece of it is ever text at one time."""

import re
from collections.abc import Iterator

from sapwood.execution.sandbox import Outcome
from sapwood.task.secrets import Secrets

ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\(.)|\ufeff")
LINE_END = re.compile(r"[\r\n]")
LINE_END_BYTES = re.compile(rb"[\r\n]")
JSON_START = re.compile(rb"\s{0,100}\{")
PIECE_BYTES = 250_000
# Read on both sides of a cut and then dropped, so that a secret which lies across it is still recognised.
MARGIN_BYTES = 8_000


def text_of(output: bytes) -> str:
    """Decoded, without colour codes and other terminal escapes."""
    return ESCAPES.sub("", output.decode(errors="replace"))


def lines_of(output: bytes) -> Iterator[str]:
    """Each line, without colour codes. Of a very long one that is not JSON, only the two ends."""
    start = 0
    while start < len(output):
        end = _last_line_end(output, start, start + PIECE_BYTES)
        if end is None:
            end = _next_line_end(output, start)
            yield _single_line(output, start, end)
        else:
            lines = LINE_END.split(text_of(output[start:end]))
            yield from filter(None, lines)
        start = end + 1


def _last_line_end(output: bytes, start: int, limit: int) -> int | None:
    end = max(output.rfind(b"\n", start, limit), output.rfind(b"\r", start, limit))
    if end < 0:
        return None
    return end


def _next_line_end(output: bytes, start: int) -> int:
    if found := LINE_END_BYTES.search(output, start):
        return found.start()
    return len(output)


def _single_line(output: bytes, start: int, end: int) -> str:
    if end - start <= PIECE_BYTES or JSON_START.match(output, start):
        return text_of(output[start:end])
    head = output[start : start + PIECE_BYTES // 2]
    tail = output[end - PIECE_BYTES // 2 : end]
    return text_of(head + b" ... " + tail)


def excerpt(output: bytes, limit: int, secrets: Secrets) -> str:
    """The head and the longer tail, in about `limit` characters, with no secret in them."""
    if len(output) <= limit + 2 * MARGIN_BYTES:
        return secrets.redact(text_of(output))
    head_bytes = limit // 3
    tail_bytes = limit - head_bytes
    head = secrets.redact(text_of(output[: head_bytes + MARGIN_BYTES]))
    tail = secrets.redact(text_of(output[-tail_bytes - MARGIN_BYTES :]))
    # Colour codes can leave little text, and the score at the very end must survive that.
    head_end = max(len(head) - MARGIN_BYTES, len(head) // 2)
    tail_start = min(MARGIN_BYTES, len(tail) // 2)
    return f"{head[:head_end]}\n[... about {len(output) - limit:,} characters cut ...]\n{tail[tail_start:]}"


def log_of(outcome: Outcome, limit: int, secrets: Secrets) -> str:
    """An excerpt of each stream, one after the other."""
    log = ""
    for stream in (outcome.out, outcome.err):
        if not stream:
            continue
        part = excerpt(stream, limit, secrets)
        if not part.endswith("\n"):
            part += "\n"
        log += part
    return log
