"""Fine-tune an adapter on training data."""

import importlib.util
import os
from typing import TypedDict, Unpack

from sapwood.api.common import Place, Places, Progress, paths_of, silent
from sapwood.errors import UsageError
from sapwood.store.documents import Json


class TrainSettings(TypedDict, total=False):
    """The keys of `TrainingPlan` that have a default. `None` leaves it."""

    model: Place | None
    mix_ratio: float | str | None
    epochs: float | str | None
    steps: int | str | None
    batch: int | str | None
    learning_rate: float | str | None
    rank: int | str | None
    max_length: int | str | None
    save_every: int | str | None
    seed: int | str | None


def train(
    data: Places,
    output: Place,
    *,
    mix: Places = (),
    validation: Places = (),
    progress: Progress = silent,
    **settings: Unpack[TrainSettings],
) -> Json:
    """Fine-tune an adapter into the folder `output`, or go on with the one there. See docs/training.md."""
    from sapwood.models.local.model import EXTRA
    from sapwood.training.finetune.plan import plan_of

    plan = plan_of(paths_of(data), paths_of(mix), paths_of(validation), paths_of(output)[0], settings)
    missing = [package for package in (*EXTRA, "trl") if importlib.util.find_spec(package) is None]
    if missing:
        raise UsageError(
            f"Training needs packages that are not installed ({', '.join(missing)}). "
            'In Sapwood\'s folder, run `pip install ".[train]"` or `make install EXTRAS=train`.'
        )
    # Read on import. TRL would otherwise report each training to the hub.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    from sapwood.training.finetune.train import fine_tune

    return fine_tune(plan, progress)
