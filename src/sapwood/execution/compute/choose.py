"""Pick the machines that a task asks for."""

import os
from importlib.util import find_spec

from sapwood.errors import UsageError
from sapwood.execution.compute.gpus import VISIBLE_DEVICES, visible_gpus
from sapwood.execution.compute.machines import Machines
from sapwood.execution.sandbox import Permissions, Sandbox
from sapwood.task.schema import Task
from sapwood.text import count


async def open_machines(task: Task, sandbox: Sandbox, widest: Permissions | None = None) -> Machines:
    """`widest` names all that commands will borrow and read, which every node of a cluster must have."""
    if task.resources.ray:
        require_ray()
        from sapwood.execution.compute.ray.driver import open_cluster

        return await open_cluster(task, sandbox, widest)
    gpus = visible_gpus()
    return Machines(sandbox, gpus, _gpus_per_attempt(task, len(gpus)))


def _gpus_per_attempt(task: Task, available: int) -> int:
    """What the task asks for, or else an even share."""
    wanted = task.resources.gpus
    if wanted is None:
        if not available:
            return 0
        return max(1, available // task.search.parallel)
    if wanted > available:
        source = f"{VISIBLE_DEVICES} names" if VISIBLE_DEVICES in os.environ else "nvidia-smi lists"
        raise UsageError(f"Each attempt asks for {count(wanted, 'GPU')}, but {source} {available}. Lower --gpus.")
    return wanted


def require_ray() -> None:
    if not find_spec("ray"):
        raise UsageError(
            '--ray needs the ray extra. In Sapwood\'s folder, run `pip install ".[ray]"` or `make install EXTRAS=ray`.'
        )
