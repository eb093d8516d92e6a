"""Compare policies, models and ablations over tasks and seeds."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from sapwood.api.common import Place, Places, Progress, folder_of, outside_any_loop, silent, unique_names
from sapwood.api.listening import listener_for
from sapwood.commands.compare.plan import MAX_RUNS, comparison_folder, plan_arms, plan_cells
from sapwood.commands.compare.runner import ComparisonRunner
from sapwood.errors import RunFailedError, RunInterrupted, UsageError
from sapwood.store.documents import Json
from sapwood.store.runs import batch
from sapwood.task.overrides import BudgetOverrides, ResourcesOverrides, SandboxOverrides, SearchOverrides
from sapwood.views.compare import plot as comparison_plot
from sapwood.views.compare import statistics


class CompareSettings(BudgetOverrides, SearchOverrides, ResourcesOverrides, SandboxOverrides):
    """What all runs of a comparison share. `policy`, `alpha` and `seed` are refused, since they come as lists."""


def compare(
    tasks: Places = (),
    *,
    policies: str | Sequence[str] = (),
    models: str | Sequence[str] = (),
    agents: str | Sequence[str] = (),
    alphas: Sequence[float | str] = (),
    no_tree: bool = False,
    no_insights: bool = False,
    no_skills: bool = False,
    seeds: int | Sequence[int] = 3,
    base_url: str | None = None,
    name: str = "comparison",
    plot: Place | None = None,
    repo: Place = ".",
    progress: Progress | None = None,
    **settings: Unpack[CompareSettings],
) -> Json:
    """Run each arm on each task and seed, or go on doing so.

    `seeds` is a count or a list, and `settings` are the other flags of `sapwood run`, which all runs share.
    """
    outside_any_loop()
    here = folder_of(repo)
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise UsageError(f"A comparison's name takes up to 60 letters, digits, dots and dashes, not {name!r}.")
    image = _plot_path(here, plot) if plot else None
    ablations = {"tree": no_tree, "insights": no_insights, "skills": no_skills}
    without = [part for part, wanted in ablations.items() if wanted]
    arms = plan_arms(unique_names(policies), unique_names(models), unique_names(agents), alphas, without, base_url)
    cells = plan_cells(here, name, unique_names(tasks), arms, _listed_seeds(seeds), settings)

    state = "finished"
    with batch(cell.project.repository.root for cell in cells) as batch_name:
        runner = ComparisonRunner(cells, progress or silent)
        try:
            runner.run(listener_for(progress, None), batch_name)
        except KeyboardInterrupt:
            state = "interrupted"

    summary: Json = {"name": name, "state": state, "error": None, "plot": None}
    summary.update(statistics.report(runner.rows, runner.notes))
    if summary["tasks"]:
        image = image or comparison_folder(here) / f"{name}.svg"
        image.write_text(comparison_plot.plot(summary["tasks"]), encoding="utf-8")
        summary["plot"] = str(image)
    if state == "interrupted":
        raise RunInterrupted(summary)
    failed = [row for row in runner.rows if row["state"] != "finished"]
    if failed:
        error = f"{len(failed)} of {len(runner.rows)} runs failed."
        raise RunFailedError(summary | {"state": "failed", "error": error})
    return summary


def _plot_path(here: Path, plot: Place) -> Path:
    image = here / os.path.expanduser(plot)
    if image.suffix != ".svg" or image.is_dir() or not _is_writable_folder(image.parent):
        raise UsageError(f"The plot can't go to {image}. Name an .svg file in a folder that you can write to.")
    return image


def _is_writable_folder(path: Path) -> bool:
    # With "/." at its end, a file does not pass.
    return os.access(f"{path}/.", os.W_OK)


def _listed_seeds(seeds: int | Sequence[int]) -> Sequence[int]:
    if isinstance(seeds, int):
        # One too many is enough to be refused, and a huge range has no `len`.
        return range(min(seeds, MAX_RUNS + 1))
    return list(dict.fromkeys(seeds))
