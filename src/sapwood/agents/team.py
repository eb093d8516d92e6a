"""Fill the roles from the task, refusing before anything is spent if one can't be filled."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sapwood.agents.command import CommandAgent
from sapwood.agents.interfaces import Coordinator, CoordinatorReply, CoordinatorRequest, Executor, Idea, Reviewer
from sapwood.agents.tune import TuneCoordinator, TuneExecutor
from sapwood.errors import UsageError
from sapwood.models.usage import UsageLog
from sapwood.task.schema import Role, Task
from sapwood.task.secrets import Secrets

if TYPE_CHECKING:
    from sapwood.agents.coding.programs import Program
    from sapwood.models.client import Client
    from sapwood.models.providers import Endpoint

CHOICES = """\
No agent is set, so nobody would do the work. Add one of these, or set SAPWOOD_MODEL:

  --model anthropic:NAME         or openai:NAME or google:NAME, with that provider's API key
  --model NAME --base-url URL    any OpenAI-compatible server, such as Ollama or vLLM
  --model local                  a small model on this machine, with no key (needs the local extra)
  --agent claude                 or codex: that program, with its provider's API key
  --agent tune                   no model: searches the numeric constants of the editable files

In the task file, [coordinator] and [executor] each take model, agent, or command for a program of yours."""
# About what one idea, one round and one review take with the shortest of tasks.
ATTEMPT_TOKENS = (2_500, 500)


@dataclass(frozen=True)
class Team:
    coordinator: Coordinator
    executor: Executor
    reviewer: Reviewer | None
    # Whether the coordinator can reflect and propose in one call.
    combines_steps: bool
    researcher: "Client | None"


class _OneIdea:
    """An episode leaves all the thinking to its executor."""

    async def think(self, agenda: CoordinatorRequest) -> CoordinatorReply:
        return CoordinatorReply(
            ideas=[Idea("The code falls short of the task. Find where, and improve it, round by round.")]
        )


class TeamFactory:
    """Who fills each role. A role left empty takes the other's model or agent."""

    def __init__(self, task: Task) -> None:
        self._task = task
        if not (task.coordinator.label or task.executor.label):
            raise UsageError(CHOICES)
        self._alone = task.search.episode and not task.coordinator.label
        self.coordinator = task.executor if self._alone else self._fill("coordinator", task.coordinator, task.executor)
        self.executor = self._fill("executor", task.executor, task.coordinator)
        self.endpoints: dict[str, Endpoint] = {}
        self.researcher = self._researcher() if task.research.sources else Role()
        for role in (self.coordinator, self.executor, self.researcher):
            if role.model and _key(role) not in self.endpoints:
                from sapwood.models.providers import connect

                self.endpoints[_key(role)] = connect(role, task.search.seed)
        self._programs = [self._program(role) for role in (self.coordinator, self.executor)]
        self._check_budget()

    def team(self, usage_log: UsageLog, secrets: Secrets) -> Team:
        task, seed = self._task, self._task.search.seed
        coordinator: Coordinator = TuneCoordinator(seed)
        executor: Executor = TuneExecutor(seed)
        reviewer: Reviewer | None = None
        clients = {}
        models = [role for role in (self.coordinator, self.executor) if role.model]
        if self.coordinator.command:
            coordinator = reviewer = CommandAgent(task, self.coordinator, usage_log)
        if self.executor.command:
            executor = CommandAgent(task, self.executor, usage_log)
        if self.endpoints:
            from sapwood.agents.llm.coordinator import ModelCoordinator
            from sapwood.agents.llm.executor import ModelExecutor
            from sapwood.agents.llm.reviewer import ModelReviewer
            from sapwood.models.client import Client

            clients = {key: Client(endpoint, usage_log, secrets) for key, endpoint in self.endpoints.items()}
            if models:
                reviewer = ModelReviewer(task, clients[_key(models[0])])
            if self.coordinator.model:
                coordinator = ModelCoordinator(task, clients[_key(self.coordinator)])
            if self.executor.model:
                executor = ModelExecutor(task, clients[_key(self.executor)])
        thinking, working = self._programs
        if thinking or working:
            from sapwood.agents.coding.agent import CodingAgent

            if thinking:
                coordinator = reviewer = CodingAgent(task, thinking, usage_log, secrets)
            if working:
                executor = agent = CodingAgent(task, working, usage_log, secrets)
                reviewer = reviewer if models or thinking else agent
        researcher = clients.get(_key(self.researcher))
        if task.search.episode:
            return Team(_OneIdea(), executor, None if self._alone else reviewer, False, researcher)
        return Team(coordinator, executor, reviewer, bool(self.coordinator.model or thinking), researcher)

    async def greet(self) -> None:
        """Send each model a few tokens, to prove its address, key and name."""
        for endpoint in self.endpoints.values():
            await endpoint.greet(Secrets([endpoint.key_name]))

    @staticmethod
    def _fill(name: str, role: Role, other: Role) -> Role:
        if not role.label and other.command:
            raise UsageError(f'[{name}] is not set. Give it a model, a command, or agent = "tune".')
        return role if role.label else other

    def _researcher(self) -> Role:
        for role in (self._task.research.role, self.coordinator, self.executor):
            if role.model:
                return role
        raise UsageError("research.sources needs a model to read them. Set research.model, or remove the sources.")

    def _program(self, role: Role) -> "Program | None":
        if role.agent is None or role.agent == "tune":
            return None
        if self._task.resources.ray:
            raise UsageError(f"{role.agent} runs on this machine alone. Drop --ray, or use a model or a command.")
        from sapwood.agents.coding.programs import PROGRAMS

        return PROGRAMS[role.agent](role)

    def _check_budget(self) -> None:
        budget = self._task.budget
        takes_tokens = self.executor.model or self._programs[1]
        if takes_tokens and budget.tokens is not None and budget.tokens < sum(ATTEMPT_TOKENS):
            raise UsageError(
                f"A budget of {budget.tokens:,} tokens is too small for one attempt, which takes at least "
                f"{sum(ATTEMPT_TOKENS):,} and often 50,000. Raise budget.tokens (--tokens)."
            )
        for name, role in {
            "coordinator": self.coordinator,
            "executor": self.executor,
            "research": self.researcher,
        }.items():
            if budget.usd is None or role.agent or not role.label:
                continue
            endpoint = self.endpoints.get(_key(role))
            least = endpoint.dollars(*ATTEMPT_TOKENS) if endpoint else 0.0 if role.price else None
            if least is None:
                raise UsageError(
                    f"The budget is in dollars, but no price is known for {role.label}. Under [{name}], add "
                    "price = {input = 3, output = 15} in dollars per million tokens, or set a budget in tokens."
                )
            if name == "executor" and budget.usd < least:
                raise UsageError(
                    f"A budget of ${budget.usd:g} is too small for one attempt with {role.label}, which takes at "
                    f"least ${least:.2g}. Raise budget.usd (--usd)."
                )


def _key(role: Role) -> str:
    return role.model_dump_json(exclude={"timeout"})
