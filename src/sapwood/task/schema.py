"""What a task file may say."""

import math
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

SECONDS_PER = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
SECONDS_PER |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*)\s*")


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    parts = [
        (float(number), SECONDS_PER.get(unit[:-1] if len(unit) > 2 and unit[-1] == "s" else unit or "s", 0))
        for number, unit in DURATION_PART.findall(text)
    ]
    if not parts or DURATION_PART.sub("", text) or not all(scale for _, scale in parts):
        raise ValueError('write a duration as seconds, or like "90s", "10m" or "48h"')
    return sum(number * scale for number, scale in parts)


def _min_gain(value: float | str) -> float | str:
    try:
        number = float(str(value).strip().removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError('write a number in the metric\'s unit, or a share like "2%", and not below zero')
    return f"{number}%" if str(value).strip().endswith("%") else number


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError('write a full address, like "http://localhost:11434/v1"')
    if parts.password:
        raise ValueError("an address is stored with the run, so put the key in a variable and name it in key_env")
    return url


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


def _word(value: Any) -> Any:
    return value.strip().lower().replace("mise", "mize") if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1, max_length=20_000, pattern=r"^[^\x00]*$")]
Texts = Annotated[list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_a_flag)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_flag)]
Duration = Annotated[Positive, BeforeValidator(_seconds)]


class Section(BaseModel):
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

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]
    cached: Annotated[float, Field(ge=0)] | None = None

    def of(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float:
        saved = 0 if self.cached is None else cached_tokens * (self.input - self.cached)
        return (input_tokens * self.input - saved + output_tokens * self.output) / 1e6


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
    timeout: Duration = 600
    timed: bool | None = None
    server: Server | None = None

    @property
    def commands(self) -> list[str]:
        return [line for line in (self.dev, self.test, self.final, self.check, self.produce) if line]

    @property
    def gate_split(self) -> str:
        return "test" if self.test else "dev"

    @property
    def search_splits(self) -> list[str]:
        return ["dev", "test"] if self.test else ["dev"]

    @property
    def report_split(self) -> str:
        return "final" if self.final else self.gate_split


class GateSection(Section):
    min_gain: Annotated[float | str, AfterValidator(_min_gain)] = 0.0
    max_repeats: Count | None = None
    process_time: bool = True


class BudgetSection(Section):
    attempts: Count | None = None
    tokens: Count | None = None
    usd: Positive | None = None
    time: Duration | None = None


class SearchSection(Section):
    policy: Text = "auto"
    parallel: Annotated[Count, Field(le=256)] = 1
    seed: int = 0
    rounds: Annotated[Count, Field(le=1000)] = 4
    target: float | None = None
    patience: Count | None = None
    alpha: Annotated[float, Field(ge=0)] | None = None
    tree: bool = True
    insights: bool = True
    episode: bool = False
    skills: bool = True
    approve: Annotated[Literal["nothing", "ideas", "merges", "both"], BeforeValidator(_word)] = "nothing"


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
    agent: Annotated[Literal["claude", "codex", "tune"], BeforeValidator(_word)] | None = None
    command: Text | None = None
    timeout: Duration = 4 * 3600

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.model, self.agent, self.command)) > 1:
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

    ray: Text | None = None
    cpus: Positive | None = None
    gpus: Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)] | None = None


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
