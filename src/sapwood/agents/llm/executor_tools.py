"""The tools of a model as executor."""

from sapwood.agents.interfaces import AttemptWorkspace
from sapwood.agents.llm.read_tool import reader
from sapwood.models.errors import RefusedError
from sapwood.models.tools import OUTPUT_CHARACTERS, Tool
from sapwood.text import clip

CHANGING_TOOLS = ("shell", "edit")


def tools_for(bench: AttemptWorkspace) -> dict[str, Tool]:
    async def shell(command: str) -> str:
        printed = await bench.run(command)
        output = clip(printed.stdout + printed.stderr, OUTPUT_CHARACTERS).rstrip()
        return f"{output}\n[{printed.trouble}]".strip() if printed.trouble else output or "(no output)"

    async def edit(path: str, new: str, old: str = "") -> str:
        if old:
            text = bench.read(path)
            if "\r\n" in text and "\r" not in old + new:
                old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
            if (found := text.count(old)) != 1:
                raise RefusedError(f"`old` must occur exactly once in {path}, but occurs {found} times.")
            new = text.replace(old, new)
        bench.write(path, new)
        return "Done."

    async def evaluate() -> str:
        return (await bench.evaluate()).text

    return {
        "shell": Tool("Run a command at the repository's root.", shell, {"command": str}),
        "read": reader(bench),
        "edit": Tool(
            "Replace the one occurrence of old with new. Without old, write the whole file.",
            edit,
            {"path": str, "new": str},
            {"old": str},
        ),
        "evaluate": Tool("Score the files on dev. Uses a round.", evaluate),
    }
