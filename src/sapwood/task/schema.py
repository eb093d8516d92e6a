"""What a task file may say."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
SECONDS_PER = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
}
DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*)\s*")
TOKENS_PER_PRICE = 1e6
MAX_PARALLEL = 256


def _seconds(value: Any) -> Any:
    """Read a duration such as "90" or "1h 30m"."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    parts = DURATION_PART.findall(text)
    unread = DURATION_PART.sub("", text)
    if not parts or unread or any(unit not in SECONDS_PER for _, unit in parts):
        raise ValueError('write a duration as seconds, or like "90s", "10m" or "48h"')
    return sum(float(number) * SECONDS_PER[unit] for number, unit in parts)


def _min_gain(value: float | str) -> float | str:
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError('write a number in the metric\'s unit, or a share like "2%", and not below zero')
    if text.endswith("%"):
        return f"{number}%"
    return number


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError('write a full address, like "http://localhost:11434/v1"')
    if parts.password:
        raise ValueError("an address is stored with the run, so put the key in a variable and name it in key_env")
    return url


def _not_a_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


def _word(value: Any) -> Any:
    """Take a keyword in any letter case, and in British spelling."""
    if not isinstance(value, str):
        return value
    return value.strip().lower().replace("mise", "mize")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1, max_length=20_000, pattern=r"^[^\x00]*$")]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_a_bool)]
NonNegative = Annotated[float, Field(ge=0)]
CountOrZero = Annotated[int, Field(ge=0), BeforeValidator(_not_a_bool)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_bool)]
Duration = Annotated[Positive, BeforeValidator(_seconds)]
Approval = Annotated[Literal["nothing", "ideas", "merges", "both"], BeforeValidator(_word)]


@dataclass(frozen=True)
class Flag:
    """Gives a key of one of `FLAG_SECTIONS` a flag of the same name, on each command that takes that section.

    With no `metavar`, the flag is a switch: `--NAME/--no-NAME`. For type checkers, name the key in `task.overrides`.
    """

    metavar: str | None
    help: str


class Section(BaseModel):
    """A table of the task file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class FilesSection(Section):
    edit: Texts | None = None
    protect: Texts = []
    hide: Texts = []
    inputs: Texts = []
    reference: Text | None = None
    blocks: bool = False


class Price(Section):
    """Dollars per million tokens."""

    input: NonNegative
    output: NonNegative
    cached: NonNegative | None = None

    def of(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float:
        saved = 0.0
        if self.cached is not None:
            saved = cached_tokens * (self.input - self.cached)
        return (input_tokens * self.input - saved + output_tokens * self.output) / TOKENS_PER_PRICE


class Server(Section):
    """The OpenAI-compatible server that evaluation commands may reach."""

    base_url: Annotated[Text, AfterValidator(_server_url)]
    model: Text
    key_env: Text | None = None
    price: Price | None = None


class EvaluateSection(Section):
    dev: Text
    test: Text | None = None
    final: Text | None = None
    check: Text | None = None
    produce: Text | None = None
    setup: Text | None = None
    timeout: Duration = 10 * MINUTE
    timed: bool | None = None
    server: Server | None = None

    @property
    def commands(self) -> list[str]:
        return [line for line in (self.dev, self.test, self.final, self.check, self.produce) if line]

    @property
    def gate_split(self) -> str:
        """The split that decides merges."""
        return "test" if self.test else "dev"

    @property
    def search_splits(self) -> list[str]:
        return ["dev", "test"] if self.test else ["dev"]

    @property
    def report_split(self) -> str:
        """The split on which the run's gain is measured."""
        return "final" if self.final else self.gate_split


class GateSection(Section):
    min_gain: Annotated[float | str, AfterValidator(_min_gain)] = 0.0
    max_repeats: Count | None = None
    process_time: bool = True


class BudgetSection(Section):
    attempts: Annotated[Count | None, Flag("N", "Stop after this many attempts. [default: 20]")] = None
    tokens: Annotated[Count | None, Flag("N", "Stop at this many tokens, in and out.")] = None
    usd: Annotated[Positive | None, Flag("N", "Stop at this many dollars.")] = None
    time: Annotated[Duration | None, Flag("TIME", "Stop after this long, such as 90s, 10m or 8h.")] = None
    evaluations: Annotated[Count | None, Flag("N", "Stop at this many evaluations, of all splits together.")] = None


class SearchSection(Section):
    policy: Annotated[Text, Flag("NAME", "auto, htr, mcts, linear, uct, greedy or random.")] = "auto"
    parallel: Annotated[Count, Field(le=MAX_PARALLEL), Flag("N", "Attempts side by side.")] = 1
    seed: Annotated[int, Flag("N", "Seeds the policy and the evaluations.")] = 0
    rounds: Annotated[Count, Field(le=1000), Flag("N", "An attempt's allowance of evaluations.")] = 4
    target: Annotated[float | None, Flag("SCORE", "Stop when the trunk's dev score reaches this.")] = None
    patience: Annotated[Count | None, Flag("N", "Stop after this many attempts without a merge.")] = None
    alpha: Annotated[NonNegative | None, Flag("N", "A fixed exponent for mcts.")] = None
    tree: Annotated[bool, Flag(None, "Off: a flat queue of ideas.")] = True
    insights: Annotated[bool, Flag(None, "Off: agents are told no lessons.")] = True
    episode: bool = False
    skills: Annotated[bool, Flag(None, "Off: agents are given no skills.")] = True
    approve: Annotated[Approval, Flag("WHAT", "Wait for your approval of ideas, merges or both.")] = "nothing"


class ModelChoice(Section):
    model: Text | None = None
    base_url: Annotated[Text, AfterValidator(_server_url)] | None = None
    key_env: Text | None = None
    price: Price | None = None

    @model_validator(mode="after")
    def _server_has_model(self) -> Self:
        if self.base_url and not self.model:
            raise ValueError("base_url needs a model: the name under which that server knows it")
        return self


class ResearchSection(ModelChoice):
    sources: Texts = []
    turns: Annotated[Count, Field(le=1000)] = 6
    plateau: Count = 8
    novelty: bool = True

    @property
    def role(self) -> "Role":
        return Role(**self.model_dump(include=set(ModelChoice.model_fields)))


class Role(ModelChoice):
    """Who does the coordinator's or the executor's work: a model, a named agent, or a command."""

    agent: Annotated[Literal["claude", "codex", "tune"], BeforeValidator(_word)] | None = None
    command: Text | None = None
    timeout: Duration = 4 * HOUR

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        chosen = [kind for kind in (self.model, self.agent, self.command) if kind is not None]
        if len(chosen) > 1:
            raise ValueError("set only one of model, agent and command")
        return self

    @property
    def label(self) -> str | None:
        return self.model or self.agent or self.command


class SandboxSection(Section):
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = "auto"
    network: bool = False
    env: Texts = []
    read: Texts = []
    mount: dict[Text, Text] = {}
    memory_gb: Positive | None = None


class ResourcesSection(Section):
    """What one attempt gets."""

    ray: Annotated[Text | None, Flag("ADDRESS", "Run on a Ray cluster; local starts one.")] = None
    cpus: Annotated[Positive | None, Flag("N", "CPUs for each attempt, on Ray.")] = None
    gpus: Annotated[CountOrZero | None, Flag("N", "GPUs for each attempt.")] = None


class Task(Section):
    goal: Text
    metric: Annotated[Text, Field(max_length=200)] = "score"
    direction: Annotated[Literal["minimize", "maximize"], BeforeValidator(_word)]
    files: FilesSection = FilesSection()
    evaluate: EvaluateSection
    gate: GateSection = GateSection()
    budget: BudgetSection = BudgetSection()
    search: SearchSection = SearchSection()
    coordinator: Role = Role()
    executor: Role = Role()
    research: ResearchSection = ResearchSection()
    sandbox: SandboxSection = SandboxSection()
    resources: ResourcesSection = ResourcesSection()

    @property
    def maximize(self) -> bool:
        return self.direction == "maximize"


# Each key of these sections is also a setting: it may be given by its bare name, and then overrides the file.
FLAG_SECTIONS: dict[str, type[Section]] = {
    "budget": BudgetSection,
    "search": SearchSection,
    "resources": ResourcesSection,
}


def flags_of(section: str) -> dict[str, Flag]:
    """The flags of one of `FLAG_SECTIONS`, by key."""
    flags = {}
    for key, field in FLAG_SECTIONS[section].model_fields.items():
        for annotation in field.metadata:
            if isinstance(annotation, Flag):
                flags[key] = annotation
    return flags
