"""Read what an MCP search tool returns."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp.types import ContentBlock, EmbeddedResource, ResourceLink

from sapwood.text import one_line

LINK_KEYS, TITLE_KEYS = ("url", "link", "uri", "href", "source", "path", "id"), ("title", "name")


def _content(block: ContentBlock) -> Any:
    if isinstance(block, EmbeddedResource):
        return {"uri": str(block.resource.uri), "text": getattr(block.resource, "text", "")}
    if isinstance(block, ResourceLink):
        return {"uri": str(block.uri), "title": block.title or block.name, "text": block.description}
    return getattr(block, "text", None)


def _records(data: Any, query: str) -> Iterator[tuple[str, str, str]]:
    """Link, title and text. MCP gives results no shape, so this takes JSON records at any depth, and plain text."""
    if isinstance(data, str) and data.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            data = json.loads(data)
    if isinstance(data, str):
        yield from [("", "", data)] * (data != query)
    elif isinstance(data, list):
        yield from (record for each in data for record in _records(each, query))
    elif isinstance(data, dict) and len(data) == 1:
        yield from _records([*data.values()], query)
    elif isinstance(data, dict):
        labels = {**(data["metadata"] if isinstance(data.get("metadata"), dict) else {}), **data}
        link, title = (
            next((labels[k] for k in keys if isinstance(labels.get(k), str)), "") for keys in (LINK_KEYS, TITLE_KEYS)
        )
        values = [value for key, value in data.items() if key not in (*LINK_KEYS, *TITLE_KEYS, "metadata")]
        parts = [part for value in values for part in (value if isinstance(value, list) else [value])]
        # An echo of the query would let a model quote itself.
        if body := "\n".join(part for part in parts if isinstance(part, str) and part != query) or title:
            yield one_line(link, 2000), one_line(title, 200), body
        for its_link, its_title, text in _records([part for part in parts if isinstance(part, dict)], query):
            yield its_link or one_line(link, 2000), its_title, text
