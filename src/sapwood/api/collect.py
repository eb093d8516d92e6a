"""Collect episodes on environments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sapwood.api.common import Place, Progress
from sapwood.api.compare import _names
from sapwood.api.env import _batch, _tasks
from sapwood.errors import RunFailedError, RunInterrupted, UsageError
from sapwood.store.record import Json
from sapwood.text import list_some


def collect(
    folders: Place | Sequence[Place],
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
    progress: Progress = lambda _: None,
    **settings: Any,
) -> Json:
    """Run an episode for each environment, model and seed, or go on doing so. `tokens`, `usd` and `time` are totals.

    `settings` are `sandbox`, `ray`, `cpus` and `gpus`.
    """
    from sapwood.commands.compare.plan import MAX_RUNS, plan_arms
    from sapwood.engine.project import find_project
    from sapwood.execution.compute.choose import require_ray
    from sapwood.task.load import PROVIDERS, build_task
    from sapwood.training import collect as learn
    from sapwood.training.environments.check import admit

    paths, arms = _tasks(folders), plan_arms([""], _names(models), _names(agents), (), (), base_url).values()
    if not (0 < len(paths) * len(arms) * seeds <= MAX_RUNS and 0 < parallel <= 256):
        raise UsageError(f"A collection takes 1 to {MAX_RUNS:,} episodes, and runs 1 to 256 side by side.")
    if settings.get("ray"):
        require_ray()
    bare, served = {"goal": "-", "direction": "maximize", "evaluate": {"dev": "-"}}, reviewer or PROVIDERS[0]
    total = build_task(bare, {"tokens": tokens, "usd": usd, "time": time, "rounds": rounds}, "the collection").budget
    own = {"attempts": 1, "tokens": episode_tokens, "time": episode_time, "model": reviewer}
    each = build_task(bare, own | {"base_url": None if served.partition(":")[0] in PROVIDERS else base_url}, "it")
    episodes: list[learn.Episode] = []

    def enrol(path: Path) -> Json:
        projects = [find_project(path, None, {**settings, **arm, "rounds": rounds}) for arm in arms]
        projects = [learn.as_episode(project, each.coordinator, each.budget, total) for project in projects]
        found = admit(find_project(path, None, {"sandbox": settings.get("sandbox")}), afresh=False)
        episodes.extend([learn.plan(name, path.name, one, found, seed) for seed in range(seeds) for one in projects])
        return found

    skipped = [row for row in _batch(paths, enrol, lambda _: None)["environments"] if not row["admitted"]]
    reasons = [
        f"{list_some([row['folder'] for row in skipped if row['reason'] == reason], 3)}: {reason}"
        for reason in dict.fromkeys(row["reason"] for row in skipped)
    ]
    if not episodes:
        raise UsageError("\n".join(reasons))
    for reason in reasons:
        progress(f"Skipped {reason}")
    # Seed by seed, so that a collection which stops early is still balanced.
    episodes.sort(key=lambda episode: episode.row["seed"])
    work, rows = learn.Collection(episodes, total, progress), [episode.row for episode in episodes]
    work.run(parallel)
    spent, failed = work.spent(), sum(row["state"] == "failed" for row in rows)
    found: Json = {"name": name, "state": "finished", "stop_reason": work.stop_reason, "error": None}
    found["skipped"] = skipped
    found |= {"spent": {"tokens": spent.tokens, "usd": spent.dollars}, "models": learn.by_model(rows), "episodes": rows}
    if work.stop_reason == "interrupted":
        raise RunInterrupted(found | {"state": "interrupted"})
    if all(row.get("refused") for row in rows):
        raise UsageError("\n".join(dict.fromkeys(f"{row['environment']}: {row['error']}" for row in rows)))
    if failed:
        raise RunFailedError(found | {"state": "failed", "error": f"{failed} of {len(rows)} episodes failed."})
    return found
