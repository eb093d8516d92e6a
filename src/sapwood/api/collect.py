"""Collect episodes on environments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from sapwood.api.common import Places, Progress, silent, unique_names
from sapwood.api.env import admit_each, task_folders
from sapwood.commands.compare.plan import MAX_RUNS, plan_arms
from sapwood.engine.project import find_project
from sapwood.errors import RunFailedError, RunInterrupted, UsageError
from sapwood.execution.compute.choose import require_ray
from sapwood.store.documents import Json
from sapwood.task.load import build_task, has_provider
from sapwood.task.overrides import Overrides, ResourcesOverrides, SandboxOverrides
from sapwood.task.schema import MAX_PARALLEL, Task
from sapwood.text import list_some
from sapwood.training.collect import Collection
from sapwood.training.environments.check import admit
from sapwood.training.episodes import Episode, as_episode, plan_episode
from sapwood.training.rates import by_model

FOLDERS_NAMED = 3


class CollectSettings(SandboxOverrides, ResourcesOverrides):
    """Where each episode runs."""


def collect(
    folders: Places,
    *,
    models: str | Sequence[str] = (),
    agents: str | Sequence[str] = (),
    base_url: str | None = None,
    reviewer: str | None = None,
    seeds: int = 1,
    rounds: int = 20,
    parallel: int = 1,
    tokens: int | str | None = None,
    usd: float | str | None = None,
    time: float | str | None = None,
    episode_tokens: int | str | None = None,
    episode_time: float | str | None = None,
    name: str = "collection",
    progress: Progress = silent,
    **settings: Unpack[CollectSettings],
) -> Json:
    """Run an episode for each environment, model and seed, or go on doing so. `tokens`, `usd` and `time` are totals.

    `settings` are `sandbox`, `ray`, `cpus` and `gpus`.
    """
    paths = task_folders(folders)
    arms = plan_arms([""], unique_names(models), unique_names(agents), (), (), base_url).values()
    _check_size(len(paths) * len(arms) * seeds, parallel)
    if settings.get("ray"):
        require_ray()
    total_budget = _validated({"tokens": tokens, "usd": usd, "time": time, "rounds": rounds}, "the collection").budget
    template = _episode_template(episode_tokens, episode_time, reviewer, base_url)
    episodes: list[Episode] = []

    def plan_episodes(path: Path) -> Json:
        projects = []
        for arm in arms:
            projects.append(find_project(path, None, {**settings, **arm, "rounds": rounds}))
        projects = [as_episode(each, template.coordinator, template.budget, total_budget) for each in projects]
        admission = admit(find_project(path, None, {"sandbox": settings.get("sandbox")}), afresh=False)
        # An environment that fails here adds none of its episodes.
        planned = []
        for seed in range(seeds):
            for project in projects:
                planned.append(plan_episode(name, path.name, project, admission, seed))
        episodes.extend(planned)
        return admission

    verdicts = admit_each(paths, plan_episodes, silent)["environments"]
    skipped = [verdict for verdict in verdicts if not verdict["admitted"]]
    reasons = _reasons_for_skipping(skipped)
    if not episodes:
        raise UsageError("\n".join(reasons))
    for reason in reasons:
        progress(f"Skipped {reason}")

    # Seed by seed, so that a collection which stops early is still balanced.
    episodes.sort(key=lambda episode: episode.row["seed"])
    collection = Collection(episodes, total_budget, progress)
    collection.run(parallel)
    summary = _summary(name, collection, [episode.row for episode in episodes], skipped)
    _raise_unless_finished(summary)
    return summary


def _check_size(episodes: int, parallel: int) -> None:
    if not (0 < episodes <= MAX_RUNS and 0 < parallel <= MAX_PARALLEL):
        raise UsageError(f"A collection takes 1 to {MAX_RUNS:,} episodes, and runs 1 to {MAX_PARALLEL} side by side.")


def _validated(settings: Overrides, source: str) -> Task:
    """A task of placeholders gives these settings the checks and messages that a run's have."""
    return build_task({"goal": "-", "direction": "maximize", "evaluate": {"dev": "-"}}, settings, source)


def _episode_template(
    tokens: int | str | None, time: float | str | None, reviewer: str | None, base_url: str | None
) -> Task:
    """A task that holds one episode's budget, and the reviewer as its coordinator."""
    settings: Overrides = {"attempts": 1, "tokens": tokens, "time": time, "model": reviewer}
    if reviewer and not has_provider(reviewer):
        settings["base_url"] = base_url
    return _validated(settings, "each episode's limits")


def _reasons_for_skipping(skipped: list[Json]) -> list[str]:
    """One line for each reason, with the folders that share it."""
    folders_by_reason: dict[str, list[str]] = {}
    for verdict in skipped:
        folders_by_reason.setdefault(verdict["reason"], []).append(verdict["folder"])
    return [f"{list_some(folders, FOLDERS_NAMED)}: {reason}" for reason, folders in folders_by_reason.items()]


def _summary(name: str, collection: Collection, rows: list[Json], skipped: list[Json]) -> Json:
    spent = collection.spent()
    return {
        "name": name,
        "state": "finished",
        "stop_reason": collection.stop_reason,
        "error": None,
        "skipped": skipped,
        "spent": {"tokens": spent.tokens, "usd": spent.dollars},
        "models": by_model(rows),
        "episodes": rows,
    }


def _raise_unless_finished(summary: Json) -> None:
    rows = summary["episodes"]
    if summary["stop_reason"] == "interrupted":
        raise RunInterrupted(summary | {"state": "interrupted"})
    if all(row.get("refused") for row in rows):
        refusals = dict.fromkeys(f"{row['environment']}: {row['error']}" for row in rows)
        raise UsageError("\n".join(refusals))
    failed = [row for row in rows if row["state"] == "failed"]
    if failed:
        raise RunFailedError(summary | {"state": "failed", "error": f"{len(failed)} of {len(rows)} episodes failed."})
