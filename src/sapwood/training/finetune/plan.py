"""What a training is asked to do, and its data, checked before any model is loaded."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from sapwood.errors import UsageError
from sapwood.models.local import DEFAULT_MODEL
from sapwood.task.schema import Count, Positive, Section, Text
from sapwood.training.finetune.data import _cause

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
