"""Refuse tools that run at the provider: through them, a sandboxed command could reach the web."""

from collections.abc import Iterator
from typing import Any

from sapwood.models.relay.messages import Json

# The kinds of tool that the command runs itself.
OWN_TOOLS = {"custom", "function", "namespace", "tool_search", "local_shell", "apply_patch"}


def refuse_hosted_tools(request: Json) -> None:
    """Raises ValueError if the request offers one."""
    if hosted := set(_tool_kinds(request)) - OWN_TOOLS:
        raise ValueError(f"tools that run at the provider are not allowed: {', '.join(sorted(hosted))}")


def _tool_kinds(node: Json) -> Iterator[str]:
    """The type of each tool or server that a request offers, at any depth."""
    for tool in _objects_under(node, "tools") + _objects_under(node, "mcp_servers"):
        yield str(tool.get("type") or "custom")
        yield from _tool_kinds(tool)
    # An item of the input is no tool, but may offer some.
    for item in _objects_under(node, "input"):
        yield from _tool_kinds(item)


def _objects_under(node: Any, name: str) -> list[Json]:
    if not isinstance(node, dict) or not isinstance(node.get(name), list):
        return []
    return [each for each in node[name] if isinstance(each, dict)]
