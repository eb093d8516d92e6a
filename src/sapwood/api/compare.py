"""Compare policies, models and ablations over tasks and seeds."""

import os
import re
from collections.abc import Sequence
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop
from sapwood.errors import RunFailedError, RunInterrupted, UsageError
from sapwood.store.record import Json
from sapwood.store.runs import batch


def compare(
    tasks: Place | Sequence[Place] = (),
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
    **settings: Any,
) -> Json:
    """Run each arm on each task and seed, or go on doing so. `seeds` is a count or a list, and `settings` are the
    other flags of `sapwood run`, which all runs share."""
    from sapwood.api.listening import listener_for
    from sapwood.commands.compare.plan import MAX_RUNS, home, plan_arms, plan_cells
    from sapwood.commands.compare.runner import ComparisonRunner
    from sapwood.views.compare import plot as comparison_plot
    from sapwood.views.compare import table as comparison

    outside_any_loop()
    here = folder_of(repo)
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise UsageError(f"A comparison's name takes up to 60 letters, digits, dots and dashes, not {name!r}.")
    image = here / os.path.expanduser(plot) if plot else None
    if image and (image.suffix != ".svg" or image.is_dir() or not os.access(f"{image.parent}/.", os.W_OK)):
        raise UsageError(f"The plot can't go to {image}. Name an .svg file in a folder that you can write to.")
    without = ["tree"] * no_tree + ["insights"] * no_insights + ["skills"] * no_skills
    arms = plan_arms(_names(policies), _names(models), _names(agents), alphas, without, base_url)
    seeds = range(min(seeds, MAX_RUNS + 1)) if isinstance(seeds, int) else list(dict.fromkeys(seeds))
    cells, state = plan_cells(here, name, _names(tasks), arms, seeds, settings), "finished"
    with batch(cell.project.repository.root for cell in cells) as batch_name:
        work = ComparisonRunner(cells, progress or (lambda _: None))
        try:
            work.run(listener_for(progress, None), batch_name)
        except KeyboardInterrupt:
            state = "interrupted"
    found = {"name": name, "state": state, "error": None, "plot": None, **comparison.report(work.rows, work.notes)}
    if found["tasks"]:
        image = image or home(here) / f"{name}.svg"
        image.write_text(comparison_plot.plot(found["tasks"]), encoding="utf-8")
        found["plot"] = str(image)
    if state == "interrupted":
        raise RunInterrupted(found)
    if failed := sum(row["state"] != "finished" for row in work.rows):
        raise RunFailedError(found | {"state": "failed", "error": f"{failed} of {len(work.rows)} runs failed."})
    return found


def _names(given: Place | Sequence[Place]) -> list[str]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return list(dict.fromkeys(map(str, listed)))
