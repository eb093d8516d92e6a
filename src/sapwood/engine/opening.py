"""Put a live run's parts together, and refuse a task that can't work before anything is spent on it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast

from sapwood.agents.skills import retrieval
from sapwood.agents.skills.skill_set import SkillSet
from sapwood.agents.team import TeamFactory
from sapwood.agents.tune import has_constants
from sapwood.engine.agent_workspace import SandboxedWorkspace
from sapwood.engine.budget_guard import BudgetGuard
from sapwood.engine.deadlines import Deadlines
from sapwood.engine.journal import Journal
from sapwood.engine.scorer import Scorer
from sapwood.engine.session import Session, build_policy
from sapwood.errors import UsageError
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.folder import discard
from sapwood.execution.project import Project
from sapwood.execution.workspace.checkout import check_patterns
from sapwood.execution.workspace.held_files import paths_that_differ
from sapwood.execution.workspace.pool import Pool
from sapwood.execution.workspace.preparation import prepare_workspaces
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.models.allowance import Allowance
from sapwood.search.tree import Tree
from sapwood.store import events
from sapwood.store.documents import StoredTask
from sapwood.text import list_some


@dataclass(frozen=True)
class RunInputs:
    """What a start or a resume brings, beside the record."""

    project: Project
    team_factory: TeamFactory
    # A budget that this run has in common with others.
    shared_budget: Allowance | None


async def open_session(inputs: RunInputs, journal: Journal, *, is_first: bool) -> Session:
    """`is_first` is false when this process opens another session, after ignored files have changed."""
    project = inputs.project
    task = project.task
    state = journal.state
    if not project.repository.resolve(state.trunk):
        raise UsageError(f"This run's commits are no longer in {project.repository.root}, so it can't go on.")
    # A wrong name is refused now, not after the baseline.
    build_policy(task, Tree("", maximize=True, baseline=0))

    work_folder = journal.record.folder / "work"
    discard(work_folder)
    settings = await prepare_workspaces(project, state.baseline, work_folder, hold_ignored_files=True)
    if is_first:
        began = datetime.now(UTC).isoformat()
        stored_task = cast(StoredTask, task.model_dump())
        journal.emit(events.SessionBegan(task=stored_task, sandbox=settings.sandbox.name, began=began))
    _record_ignored_files(journal, settings.held_files.digests)

    if task.search.skills:
        if is_first and state.tree.root.dev is None:
            _copy_skills_to_run(journal, settings)
        skills = retrieval.skill_set_of(journal.record.folder)
    else:
        skills = SkillSet()

    pool = Pool(settings, work_folder)
    budget_guard = BudgetGuard(journal, settings.machines, task.search.parallel, inputs.shared_budget)
    scorer = Scorer(journal, settings, Evaluator(pool, state.baseline), budget_guard)
    return Session(
        task=task,
        journal=journal,
        pool=pool,
        machines=settings.machines,
        scorer=scorer,
        budget_guard=budget_guard,
        deadlines=Deadlines(task, journal, scorer.costs),
        team=inputs.team_factory.team(budget_guard, settings.secrets),
        skills=skills,
    )


def _record_ignored_files(journal: Journal, digests: dict[str, str]) -> None:
    """Scores compare only if they were measured on the same ignored files."""
    before = journal.state.lent
    if before == digests:
        return
    changed = [] if before is None else paths_that_differ(before, digests)
    if changed:
        journal.record.outdate_measurements()
    journal.emit(events.FilesLent(digests=digests, changed=changed))


def _copy_skills_to_run(journal: Journal, settings: WorkspaceSettings) -> None:
    hidden_outside = (*settings.layout.hidden_outside, *settings.permissions.deny)
    retrieval.copy_into_run(
        journal.record.folder,
        settings.repository,
        settings.rules,
        journal.state.baseline,
        hidden_outside,
        settings.secrets,
        journal.note,
    )


async def check_task(session: Session, team_factory: TeamFactory) -> None:
    settings = session.pool.settings
    rules = settings.rules
    room = settings.machines.max_slots
    if room and room < session.task.search.parallel:
        session.journal.note(f"The GPUs have room for {room} at a time. If the task needs none, add --gpus 0.")

    check_patterns(settings.repository, rules, settings.layout)
    locked = sorted(path for path in rules.named if path in rules.edit and path not in rules.protect)
    if locked:
        session.journal.note(
            f"Protected as part of the evaluation: {list_some(locked)}. To free one, list it in files.edit."
        )

    if "tune" in (team_factory.coordinator.agent, team_factory.executor.agent):
        await _require_constants(session)


async def _require_constants(session: Session) -> None:
    async with session.pool.workspace(session.state.baseline) as workspace:
        if not has_constants(SandboxedWorkspace(session, workspace, timeout=0)):
            raise UsageError(
                "The tune agent searches numeric constants, and the editable files have none. "
                "Use a model: `--model local` needs no key."
            )
