"""The `read` tool, which every role has."""

from sapwood.agents.interfaces import Files
from sapwood.text import clip

READ_CHARACTERS = 24_000


async def read(files: Files, path: str, line: int = 1) -> str:
    """Read a file, or list a folder."""
    lines = files.read(path).splitlines(keepends=True)
    first = max(line, 1)
    shown: list[str] = []
    room = READ_CHARACTERS
    for number, text in enumerate(lines[first - 1 :], first):
        room -= len(text)
        if room < 0 and shown:
            return f"{''.join(shown)}[{len(lines)} lines in all; read on from line {number}]"
        shown.append(clip(text, READ_CHARACTERS))
    return "".join(shown) or "(nothing there)"
