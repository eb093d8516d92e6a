"""Read a coordinator's JSON, from a model or a command, as leniently as is safe.

Each function raises ValueError on what can't be used.
"""

import json
from typing import Any

from sapwood.agents.interfaces import DEFAULT_PRIOR, Idea
from sapwood.text import clip

PLAN_PARTS = ("question", "implementation", "data_strategy", "pitfalls", "refuted_if")
# Where a plan that came as plain text is kept.
FREE_PLAN = "plan"
TEXT_CHARACTERS = 20_000
MAX_IDEAS = 10_000


def text_of(value: Any) -> str:
    """Any JSON value as bounded text, with no lone surrogate."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return clip(text.strip(), TEXT_CHARACTERS).encode(errors="replace").decode()


def ideas_in(reply: dict[str, Any]) -> list[Idea]:
    listed = reply.get("hypotheses")
    if not isinstance(listed, list):
        raise ValueError('"hypotheses" must be a list')
    if len(listed) > MAX_IDEAS:
        raise ValueError(f"it holds over {MAX_IDEAS:,} hypotheses")
    ideas = []
    for each in listed:
        entry = each if isinstance(each, dict) else {"hypothesis": each}
        if hypothesis := text_of(entry.get("hypothesis")):
            ideas.append(Idea(hypothesis, _plan_in(entry), _prior_in(entry), text_of(entry.get("rationale"))))
    if listed and not ideas:
        raise ValueError('each entry of "hypotheses" needs a "hypothesis"')
    return ideas


def _plan_in(entry: dict[str, Any]) -> dict[str, str]:
    """The parts may stand under "plan", or beside the hypothesis."""
    given = entry.get("plan")
    parts = dict(given) if isinstance(given, dict) else {FREE_PLAN: given}
    for part in PLAN_PARTS:
        if part in entry:
            parts[part] = entry[part]
    plan = {}
    for part, value in parts.items():
        if text := text_of(value):
            plan[text_of(part)] = text
    return plan


def _prior_in(entry: dict[str, Any]) -> float:
    try:
        prior = float(entry.get("prior", DEFAULT_PRIOR))
    except (TypeError, ValueError, OverflowError):
        return DEFAULT_PRIOR
    if 0 <= prior <= 1:
        return prior
    is_percentage = 1 < prior <= 100
    if is_percentage:
        return prior / 100
    return DEFAULT_PRIOR


def notes_in(reply: dict[str, Any], key: str, field: str) -> dict[str, str]:
    """Text by node id, given as an object or as a list of {"node", field}."""
    given = reply.get(key) or {}
    if isinstance(given, list) and all(isinstance(each, dict) for each in given):
        given = {text_of(each.get("node")): each.get(field) for each in given}
    if not isinstance(given, dict):
        raise ValueError(f'"{key}" must give text for each node id')
    notes = {}
    for node, value in given.items():
        if text := text_of(value):
            notes[node] = text
    return notes


def reflection_in(reply: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The insights, and the reasons to prune, by node id."""
    return notes_in(reply, "insights", "insight"), notes_in(reply, "prune", "reason")
