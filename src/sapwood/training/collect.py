"""Drive episodes side by side, under one budget. Each is an ordinary named run with a single attempt."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from sapwood.agents.team import TeamFactory
from sapwood.commands.compare.plan import Cell, seeded_cell
from sapwood.commands.compare.runner import advance
from sapwood.errors import UsageError
from sapwood.execution.project import Project
from sapwood.models.allowance import RESOURCES, Allowance, Amounts, Ticket
from sapwood.models.errors import BudgetSpentError
from sapwood.search.budget import Limits, Spend
from sapwood.search.gate.stats import difference
from sapwood.store import events
from sapwood.store.documents import Json
from sapwood.store.runs import Runs, StoredRun, batch
from sapwood.store.state import RunState
from sapwood.task.schema import BudgetSection, ResearchSection, Role
from sapwood.text import number, one_line

RESULT = "episode.json"
POLL_SECONDS = 0.1
SCORES = ("final", "progress", "improved", "gaining", "mean_gain")


@dataclass
class Episode:
    cell: Cell
    admission: Json
    row: Json
    # While it is live, this is its ledger's own total.
    spend: Spend
    cancel: Callable[[], object] | None = None

    @property
    def folder(self) -> Path:
        return Runs(self.cell.project.repository.root).folder / self.cell.run


def as_episode(project: Project, reviewer: Role, each: BudgetSection, total: BudgetSection) -> Project:
    """The linear policy leaves an attempt its whole allowance. Refuses a model that can't be used or afforded."""
    task = project.task
    alone = {"episode": True, "policy": "linear", "alpha": None, "parallel": 1, "insights": False}
    roles = {"executor": task.executor if task.executor.label else task.coordinator, "coordinator": reviewer}
    sections = {"search": task.search.model_copy(update=alone), "research": ResearchSection(), "budget": each}
    task = task.model_copy(update=roles | sections)
    for budget in (each, total):
        TeamFactory(task.model_copy(update={"budget": budget}))
    return replace(project, task=task)


def plan(name: str, environment: str, project: Project, admission: Json, seed: int) -> Episode:
    model = project.task.executor.label or ""
    cell = seeded_cell(f"{name}/{admission['fingerprint']}", environment, model, project, seed)
    row = {"environment": environment, "model": model, "seed": seed, "name": name, "run": cell.run, "state": "pending"}
    row |= {"repository": str(project.repository.root), "direction": project.task.direction, "error": None}
    row |= {key: admission[key] for key in ("split", "baseline", "reference")} | dict.fromkeys(SCORES)
    row["headroom"] = admission["gain"]["value"]
    episode = Episode(cell, admission, row | {"rounds": [], "tokens": 0, "usd": None, "seconds": 0.0}, Spend())
    if episode.folder.exists():
        _take_stock(episode, Runs(project.repository.root).open(cell.run))
    return episode


class _SharedBudget(Allowance):
    """When it runs out, the episode that found so waits to be interrupted with the rest, and can be resumed."""

    def __init__(self, left: Callable[[str], Amounts], workers: int, on_spent: Callable[[str], None]) -> None:
        super().__init__(left, workers)
        self._on_spent = on_spent

    @asynccontextmanager
    async def admit(self, ticket: Ticket) -> AsyncIterator[int | None]:
        async with AsyncExitStack() as stack:
            try:
                limit = await stack.enter_async_context(super().admit(ticket))
            except BudgetSpentError as spent:
                self._on_spent(spent.args[0])
                await asyncio.Future()
            yield limit


class Collection:
    def __init__(self, episodes: Sequence[Episode], total: BudgetSection, tell: Callable[[str], None]) -> None:
        self._episodes, self._limits, self._tell = episodes, Limits(**total.model_dump()), tell
        self._started = time.monotonic()
        self.stop_reason: str | None = None

    def spent(self) -> Spend:
        total = Spend()
        for episode in self._episodes:
            total.add(episode.spend)
        return total

    def run(self, parallel: int) -> None:
        left = [each for each in self._episodes if each.row["state"] != "finished"]
        self._tell(f"{len(self._episodes):,} episodes in all, {len(left):,} to do.")
        roots = (each.cell.project.repository.root for each in self._episodes)
        with batch(roots) as batch_name, ExitStack() as stack:
            baselines = {each.admission["commit"]: each.cell.project.repository for each in left}
            for commit, repository in baselines.items():
                stack.enter_context(repository.keeping(batch_name, commit))
            tasks = [each.cell.project.task for each in left]
            if address := next((task.resources.ray for task in tasks if task.resources.ray), None):
                from sapwood.execution.compute.ray.connection import connected

                # One connection for all, or the first episode to end would close it on the others.
                stack.enter_context(connected(address, network=any(task.sandbox.network for task in tasks)))
            # Runs don't take turns with each other, so a timed episode needs the machine to itself.
            self._side_by_side((each for each in left if not each.admission["timed"]), parallel)
            self._side_by_side((each for each in left if each.admission["timed"]), 1)

    def _side_by_side(self, episodes: Iterable[Episode], parallel: int) -> None:
        budget = _SharedBudget(self._left, parallel, self._stop_for)
        with ThreadPoolExecutor(parallel) as pool:
            jobs = {pool.submit(self._play, episode, budget) for episode in episodes}
            while jobs:
                try:
                    done, jobs = wait(jobs, POLL_SECONDS)
                    for job in done:
                        job.result()
                    self._halt_if_spent()
                except KeyboardInterrupt:
                    self.stop_reason = "interrupted"

    def _left(self, role: str) -> Amounts:
        if not (self._limits.tokens or self._limits.usd):
            return dict.fromkeys(RESOURCES, math.inf)
        spent = self.spent()
        return {name: (getattr(self._limits, name) or math.inf) - getattr(spent, name) for name in RESOURCES}

    def _stop_for(self, limit: str) -> None:
        self.stop_reason = self.stop_reason or limit

    def _halt_if_spent(self) -> None:
        for episode in self._episodes if self._must_stop() else ():
            if cancel := episode.cancel:
                # Its loop may have closed meanwhile.
                with suppress(RuntimeError):
                    cancel()

    def _must_stop(self) -> bool:
        if not self.stop_reason:
            shares = self._limits.shares(self.spent(), time.monotonic() - self._started)
            if used := [name for name, share in shares.items() if share >= 1]:
                self.stop_reason = used[0]
        return bool(self.stop_reason)

    def _play(self, episode: Episode, budget: Allowance) -> None:
        def listen(state: RunState, event: events.Event | events.Notice) -> None:
            if isinstance(event, events.SessionBegan) and (work := asyncio.current_task()):
                episode.spend, loop = state.ledger.total, work.get_loop()
                episode.cancel = lambda: loop.call_soon_threadsafe(lambda: work.cancelling() or work.cancel())
            elif isinstance(event, events.RoundScored):
                self._tell(f"  {title}: round {len(state.tree[event.node].rounds)}, dev {number(event.dev)}")
            elif isinstance(event, events.Notice):
                self._tell(f"  {title}: {event.message}")

        row = episode.row
        title = f"{row['environment']}, {one_line(row['model'], 40)}, seed {row['seed']}"
        if self._must_stop():
            return
        try:
            _take_stock(episode, advance(episode.cell, listen, episode.admission["commit"], budget))
        except Exception as error:  # Whatever it was, the other episodes go on.
            refused = isinstance(error, UsageError)
            row |= {"state": "failed", "refused": refused, "error": str(error) if refused else repr(error)}
        episode.cancel = None
        scores = f"{number(row['baseline'])} to {number(row['final'])}, reference {number(row['reference'])}"
        self._tell(f"{title}: {scores if row['state'] == 'finished' else row['error'] or row['state']}")


def _take_stock(episode: Episode, run: StoredRun) -> None:
    state, row, total = run.state, episode.row, run.state.ledger.total
    with closing(run.record):
        row |= {"tokens": total.tokens, "usd": total.dollars, "seconds": round(run.record.seconds, 3)}
    episode.spend, node, result = total, next(iter(state.attempts), None), state.result
    row |= {"state": "interrupted" if state.stop_reason == "stopped" else state.state, "error": state.error}
    row["rounds"] = [each.dev for each in state.tree[node].rounds] if node else []
    if row["state"] != "finished":
        return
    # A winner that failed when measured afresh has gained nothing.
    improved = False
    baseline = final = row["baseline"]
    if result and result.best is not None and result.split == row["split"]:
        improved = True
        baseline = result.baseline
        final = result.best
    progress = state.tree.sign * (final - baseline) / row["headroom"]
    row |= {"baseline": baseline, "final": final, "improved": improved, "progress": progress + 0.0}
    signed = [state.tree.sign * score for score in (state.tree.root.dev, *row["rounds"]) if score is not None]
    row |= rates(signed, episode.admission["noise"])
    draft = episode.folder / f"{RESULT}.draft"
    draft.write_text(json.dumps(row))
    draft.replace(episode.folder / RESULT)


def rates(scores: list[float], noise: float) -> Json:
    """T* and r̄, from the start's score and each round's. A round gains if it beats the best by twice the noise."""
    best, gains = scores[0], []
    for score in scores[1:]:
        if (gain := difference(score, best)) > 2 * noise:
            gains.append(gain)
        best = max(best, score)
    return {"gaining": len(gains), "mean_gain": sum(gains) / len(gains) if gains else None}


def by_model(rows: list[Json]) -> list[Json]:
    """Over finished episodes. Here r̄ is a share of each environment's headroom, since their units differ."""
    found = []
    for model in dict.fromkeys(row["model"] for row in rows):
        if done := [row for row in rows if row["model"] == model and row["state"] == "finished"]:
            gaining = sum(row["gaining"] for row in done)
            gain = sum(row["gaining"] * (row["mean_gain"] or 0) / row["headroom"] for row in done)
            sums = {key: sum(row[key] for row in done) for key in ("improved", "tokens")}
            means: Json = {key: fmean(row[key] for row in done) for key in ("progress", "gaining")}
            means |= {"mean_gain": gain / gaining if gaining else None}
            found.append({"model": model, "episodes": len(done), **sums, **means})
    return found
