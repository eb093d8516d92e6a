"""Tools for models: terse definitions, since each request repeats them, and checked calls."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.tools import ToolDefinition

from sapwood.models.conversation import Message, last_object
from sapwood.models.errors import RefusedError

OUTPUT_CHARACTERS = 6_000
JSON_TYPES = {str: "string", int: "integer"}


@dataclass(frozen=True)
class Tool:
    description: str
    run: Callable[..., Awaitable[str]]
    required: Mapping[str, type] = field(default_factory=dict)
    optional: Mapping[str, type] = field(default_factory=dict)


def definitions(tools: Mapping[str, Tool]) -> list[ToolDefinition]:
    return [
        define(name, tool.description, shape({**tool.required, **tool.optional}, list(tool.required)))
        for name, tool in tools.items()
    ]


def define(name: str, description: str, schema: dict[str, Any]) -> ToolDefinition:
    return ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)


def shape(properties: Mapping[str, Any], required: list[str] | None = None) -> dict[str, Any]:
    typed = {name: {"type": JSON_TYPES[kind]} if isinstance(kind, type) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(typed) if required is None else required}


async def answer(tools: Mapping[str, Tool], call: Message) -> str:
    """The result of a call, or what was wrong with it, so that the model can repair it."""
    name, text = call["function"]["name"], call["function"]["arguments"]
    if name not in tools:
        return f"Error: there is no tool {name!r}. Use {', '.join(tools)}."
    tool, given = tools[name], last_object(text if text.strip() else "{}")
    if given is None or "INVALID_JSON" in given:
        return "Error: the arguments are not a whole JSON object. If they were cut off, make a smaller call."
    arguments = {}
    for key, kind in {**tool.required, **tool.optional}.items():
        if type(value := given.get(key)) is kind:
            arguments[key] = value
        elif key in tool.required or value is not None:
            return f"Error: {name} needs {key}, as a JSON {JSON_TYPES[kind]}."
    try:
        return await tool.run(**arguments)
    except RefusedError as refusal:
        return f"Error: {refusal}"
