"""Episodes and their rows. Each episode is an ordinary named run with a single attempt."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from sapwood.agents.team import TeamFactory
from sapwood.commands.compare.plan import Cell, seeded_cell
from sapwood.execution.project import Project
from sapwood.search.budget import Spend
from sapwood.store.documents import Json
from sapwood.store.runs import Runs, StoredRun
from sapwood.store.state import RunState
from sapwood.task.schema import BudgetSection, ResearchSection, Role
from sapwood.training.episode_file import write_episode
from sapwood.training.rates import rates

# The linear policy leaves an attempt its whole allowance.
EPISODE_SEARCH = {"episode": True, "policy": "linear", "alpha": None, "parallel": 1, "insights": False}
SCORE_KEYS = ("final", "progress", "improved", "gaining", "mean_gain")


@dataclass
class Episode:
    cell: Cell
    # What was measured when its environment was admitted.
    admission: Json
    # What `collect` reports of it.
    row: Json
    # While it is live, this is its ledger's own total.
    spend: Spend = field(default_factory=Spend)
    # While it is live, this interrupts it, from any thread.
    cancel: Callable[[], object] | None = None

    @property
    def folder(self) -> Path:
        return Runs(self.cell.project.repository.root).folder / self.cell.run

    def update_from(self, run: StoredRun) -> None:
        """Bring the row up to date with the run, and close its record. A finished episode's row is saved."""
        state = run.state
        total = state.ledger.total
        with closing(run.record):
            self.row.update(tokens=total.tokens, usd=total.dollars, seconds=round(run.record.seconds, 3))
        self.spend = total
        self.row["state"] = "interrupted" if state.stop_reason == "stopped" else state.state
        self.row["error"] = state.error
        self.row["rounds"] = _round_scores(state)
        if self.row["state"] == "finished":
            self._add_scores(state)
            write_episode(self.folder, self.row)

    def _add_scores(self, state: RunState) -> None:
        """`progress` is the share of the way from the baseline to the reference that the episode went."""
        row = self.row
        result = state.result
        if result and result.best is not None and result.split == row["split"]:
            row.update(baseline=result.baseline, final=result.best, improved=True)
        else:
            # A winner that failed when measured afresh has gained nothing.
            row.update(final=row["baseline"], improved=False)
        sign = state.tree.sign
        progress = sign * (row["final"] - row["baseline"]) / row["headroom"]
        # Adding zero turns -0.0 into 0.0.
        row["progress"] = progress + 0.0
        scores = [state.tree.root.dev, *row["rounds"]]
        signed_scores = [sign * score for score in scores if score is not None]
        row.update(rates(signed_scores, self.admission["noise"]))


def as_episode(project: Project, reviewer: Role, episode_budget: BudgetSection, total_budget: BudgetSection) -> Project:
    """The project, with the settings of an episode. Refuses a model that can't be used or afforded."""
    task = project.task
    changes = {
        "executor": task.executor if task.executor.label else task.coordinator,
        "coordinator": reviewer,
        "search": task.search.model_copy(update=EPISODE_SEARCH),
        "research": ResearchSection(),
        "budget": episode_budget,
    }
    task = task.model_copy(update=changes)
    for budget in (episode_budget, total_budget):
        # Making the factory is the check.
        TeamFactory(task.model_copy(update={"budget": budget}))
    return replace(project, task=task)


def plan_episode(name: str, environment: str, project: Project, admission: Json, seed: int) -> Episode:
    """If its run exists already, the row shows how far that got."""
    model = project.task.executor.label or ""
    cell = seeded_cell(f"{name}/{admission['fingerprint']}", environment, model, project, seed)
    row = {
        "environment": environment,
        "model": model,
        "seed": seed,
        "name": name,
        "run": cell.run,
        "state": "pending",
        "repository": str(project.repository.root),
        "direction": project.task.direction,
        "error": None,
        "split": admission["split"],
        "baseline": admission["baseline"],
        "reference": admission["reference"],
        **dict.fromkeys(SCORE_KEYS),
        "headroom": admission["gain"]["value"],
        "rounds": [],
        "tokens": 0,
        "usd": None,
        "seconds": 0.0,
    }
    episode = Episode(cell, admission, row)
    if episode.folder.exists():
        episode.update_from(Runs(project.repository.root).open(cell.run))
    return episode


def _round_scores(state: RunState) -> list[float | None]:
    """The dev score of each round of the one attempt."""
    node = next(iter(state.attempts), None)
    if not node:
        return []
    return [each.dev for each in state.tree[node].rounds]
