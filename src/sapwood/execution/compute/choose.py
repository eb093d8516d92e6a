"""Pick the machines that a task asks for."""

import os
from importlib.util import find_spec

from sapwood.errors import UsageError
from sapwood.execution.compute.gpus import VISIBLE, visible_gpus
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
    gpus, each = visible_gpus(), task.resources.gpus
    if each is None:
        each = len(gpus) and max(1, len(gpus) // task.search.parallel)
    elif each > len(gpus):
        source = f"{VISIBLE} names" if VISIBLE in os.environ else "nvidia-smi lists"
        raise UsageError(f"Each attempt asks for {count(each, 'GPU')}, but {source} {len(gpus)}. Lower --gpus.")
    return Machines(sandbox, gpus, each)


def require_ray() -> None:
    if not find_spec("ray"):
        raise UsageError(
            '--ray needs the ray extra. In Sapwood\'s folder, run `pip install ".[ray]"` or `make install EXTRAS=ray`.'
        )
