"""Read what an MCP search tool returns. MCP gives results no shape, so this takes JSON at any depth, and plain text."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from mcp.types import ContentBlock, EmbeddedResource, ResourceLink

from sapwood.text import one_line

LINK_KEYS = ("url", "link", "uri", "href", "source", "path", "id")
TITLE_KEYS = ("title", "name")
LABEL_KEYS = (*LINK_KEYS, *TITLE_KEYS, "metadata")
MAX_LINK_CHARACTERS = 2000
MAX_TITLE_CHARACTERS = 200


class SearchResult(NamedTuple):
    link: str
    title: str
    text: str


def block_data(block: ContentBlock) -> object:
    """A block as the text or the JSON object that `results_in` reads."""
    if isinstance(block, EmbeddedResource):
        return {"uri": str(block.resource.uri), "text": getattr(block.resource, "text", "")}
    if isinstance(block, ResourceLink):
        return {"uri": str(block.uri), "title": block.title or block.name, "text": block.description}
    return getattr(block, "text", None)


def results_in(data: object, query: str) -> Iterator[SearchResult]:
    """An echo of the query is left out, since it would let a model quote itself."""
    if isinstance(data, str) and data.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            data = json.loads(data)
    if isinstance(data, str):
        if data != query:
            yield SearchResult("", "", data)
    elif isinstance(data, list):
        for item in data:
            yield from results_in(item, query)
    elif isinstance(data, dict) and len(data) == 1:
        # A wrapper, such as {"results": [...]}.
        yield from results_in(list(data.values()), query)
    elif isinstance(data, dict):
        yield from _results_in_object(data, query)


def _results_in_object(data: dict[str, Any], query: str) -> Iterator[SearchResult]:
    """The object's own text, then the objects inside it, which take its link if they have none."""
    labels = data
    if isinstance(data.get("metadata"), dict):
        labels = data["metadata"] | data
    link = one_line(_first_string(labels, LINK_KEYS), MAX_LINK_CHARACTERS)
    title = _first_string(labels, TITLE_KEYS)

    values = _content_values(data)
    texts = [value for value in values if isinstance(value, str) and value != query]
    body = "\n".join(texts) or title
    if body:
        yield SearchResult(link, one_line(title, MAX_TITLE_CHARACTERS), body)
    objects = [value for value in values if isinstance(value, dict)]
    for inner in results_in(objects, query):
        yield SearchResult(inner.link or link, inner.title, inner.text)


def _first_string(data: dict[str, Any], keys: tuple[str, ...]) -> str:
    for key in keys:
        value = data.get(key)
        if isinstance(value, str):
            return value
    return ""


def _content_values(data: dict[str, Any]) -> list[object]:
    """All the values but the labels, with lists spread out."""
    values: list[object] = []
    for key, value in data.items():
        if key in LABEL_KEYS:
            continue
        if isinstance(value, list):
            values += value
        else:
            values.append(value)
    return values
