"""Read a task file, lay flags over it, and say plainly what is wrong with either."""

import difflib
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sapwood.errors import UsageError
from sapwood.task.schema import FLAG_SECTIONS, Task

logger = logging.getLogger(__name__)

TASK_FILE = "sapwood.toml"
MAX_BYTES = 1_000_000
ROLES = ("coordinator", "executor")
# The keys that say who fills a role. A role has only one of them.
KINDS = ("model", "agent", "command")
PROVIDERS = ("anthropic", "openai", "google", "local")
# In the search for a misspelt key, the right name under the wrong heading beats a similar name under this one.
SAME_SECTION_BONUS = 0.1

SMALLEST_TASK = """\
    goal = "What to improve, in a sentence."
    metric = "score"
    direction = "maximize"

    [evaluate]
    dev = "python eval.py dev"
    test = "python eval.py test"\
"""
WHEN_MISSING = {
    "direction": 'write direction = "maximize" or "minimize"; it is never guessed',
    "goal": "say in a sentence what to improve",
    "evaluate": 'add the section, with dev = "a command that prints the metric"',
    "evaluate.dev": "give a command that prints the metric",
}


def load_task(path: Path, settings: Mapping[str, Any] | None = None) -> Task:
    logger.debug("Reading the task from %s", path)
    table = _lower_keys(_read_toml(path), path.name)
    table = _with_server_key(table, "model", "SAPWOOD_SERVER_MODEL")
    return build_task(table, with_default_model(settings or {}), path.name)


def build_task(data: Mapping[str, Any], settings: Mapping[str, Any], source: str) -> Task:
    """Validate `data` with `settings`, which are the keys of `task.overrides.Overrides`, laid over it."""
    # A resumed run may find its server at a new address. It keeps its model, or its scores would not compare.
    table = _with_server_key(data, "base_url", "SAPWOOD_SERVER_URL")
    given = {name: value for name, value in settings.items() if value is not None}
    if given:
        # Names alone, since an address may hold a key.
        logger.debug("Settings over %s: %s", source, ", ".join(given))
    try:
        return Task.model_validate(_with_settings(table, given))
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem) for problem in error.errors())
        listed = "\n".join(f"  {problem}" for problem in problems)
        where = f"{source} or the flags" if given else source
        raise UsageError(f"Please fix {where}:\n{listed}") from None


def with_default_model(settings: Mapping[str, Any]) -> dict[str, Any]:
    model = os.environ.get("SAPWOOD_MODEL")
    already_chosen = settings.get("model") or settings.get("agent")
    if model and not already_chosen:
        return {**settings, "model": model}
    return dict(settings)


def has_provider(model: str) -> bool:
    """Whether the name says who serves the model. A bare name needs a `base_url`."""
    return model.partition(":")[0] in PROVIDERS


def known_keys(model: type[BaseModel] = Task, prefix: str = "") -> Iterator[str]:
    """Every section and key, by its dotted name."""
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from known_keys(kind, f"{prefix}{name}.")


def _read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"{path} is not valid TOML. {error}"
        lines = text.split("\n")
        for number in re.findall(r"at line (\d+)", str(error)):
            # Escaped, so that a pasted no-break space or curly quote shows.
            message += f": {lines[int(number) - 1]!a:.200}"
        raise UsageError(message) from None


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES:,} bytes, which is too large for a task file.")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise UsageError(
            f"There is no task file at {path}. Run `sapwood init`, or write one like this:\n\n{SMALLEST_TASK}"
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from None


def _lower_keys(table: dict[str, Any], source: str) -> dict[str, Any]:
    lowered = {}
    for key, value in table.items():
        # The keys of `mount` are paths.
        if isinstance(value, dict) and key != "mount":
            value = _lower_keys(value, source)
        lowered[key.lower()] = value
    if len(lowered) < len(table):
        raise UsageError(f"{source} sets a key twice, in different letter cases: {', '.join(table)}.")
    return lowered


def _with_server_key(table: Mapping[str, Any], key: str, variable: str) -> dict[str, Any]:
    """If the task has an `evaluate.server`, the environment variable overrides this key of it."""
    value = os.environ.get(variable)
    match table:
        case {"evaluate": {"server": dict(server)} as evaluate} if value and value != server.get(key):
            changed = {**server, key: value}
            if key == "model":
                # Another model must not inherit the old one's price.
                changed["price"] = None
            return {**table, "evaluate": {**evaluate, "server": changed}}
    return dict(table)


def _with_settings(table: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(table)
    for name, value in given.items():
        for section, key in _keys_set_by(name):
            current = merged.get(section, {})
            if not isinstance(current, dict):
                # Validation says what is wrong with it.
                continue
            if key in KINDS and current.get(key) != value:
                dropped = _outdated_keys(current, key, value) - given.keys()
                current = {other: kept for other, kept in current.items() if other not in dropped}
            merged[section] = {**current, key: value}
    return merged


def _keys_set_by(setting: str) -> list[tuple[str, str]]:
    """The section and the key of each place in the task where this setting lands."""
    if setting in ("model", "agent", "base_url"):
        return [(role, setting) for role in ROLES]
    if setting == "sandbox":
        return [("sandbox", "backend")]
    for section, model in FLAG_SECTIONS.items():
        if setting in model.model_fields:
            return [(section, setting)]
    raise UsageError(f"There is no setting named {setting!r}.")


def _outdated_keys(role: Mapping[str, Any], kind: str, name: object) -> set[str]:
    """When a role changes hands, another model must not inherit the old one's price, nor an agent its server."""
    outdated = set(KINDS)
    keeps_server = kind == "model" and not has_provider(str(name))
    if not keeps_server:
        outdated.update(("base_url", "key_env"))
    if any(role.get(each) for each in KINDS):
        outdated.add("price")
    return outdated


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}: did you mean {_nearest_key(key)!r}?"
    if problem["type"] == "missing":
        return f"{key} is missing: {WHEN_MISSING.get(key, 'add it')}"
    if problem["type"] == "model_type":
        return f"{key} must be a section, written [{key}]"
    message = problem["msg"].removeprefix("Value error, ")
    message = message[0].lower() + message[1:]
    # An address may hold the very key that is being refused.
    if isinstance(problem["input"], dict) or key.endswith("url"):
        return f"{key}: {message}"
    return f"{key} = {problem['input']!r:.60}: {message}"


def _nearest_key(key: str) -> str:
    section, _, name = key.rpartition(".")

    def likeness(known: str) -> float:
        known_section, _, known_name = known.rpartition(".")
        ratio = difflib.SequenceMatcher(None, name, known_name).ratio()
        if section == known_section:
            return ratio + SAME_SECTION_BONUS
        return ratio

    return max(known_keys(), key=likeness)
