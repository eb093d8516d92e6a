"""The lines of a file of training data, in OpenAI chat form, read and checked."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ValidationError, model_validator

from sapwood.text import one_line

PROBLEM_CHARACTERS = 200


def _parse_arguments(arguments: Any) -> Any:
    """The chat form holds them as JSON text, and templates expect an object."""
    if isinstance(arguments, str):
        return json.loads(arguments.strip() or "{}", strict=False)
    return arguments


def _as_plain_text(content: Any) -> Any:
    """Content may also be null, or a list of text parts."""
    if content is None:
        return ""
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        return "".join(part["text"] for part in content)
    return content


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


class Function(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any], BeforeValidator(_parse_arguments)] = {}


class ToolCall(BaseModel):
    id: str = ""
    type: Literal["function"] = "function"
    function: Function


class ChatMessage(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_as_plain_text)] = ""
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    weight: Literal[0, 1] = 1


class TrainingLine(BaseModel):
    messages: list[ChatMessage]
    tools: list[dict[str, Any]] | None = None
    meta: dict[str, Any] = {}

    @model_validator(mode="after")
    def _require_weighted_reply(self) -> Self:
        if not any(message.role == "assistant" and message.weight for message in self.messages[1:]):
            raise ValueError("no assistant message that follows a prompt has weight 1")
        return self


def read_lines(paths: list[Path], skip: Callable[[str, str], None]) -> Iterator[tuple[str, TrainingLine]]:
    """Each good line, with its place. `skip` is given the place of each other line, and what is wrong with it."""
    for path in paths:
        with path.open("rb") as file:
            for number, raw in enumerate(file, 1):
                text = raw.strip()
                if not text:
                    continue
                place = f"{path}, line {number}"
                try:
                    line = TrainingLine.model_validate_json(text)
                except ValidationError as error:
                    skip(place, first_problem(error))
                else:
                    yield place, line


def first_problem(error: ValidationError) -> str:
    """Pydantic's first complaint, in one line."""
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ")
    # Pydantic sees one line at a time, so to it each is line 1.
    problem = problem.replace("at line 1 column", "at column")
    if field := ".".join(map(str, first["loc"])):
        problem = f"{field}: {problem}"
    return one_line(problem, PROBLEM_CHARACTERS)
