"""The tools of a model as executor. To add one, write a function here under `@executor_tool`.

Its first parameter is the attempt's workspace. The model is sent the others and the docstring, as models/tools.py
describes, with the tools in the order in which they stand here.
"""

from collections.abc import Callable

from sapwood.agents.interfaces import AttemptWorkspace
from sapwood.agents.llm.read_tool import read
from sapwood.models.errors import RefusedError
from sapwood.models.tools import OUTPUT_CHARACTERS, Tool, ToolFunction, tools_from
from sapwood.text import clip

_FUNCTIONS: list[ToolFunction] = []
_REPLAYED: set[str] = set()


def executor_tool(*, replayed: bool) -> Callable[[ToolFunction], ToolFunction]:
    """Offer a function to the executor.

    A resume starts from the last round's files, and makes the later calls of each `replayed` tool again. So a tool
    that can change files must be replayed, and one that uses a round must not be.
    """

    def register(function: ToolFunction) -> ToolFunction:
        _FUNCTIONS.append(function)
        if replayed:
            _REPLAYED.add(function.__name__)
        return function

    return register


def tools_for(workspace: AttemptWorkspace) -> dict[str, Tool]:
    return tools_from(_FUNCTIONS, workspace)


def is_replayed(name: str) -> bool:
    return name in _REPLAYED


@executor_tool(replayed=True)
async def shell(workspace: AttemptWorkspace, command: str) -> str:
    """Run a command at the repository's root."""
    printed = await workspace.run(command)
    output = clip(printed.stdout + printed.stderr, OUTPUT_CHARACTERS).rstrip()
    if printed.trouble:
        return f"{output}\n[{printed.trouble}]".strip()
    return output or "(no output)"


executor_tool(replayed=False)(read)


@executor_tool(replayed=True)
async def edit(workspace: AttemptWorkspace, path: str, new: str, old: str = "") -> str:
    """Replace the one occurrence of old with new. Without old, write the whole file."""
    if not old:
        workspace.write(path, new)
        return "Done."
    text = workspace.read(path)
    needs_windows_line_ends = "\r\n" in text and "\r" not in old + new
    if needs_windows_line_ends:
        old = old.replace("\n", "\r\n")
        new = new.replace("\n", "\r\n")
    occurrences = text.count(old)
    if occurrences != 1:
        raise RefusedError(f"`old` must occur exactly once in {path}, but occurs {occurrences} times.")
    workspace.write(path, text.replace(old, new))
    return "Done."


@executor_tool(replayed=False)
async def evaluate(workspace: AttemptWorkspace) -> str:
    """Score the files on dev. Uses a round."""
    feedback = await workspace.evaluate()
    return feedback.text
