"""What a training is asked to do, and its data, checked before any model is loaded."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from sapwood.errors import UsageError
from sapwood.models.local import DEFAULT_MODEL
from sapwood.task.schema import Count, Positive, Section, Text
from sapwood.text import one_line

STATE = "training.json"


class TrainingPlan(Section):
    data: list[Path]
    mix: list[Path]
    validation: list[Path]
    output: Path
    model: Text = DEFAULT_MODEL
    mix_ratio: Annotated[float, Field(ge=0, le=0.99)] = 0.25
    epochs: Positive = 2
    steps: Count | None = None
    batch: Count = 8
    learning_rate: Positive = 2e-4
    rank: Count = 16
    max_length: Count | None = None
    save_every: Count = 20
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a training to go on. Its length may grow."""
        found = self.model_dump(exclude={"data", "mix", "validation", "output", "epochs", "steps", "save_every"})
        return found | {"data": list(map(_digest, self.data)), "mix": list(map(_digest, self.mix))}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plan_of(
    data: list[Path], mix: list[Path], validation: list[Path], output: Path, settings: Mapping[str, object]
) -> TrainingPlan:
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if name := str(given.pop("model", "")).removeprefix("local:"):
        folder = Path(name).expanduser()
        if (folder / "adapter_config.json").is_file():
            raise UsageError(f"{folder} is an adapter. Name its base model, and give the data of both generations.")
        # The adapter names its base, and must find it from any folder.
        given["model"] = str(folder.resolve()) if folder.is_dir() else DEFAULT_MODEL if name == "local" else name
    if "mix_ratio" in given and not mix:
        raise UsageError("mix_ratio needs data to mix in. Name it with --mix FILE.")
    for path in data + mix + validation:
        if not path.is_file():
            raise UsageError(f"There is no file {path}. `sapwood export` writes training data.")
    try:
        plan = TrainingPlan(data=data, mix=mix, validation=validation, output=output, **given)
    except ValidationError as error:
        raise UsageError(_cause(error)) from None
    if (output / STATE).is_file():
        before = json.loads((output / STATE).read_text())
        if changed := [name for name, value in plan.identity().items() if before.get(name) != value]:
            raise UsageError(f"{output} holds a training with another {', '.join(changed)}. Name a new folder.")
    elif output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UsageError(f"{output} holds something other than a training. Name a new or empty folder.")
    return plan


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
