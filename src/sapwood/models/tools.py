'''Tools for models. A tool is a typed async function that returns text:

    async def read(path: str, line: int = 1) -> str:
        """Read a file, or list a folder."""

The model is sent its name, its docstring word for word, and its parameters, of which those without a default are
required. Keep them short, since each request repeats them. To tell the model why a call can't be done, raise
`RefusedError`.
'''

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pydantic_ai.tools import ToolDefinition

from sapwood.models.conversation import Message, last_object
from sapwood.models.errors import RefusedError

logger = logging.getLogger(__name__)

ToolFunction = Callable[..., Awaitable[str]]
# How much of a command's output, a diff or a log a tool returns.
OUTPUT_CHARACTERS = 6_000
# The types that a tool's parameters may have.
JSON_TYPES = {str: "string", int: "integer"}
# pydantic_ai puts arguments that it can't parse under this key.
INVALID_JSON = "INVALID_JSON"


@dataclass(frozen=True)
class Tool:
    """A function, and what a model is told of it. `tools_from` makes these."""

    description: str
    run: ToolFunction
    parameters: Mapping[str, type]
    required: tuple[str, ...]

    def schema(self) -> dict[str, Any]:
        properties = {name: {"type": JSON_TYPES[kind]} for name, kind in self.parameters.items()}
        return {"type": "object", "properties": properties, "required": list(self.required)}


def tools_from(functions: Iterable[ToolFunction], *context: object) -> dict[str, Tool]:
    """The functions as tools, by name. `context` fills the first parameters of each, unseen by the model."""
    return {function.__name__: _tool_from(function, context) for function in functions}


def _tool_from(function: ToolFunction, context: tuple[object, ...]) -> Tool:
    run = partial(function, *context)
    parameters = {}
    required = []
    for name, parameter in inspect.signature(run, eval_str=True).parameters.items():
        if parameter.annotation not in JSON_TYPES:
            raise TypeError(f"The parameter {name} of the tool {function.__name__} must be a str or an int.")
        parameters[name] = parameter.annotation
        if parameter.default is parameter.empty:
            required.append(name)
    return Tool(inspect.getdoc(function) or "", run, parameters, tuple(required))


def definitions(tools: Mapping[str, Tool]) -> list[ToolDefinition]:
    return [define(name, tool.description, tool.schema()) for name, tool in tools.items()]


def define(name: str, description: str, schema: dict[str, Any]) -> ToolDefinition:
    return ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)


def whole_object(text: str) -> dict[str, Any] | None:
    """The JSON object in a reply or in a call's arguments. None if there is none, or it is broken."""
    found = last_object(text)
    if found is None or INVALID_JSON in found:
        return None
    return found


class ToolResult(NamedTuple):
    text: str
    # Whether the call was not carried out. It is stored with the text, for the export.
    refused: bool = False


async def answer(tools: Mapping[str, Tool], call: Message) -> ToolResult:
    """The result of a call, or what was wrong with it, so that the model can repair it."""
    name = call["function"]["name"]
    try:
        if name not in tools:
            raise RefusedError(f"there is no tool {name!r}. Use {', '.join(tools)}.")
        arguments = _checked_arguments(name, tools[name], call["function"]["arguments"])
        result = ToolResult(await tools[name].run(**arguments))
    except RefusedError as refusal:
        result = ToolResult(f"Error: {refusal}", refused=True)
    logger.debug("tool %r gave %d characters", name, len(result.text))
    return result


def _checked_arguments(name: str, tool: Tool, text: str) -> dict[str, Any]:
    """Unknown arguments are ignored, and null for an optional one leaves its default."""
    given = whole_object(text) if text.strip() else {}
    if given is None:
        raise RefusedError("the arguments are not a whole JSON object. If they were cut off, make a smaller call.")
    arguments = {}
    for key, kind in tool.parameters.items():
        value = given.get(key)
        # Not isinstance, to which a bool is an int.
        if type(value) is kind:
            arguments[key] = value
        elif key in tool.required or value is not None:
            raise RefusedError(f"{name} needs {key}, as a JSON {JSON_TYPES[kind]}.")
    return arguments
