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
from sapwood.task.load import TASK_FILE, build_task, has_provider

Settings = Mapping[str, Any]
DEFAULT_POLICIES = ("auto", "mcts", "linear")
# In a list of policies, this is whichever the task sets.
TASK_POLICY = ""
VARIED_KEYS = ("policy", "alpha", "seed")
MAX_RUNS = 10_000
ID_DIGITS = 12


@dataclass(frozen=True)
class Cell:
    """One run of a comparison: a task, an arm and a seed."""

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
    """Each arm's settings, by its label: each policy with each model or agent, and beside those their ablations."""
    teams = _teams(models, agents, base_url)
    several_teams = len(teams) > 1
    if not policies:
        policies = _default_policies(varies_alpha=bool(alphas), varies_more=bool(without) or several_teams)
    if alphas and "mcts" not in policies:
        raise UsageError("alpha is a setting of the mcts policy. Add mcts to the policies, or remove alpha.")
    arms: dict[str, Settings] = {}
    for policy in policies:
        variants = _variants(policy, alphas, without)
        for team, variant in product(teams, variants):
            parts = (policy, team, variant) if several_teams else (policy, variant)
            label = ", ".join(filter(None, parts)) or "as set"
            arms[label] = {"policy": policy or None, **teams[team], **variants[variant]}
    return arms


def _teams(models: Sequence[str], agents: Sequence[str], base_url: str | None) -> dict[str, Settings]:
    """The settings that choose each model or agent. With neither, there is one team: the task's own."""
    # Beside a server's own models, a provider's model and its key must not go to that server.
    served = [model for model in models if not has_provider(model)] or models
    teams: dict[str, Settings] = {}
    for model in models:
        teams[model] = {"model": model, "base_url": base_url if model in served else None}
    for agent in agents:
        teams[agent] = {"agent": agent}
    return teams or {"": {"base_url": base_url}}


def _default_policies(*, varies_alpha: bool, varies_more: bool) -> Sequence[str]:
    """Policies are compared only where nothing else is."""
    if varies_alpha:
        return ["mcts"]
    if varies_more:
        return [TASK_POLICY]
    return DEFAULT_POLICIES


def _variants(policy: str, alphas: Sequence[float | str], without: Sequence[str]) -> dict[str, Settings]:
    """The policy as it is, which has no label, and each change to it."""
    variants: dict[str, Settings] = {"": {}}
    for part in without:
        variants[f"no {part}"] = {part: False}
    if policy == "mcts":
        for alpha in alphas:
            variants[f"alpha {alpha}"] = {"alpha": alpha}
    return variants


def plan_cells(
    here: Path, name: str, tasks: Sequence[str], arms: Mapping[str, Settings], seeds: Sequence[int], shared: Settings
) -> list[Cell]:
    """Seed by seed, so that a comparison which is stopped early is still balanced."""
    if not tasks:
        tasks = [TASK_FILE] if (here / TASK_FILE).exists() else ["."]
    if not 0 < len(tasks) * len(arms) * len(seeds) <= MAX_RUNS:
        raise UsageError(f"A comparison takes 1 to {MAX_RUNS:,} runs: its tasks times its arms times its seeds.")
    for key in VARIED_KEYS:
        if key in shared:
            raise UsageError(f"A comparison varies {key}. Give policies, alphas and seeds as lists.")

    projects = {}
    for task, arm in product(tasks, arms):
        projects[task, arm] = _find_project(here, task, {**shared, **arms[arm]})

    cells: dict[tuple[Path, str], Cell] = {}
    for seed in seeds:
        for (task, arm), project in projects.items():
            cell = seeded_cell(name, task, arm, project, seed)
            identity = (project.repository.root, cell.run)
            if same := cells.get(identity):
                raise UsageError(f"{arm!r} on {task} is the same as {same.arm!r} on {same.task}. Remove one.")
            cells[identity] = cell
    return list(cells.values())


def seeded_cell(name: str, task: str, arm: str, project: Project, seed: int) -> Cell:
    """Nobody watches such a run, so it waits for no approval."""
    seeded = build_task(project.task.model_dump(), {"seed": seed, "approve": "nothing"}, task)
    definition = json.dumps([name, project.folder, seeded.model_dump(exclude_defaults=True)], sort_keys=True)
    digest = sha256(definition.encode()).hexdigest()
    return Cell(task, arm, replace(project, task=seeded), batch_id(digest[:ID_DIGITS]))


def comparison_folder(here: Path) -> Path:
    """Where plots and the examples' repositories are kept."""
    folder = Runs.around(here).state_folder() / "compare"
    folder.mkdir(exist_ok=True)
    return folder


def _find_project(here: Path, task: str, settings: Settings) -> Project:
    """`task` names a folder, a task file or a bundled example."""
    path = here / Path(task).expanduser()
    if path.is_dir():
        return find_project(path.resolve(), None, settings)
    if path.exists():
        # As with `run --task`, a task file that lies in no repository is about this one.
        in_repository = any((parent / ".git").exists() for parent in path.resolve().parents)
        folder = path.resolve().parent if in_repository else here
        return find_project(folder, path, settings)
    if task not in EXAMPLES:
        raise UsageError(f"{task!r} is not a task file, a folder or a bundled example ({', '.join(EXAMPLES)}).")
    return _example_project(here, task, settings)


def _example_project(here: Path, name: str, settings: Settings) -> Project:
    folder = comparison_folder(here) / name
    if not folder.exists():
        # It is made elsewhere and moved, so that it appears whole or not at all.
        with (
            Runs.around(here).temporary() as scratch,
            example_repository(name, scratch / name, {}, lambda _: None) as example,
        ):
            example.folder.rename(folder)
    project = find_project(folder, None, settings)
    if project.task.executor.label:
        return project
    return find_project(folder, None, {**settings, "agent": "tune"})
