"""Refuse tools that run at the provider."""

from collections.abc import Iterator
from typing import Any

from sapwood.models.relay.messages import (
    Json,
)

# Any other kind of tool runs at the provider, and could reach the web from there.
OWN_TOOLS = {"custom", "function", "namespace", "tool_search", "local_shell", "apply_patch"}


def refuse_hosted_tools(request: Json) -> None:
    if hosted := set(_tool_kinds(request)) - OWN_TOOLS:
        raise ValueError(f"tools that run at the provider are not allowed: {', '.join(sorted(hosted))}")


def _tool_kinds(node: Any, *, listed: bool = False) -> Iterator[str]:
    """The type of each tool or server that a request offers, at any depth."""
    if isinstance(node, dict):
        if listed:
            yield str(node.get("type") or "custom")
        for name in ("tools", "mcp_servers", "input"):
            for each in node[name] if isinstance(node.get(name), list) else ():
                yield from _tool_kinds(each, listed=name != "input")
