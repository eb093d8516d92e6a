"""From a comparison's lists to its runs: one for each seed, task and arm."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

from sapwood.commands.demo import example_repository
from sapwood.engine.project import find_project
from sapwood.errors import UsageError
from sapwood.examples import EXAMPLES
from sapwood.execution.project import Project
from sapwood.store.run_kind import batch_id
from sapwood.store.runs import Runs
from sapwood.task.load import PROVIDERS, TASK_FILE, build_task

Settings = Mapping[str, Any]
DEFAULT_POLICIES = ("auto", "mcts", "linear")
MAX_RUNS = 10_000


@dataclass(frozen=True)
class Cell:
    task: str
    arm: str
    project: Project
    # The run's id follows from all that defines it, so a comparison needs no record of its own.
    run: str


def plan_arms(
    policies: Sequence[str],
    models: Sequence[str],
    agents: Sequence[str],
    alphas: Sequence[float | str],
    without: Sequence[str],
    base_url: str | None,
) -> dict[str, Settings]:
    """Each policy with each model or agent, and beside each of those its ablations."""
    # Beside a server's own models, a provider's model and its key must not go to that server.
    served = [model for model in models if model.partition(":")[0] not in PROVIDERS] or models
    casts: dict[str, Settings] = {agent: {"agent": agent} for agent in agents}
    casts = {model: {"model": model, "base_url": base_url if model in served else None} for model in models} | casts
    if not policies:
        policies = ["mcts"] if alphas else [""] if without or len(casts) > 1 else DEFAULT_POLICIES
    if alphas and "mcts" not in policies:
        raise UsageError("alpha is a setting of the mcts policy. Add mcts to the policies, or remove alpha.")
    arms: dict[str, Settings] = {}
    for policy in policies:
        variants: dict[str, Settings] = {"": {}} | {f"no {part}": {part: False} for part in without}
        variants |= {f"alpha {alpha}": {"alpha": alpha} for alpha in alphas if policy == "mcts"}
        for who, cast in (casts or {"": {"base_url": base_url}}).items():
            for variant, change in variants.items():
                label = ", ".join(filter(None, (policy, who * (len(casts) > 1), variant))) or "as set"
                arms[label] = {"policy": policy or None, **cast, **change}
    return arms


def plan_cells(
    here: Path, name: str, tasks: Sequence[str], arms: Mapping[str, Settings], seeds: Sequence[int], shared: Settings
) -> list[Cell]:
    """Seed by seed, so that a comparison which is stopped early is still balanced."""
    tasks = tasks or [TASK_FILE if (here / TASK_FILE).exists() else "."]
    if not 0 < len(tasks) * len(arms) * len(seeds) <= MAX_RUNS:
        raise UsageError(f"A comparison takes 1 to {MAX_RUNS:,} runs: its tasks times its arms times its seeds.")
    if varied := [key for key in ("policy", "alpha", "seed") if key in shared]:
        raise UsageError(f"A comparison varies {varied[0]}. Give policies, alphas and seeds as lists.")
    projects = {(task, arm): _project(here, task, {**shared, **arms[arm]}) for task in tasks for arm in arms}
    cells: dict[tuple[Path, str], Cell] = {}
    for seed, ((task, arm), project) in product(seeds, projects.items()):
        cell = seeded_cell(name, task, arm, project, seed)
        if (twin := cells.setdefault((project.repository.root, cell.run), cell)) is not cell:
            raise UsageError(f"{arm!r} on {task} is the same as {twin.arm!r} on {twin.task}. Remove one.")
    return list(cells.values())


def seeded_cell(name: str, task: str, arm: str, project: Project, seed: int) -> Cell:
    """Nobody watches such a run, so it waits for no approval."""
    seeded = build_task(project.task.model_dump(), {"seed": seed, "approve": "nothing"}, task)
    facts = json.dumps([name, project.folder, seeded.model_dump(exclude_defaults=True)], sort_keys=True)
    return Cell(task, arm, replace(project, task=seeded), batch_id(sha256(facts.encode()).hexdigest()[:12]))


def home(here: Path) -> Path:
    """Where plots and the examples' repositories are kept."""
    folder = Runs.around(here).scratch() / "compare"
    folder.mkdir(exist_ok=True)
    return folder


def _project(here: Path, task: str, settings: Settings) -> Project:
    path = here / Path(task).expanduser()
    if path.is_dir():
        return find_project(path.resolve(), None, settings)
    if path.exists():
        # As with `run --task`, a task file that lies in no repository is about this one.
        in_repository = any((folder / ".git").exists() for folder in path.resolve().parents)
        return find_project(path.resolve().parent if in_repository else here, path, settings)
    if task not in EXAMPLES:
        raise UsageError(f"{task!r} is not a task file, a folder or a bundled example ({', '.join(EXAMPLES)}).")
    folder = home(here) / task
    if not folder.exists():
        with (
            Runs.around(here).temporary() as drafts,
            example_repository(task, drafts / task, {}, lambda _: None) as draft,
        ):
            draft.rename(folder)
    project = find_project(folder, None, settings)
    return project if project.task.executor.label else find_project(folder, None, {**settings, "agent": "tune"})
