"""Training data, read and checked."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ValidationError, model_validator

from sapwood.text import one_line


def _arguments(given: Any) -> Any:
    return json.loads(given.strip() or "{}", strict=False) if isinstance(given, str) else given


def _text(given: Any) -> Any:
    if isinstance(given, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in given):
        return "".join(part["text"] for part in given)
    return "" if given is None else given


class Function(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any], BeforeValidator(_arguments)] = {}


class ToolCall(BaseModel):
    id: str = ""
    type: Literal["function"] = "function"
    function: Function


class Said(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_text)] = ""
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    weight: Literal[0, 1] = 1


class TrainingLine(BaseModel):
    messages: list[Said]
    tools: list[dict[str, Any]] | None = None
    meta: dict[str, Any] = {}

    @model_validator(mode="after")
    def _teaches(self) -> Self:
        if not any(each.role == "assistant" and each.weight for each in self.messages[1:]):
            raise ValueError("no assistant message that follows a prompt has weight 1")
        return self


def read(paths: list[Path], skip: Callable[[str, str], None]) -> Iterator[tuple[str, TrainingLine]]:
    """Each good line, with its place. `skip` hears of the others."""
    for path in paths:
        with path.open("rb") as file:
            for number, text in enumerate(file, 1):
                try:
                    if text.strip():
                        yield f"{path}, line {number}", TrainingLine.model_validate_json(text.strip())
                except ValidationError as error:
                    skip(f"{path}, line {number}", _cause(error))


def _cause(error: ValidationError) -> str:
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ").replace("at line 1 column", "at column")
    return one_line(f"{'.'.join(map(str, first['loc']))}: {cause}".removeprefix(": "), 200)
