"""The `read` tool, which every role has."""

from sapwood.agents.interfaces import Files
from sapwood.models.tools import Tool
from sapwood.text import clip

READ_CHARACTERS = 24_000


def reader(files: Files) -> Tool:
    async def read(path: str, line: int = 1) -> str:
        lines = files.read(path).splitlines(keepends=True)
        shown: list[str] = []
        room = READ_CHARACTERS
        for number, text in enumerate(lines[max(line, 1) - 1 :], max(line, 1)):
            if (room := room - len(text)) < 0 and shown:
                return f"{''.join(shown)}[{len(lines)} lines in all; read on from line {number}]"
            shown.append(clip(text, READ_CHARACTERS))
        return "".join(shown) or "(nothing there)"

    return Tool("Read a file, or list a folder.", read, {"path": str}, {"line": int})
