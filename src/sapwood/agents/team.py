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
    from sapwood.agents.coding.agent import CodingAgent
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
ATTEMPT_INPUT_TOKENS = 2_500
ATTEMPT_OUTPUT_TOKENS = 500


@dataclass(frozen=True)
class Team:
    """The agents of one run."""

    coordinator: Coordinator
    executor: Executor
    reviewer: Reviewer | None
    # Whether the coordinator can reflect and propose in one call.
    combines_steps: bool
    researcher: "Client | None"


class _OneIdea:
    """An episode leaves all the thinking to its executor."""

    async def think(self, request: CoordinatorRequest) -> CoordinatorReply:
        idea = Idea("The code falls short of the task. Find where, and improve it, round by round.")
        return CoordinatorReply(ideas=[idea])


class TeamFactory:
    """Who fills each role. A role left empty takes the other's model or agent.

    A new kind of agent is chosen in `_coordinator`, `_executor` and `_reviewer`. Models and coding agents are imported
    only when a role has one, since their libraries are slow to load.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        if not (task.coordinator.label or task.executor.label):
            raise UsageError(CHOICES)
        self._executor_works_alone = task.search.episode and not task.coordinator.label
        if self._executor_works_alone:
            self.coordinator = task.executor
        else:
            self.coordinator = _fill("coordinator", task.coordinator, task.executor)
        self.executor = _fill("executor", task.executor, task.coordinator)
        self.researcher = self._researcher()
        self.endpoints = self._connect()
        self._coordinator_program = self._program(self.coordinator)
        self._executor_program = self._program(self.executor)
        self._check_token_budget()
        self._check_dollar_budget()

    def team(self, usage_log: UsageLog, secrets: Secrets) -> Team:
        clients = self._clients(usage_log, secrets)
        executor = self._executor(clients, usage_log, secrets)
        reviewer = None if self._executor_works_alone else self._reviewer(clients, usage_log, secrets)
        researcher = clients.get(_key(self.researcher))
        if self._task.search.episode:
            return Team(_OneIdea(), executor, reviewer, combines_steps=False, researcher=researcher)
        coordinator = self._coordinator(clients, usage_log, secrets)
        combines_steps = bool(self.coordinator.model or self._coordinator_program)
        return Team(coordinator, executor, reviewer, combines_steps, researcher)

    async def greet(self) -> None:
        """Send each model a few tokens, to prove its address, key and name."""
        for endpoint in self.endpoints.values():
            await endpoint.greet(Secrets([endpoint.key_name]))

    def _coordinator(self, clients: dict[str, "Client"], usage_log: UsageLog, secrets: Secrets) -> Coordinator:
        if self._coordinator_program:
            return self._coding_agent(self._coordinator_program, usage_log, secrets)
        if self.coordinator.model:
            from sapwood.agents.llm.coordinator import ModelCoordinator

            return ModelCoordinator(self._task, clients[_key(self.coordinator)])
        if self.coordinator.command:
            return CommandAgent(self._task, self.coordinator, usage_log)
        return TuneCoordinator(self._task.search.seed)

    def _executor(self, clients: dict[str, "Client"], usage_log: UsageLog, secrets: Secrets) -> Executor:
        if self._executor_program:
            return self._coding_agent(self._executor_program, usage_log, secrets)
        if self.executor.model:
            from sapwood.agents.llm.executor import ModelExecutor

            return ModelExecutor(self._task, clients[_key(self.executor)])
        if self.executor.command:
            return CommandAgent(self._task, self.executor, usage_log)
        return TuneExecutor(self._task.search.seed)

    def _reviewer(self, clients: dict[str, "Client"], usage_log: UsageLog, secrets: Secrets) -> Reviewer | None:
        """The coordinator's coding agent or model, else the executor's, else the coordinator's command."""
        if self._coordinator_program:
            return self._coding_agent(self._coordinator_program, usage_log, secrets)
        for role in (self.coordinator, self.executor):
            if role.model:
                from sapwood.agents.llm.reviewer import ModelReviewer

                return ModelReviewer(self._task, clients[_key(role)])
        if self._executor_program:
            return self._coding_agent(self._executor_program, usage_log, secrets)
        if self.coordinator.command:
            return CommandAgent(self._task, self.coordinator, usage_log)
        return None

    def _coding_agent(self, program: "Program", usage_log: UsageLog, secrets: Secrets) -> "CodingAgent":
        from sapwood.agents.coding.agent import CodingAgent

        return CodingAgent(self._task, program, usage_log, secrets)

    def _clients(self, usage_log: UsageLog, secrets: Secrets) -> dict[str, "Client"]:
        if not self.endpoints:
            return {}
        from sapwood.models.client import Client

        return {key: Client(endpoint, usage_log, secrets) for key, endpoint in self.endpoints.items()}

    def _researcher(self) -> Role:
        if not self._task.research.sources:
            return Role()
        for role in (self._task.research.role, self.coordinator, self.executor):
            if role.model:
                return role
        raise UsageError("research.sources needs a model to read them. Set research.model, or remove the sources.")

    def _connect(self) -> dict[str, "Endpoint"]:
        endpoints = {}
        for role in (self.coordinator, self.executor, self.researcher):
            if role.model and _key(role) not in endpoints:
                from sapwood.models.providers import connect

                endpoints[_key(role)] = connect(role, self._task.search.seed)
        return endpoints

    def _program(self, role: Role) -> "Program | None":
        if role.agent is None or role.agent == "tune":
            return None
        if self._task.resources.ray:
            raise UsageError(f"{role.agent} runs on this machine alone. Drop --ray, or use a model or a command.")
        from sapwood.agents.coding.programs import PROGRAMS

        return PROGRAMS[role.agent](role)

    def _check_token_budget(self) -> None:
        tokens = self._task.budget.tokens
        least = ATTEMPT_INPUT_TOKENS + ATTEMPT_OUTPUT_TOKENS
        takes_tokens = self.executor.model or self._executor_program
        if takes_tokens and tokens is not None and tokens < least:
            raise UsageError(
                f"A budget of {tokens:,} tokens is too small for one attempt, which takes at least "
                f"{least:,} and often 50,000. Raise budget.tokens (--tokens)."
            )

    def _check_dollar_budget(self) -> None:
        usd = self._task.budget.usd
        if usd is None:
            return
        roles = {"coordinator": self.coordinator, "executor": self.executor, "research": self.researcher}
        for name, role in roles.items():
            if role.agent or not role.label:
                continue
            least = self._least_dollars(role)
            if least is None:
                raise UsageError(
                    f"The budget is in dollars, but no price is known for {role.label}. Under [{name}], add "
                    "price = {input = 3, output = 15} in dollars per million tokens, or set a budget in tokens."
                )
            if name == "executor" and usd < least:
                raise UsageError(
                    f"A budget of ${usd:g} is too small for one attempt with {role.label}, which takes at "
                    f"least ${least:.2g}. Raise budget.usd (--usd)."
                )

    def _least_dollars(self, role: Role) -> float | None:
        """What one attempt costs at least. None if no price is known."""
        if endpoint := self.endpoints.get(_key(role)):
            return endpoint.dollars(ATTEMPT_INPUT_TOKENS, ATTEMPT_OUTPUT_TOKENS)
        # A command may use no tokens at all.
        return 0.0 if role.price else None


def _fill(name: str, role: Role, other: Role) -> Role:
    if role.label:
        return role
    if other.command:
        raise UsageError(f'[{name}] is not set. Give it a model, a command, or agent = "tune".')
    return other


def _key(role: Role) -> str:
    """Roles with the same key share one endpoint and one client."""
    return role.model_dump_json(exclude={"timeout"})
