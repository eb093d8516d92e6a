"""What a training is asked to do, checked before any model is loaded."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from sapwood.errors import UsageError
from sapwood.models.local import DEFAULT_MODEL
from sapwood.task.schema import Count, Positive, Section, Text
from sapwood.training.finetune.data import first_problem

# In the output folder: the identity of the plan that is being trained there.
PLAN_FILE = "training.json"
# The file that makes a folder an adapter.
ADAPTER_FILE = "adapter_config.json"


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
        identity = self.model_dump(exclude={"data", "mix", "validation", "output", "epochs", "steps", "save_every"})
        identity["data"] = [_digest(path) for path in self.data]
        identity["mix"] = [_digest(path) for path in self.mix]
        return identity


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plan_of(
    data: list[Path], mix: list[Path], validation: list[Path], output: Path, settings: Mapping[str, object]
) -> TrainingPlan:
    """`settings` are the plan's other fields, where None means the default."""
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    model = str(given.pop("model", "")).removeprefix("local:")
    if model:
        given["model"] = _base_model(model)
    if "mix_ratio" in given and not mix:
        raise UsageError("mix_ratio needs data to mix in. Name it with --mix FILE.")
    for path in data + mix + validation:
        if not path.is_file():
            raise UsageError(f"There is no file {path}. `sapwood export` writes training data.")
    try:
        plan = TrainingPlan(data=data, mix=mix, validation=validation, output=output, **given)
    except ValidationError as error:
        raise UsageError(first_problem(error)) from None
    _check_output(plan)
    return plan


def _base_model(name: str) -> str:
    folder = Path(name).expanduser()
    if (folder / ADAPTER_FILE).is_file():
        raise UsageError(f"{folder} is an adapter. Name its base model, and give the data of both generations.")
    if folder.is_dir():
        # The adapter names its base, and must find it from any folder.
        return str(folder.resolve())
    if name == "local":
        return DEFAULT_MODEL
    return name


def _check_output(plan: TrainingPlan) -> None:
    """The folder must be new, empty, or hold an earlier part of this same training."""
    output = plan.output
    if (output / PLAN_FILE).is_file():
        earlier = json.loads((output / PLAN_FILE).read_text())
        changed = [name for name, value in plan.identity().items() if earlier.get(name) != value]
        if changed:
            raise UsageError(f"{output} holds a training with another {', '.join(changed)}. Name a new folder.")
    elif output.exists():
        is_empty_folder = output.is_dir() and not any(output.iterdir())
        if not is_empty_folder:
            raise UsageError(f"{output} holds something other than a training. Name a new or empty folder.")
