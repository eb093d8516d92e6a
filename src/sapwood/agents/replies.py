"""Read a coordinator's JSON, from a model or a command. Each raises ValueError on what can't be used."""

import json
from typing import Any

from sapwood.agents.interfaces import Idea
from sapwood.text import clip

PLAN_PARTS = ("question", "implementation", "data_strategy", "pitfalls", "refuted_if")
# Where a plan that came as plain text is kept.
FREE_PLAN = "plan"
TEXT_CHARACTERS = 20_000
MAX_IDEAS = 10_000


def text_of(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return clip(text.strip(), TEXT_CHARACTERS).encode(errors="replace").decode()


def ideas_in(reply: dict[str, Any]) -> list[Idea]:
    listed = reply.get("hypotheses")
    if not isinstance(listed, list):
        raise ValueError('"hypotheses" must be a list')
    if len(listed) > MAX_IDEAS:
        raise ValueError(f"it holds over {MAX_IDEAS:,} hypotheses")
    entries = (each if isinstance(each, dict) else {"hypothesis": each} for each in listed)
    ideas = [_idea(entry) for entry in entries if text_of(entry.get("hypothesis"))]
    if listed and not ideas:
        raise ValueError('each entry of "hypotheses" needs a "hypothesis"')
    return ideas


def _idea(entry: dict[str, Any]) -> Idea:
    given = entry.get("plan")
    parts = given if isinstance(given, dict) else {FREE_PLAN: given}
    parts |= {part: entry[part] for part in PLAN_PARTS if part in entry}
    try:
        prior = float(entry.get("prior", 0.5))
    except (TypeError, ValueError, OverflowError):
        prior = 0.5
    prior = prior / 100 if 1 < prior <= 100 else prior
    return Idea(
        text_of(entry["hypothesis"]),
        {text_of(part): text for part, value in parts.items() if (text := text_of(value))},
        prior if 0 <= prior <= 1 else 0.5,
        text_of(entry.get("rationale")),
    )


def notes_in(reply: dict[str, Any], key: str, field: str) -> dict[str, str]:
    """Text by node id, given as an object or as a list of {"node", field}."""
    given = reply.get(key) or {}
    if isinstance(given, list) and all(isinstance(each, dict) for each in given):
        given = {text_of(each.get("node")): each.get(field) for each in given}
    if not isinstance(given, dict):
        raise ValueError(f'"{key}" must give text for each node id')
    return {node: text for node, value in given.items() if (text := text_of(value))}
