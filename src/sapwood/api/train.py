"""Fine-tune an adapter on training data."""

import importlib.util
import os
from collections.abc import Sequence

from sapwood.api.common import Place, Progress
from sapwood.api.export import _paths
from sapwood.errors import UsageError
from sapwood.store.record import Json


def train(
    data: Place | Sequence[Place],
    output: Place,
    *,
    mix: Place | Sequence[Place] = (),
    validation: Place | Sequence[Place] = (),
    progress: Progress = lambda _: None,
    **settings: object,
) -> Json:
    """Fine-tune an adapter into the folder `output`, or go on with the one there. See docs/training.md."""
    from sapwood.models.local.model import EXTRA
    from sapwood.training.finetune.plan import plan_of

    plan = plan_of(_paths(data), _paths(mix), _paths(validation), _paths(output)[0], settings)
    if missing := [package for package in (*EXTRA, "trl") if importlib.util.find_spec(package) is None]:
        raise UsageError(
            f"Training needs packages that are not installed ({', '.join(missing)}). "
            'In Sapwood\'s folder, run `pip install ".[train]"` or `make install EXTRAS=train`.'
        )
    # Read on import. TRL would otherwise report each training to the hub.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    from sapwood.training.finetune.train import fine_tune

    return fine_tune(plan, progress)
