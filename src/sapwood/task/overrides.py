"""The types of the settings that a caller may lay over a task. This module does not load pydantic.

A setting is named like its flag. `None` leaves the task's value, and a number may be text, as on the command line.
"""

from typing import TypedDict


class ModelOverrides(TypedDict, total=False):
    """For both roles."""

    model: str | None
    base_url: str | None


class SandboxOverrides(TypedDict, total=False):
    sandbox: str | None


class AgentOverrides(ModelOverrides, SandboxOverrides, total=False):
    agent: str | None


class CostOverrides(TypedDict, total=False):
    tokens: int | str | None
    usd: float | str | None
    time: float | str | None


class BudgetOverrides(CostOverrides, total=False):
    """The keys of `BudgetSection`."""

    attempts: int | str | None
    evaluations: int | str | None


class SearchOverrides(TypedDict, total=False):
    """The keys of `SearchSection`."""

    policy: str | None
    parallel: int | str | None
    seed: int | str | None
    rounds: int | str | None
    target: float | str | None
    patience: int | str | None
    alpha: float | str | None
    tree: bool | None
    insights: bool | None
    episode: bool | None
    skills: bool | None
    approve: str | None


class ResourcesOverrides(TypedDict, total=False):
    """The keys of `ResourcesSection`."""

    ray: str | None
    cpus: float | str | None
    gpus: int | str | None


class Overrides(AgentOverrides, BudgetOverrides, SearchOverrides, ResourcesOverrides):
    """Every setting."""
