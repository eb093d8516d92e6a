"""Read a task file, lay flags over it, and say plainly what is wrong with either."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sapwood.errors import UsageError
from sapwood.task.schema import BudgetSection, ResourcesSection, SearchSection, Task

TASK_FILE = "sapwood.toml"
MAX_BYTES = 1_000_000
ROLES = ("coordinator", "executor")
KINDS = ("model", "agent", "command")
PROVIDERS = ("anthropic", "openai", "google", "local")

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
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES:,} bytes, which is too large for a task file.")
        text = path.read_text(encoding="utf-8-sig")
        data = tomllib.loads(text)
    except FileNotFoundError:
        raise UsageError(
            f"There is no task file at {path}. Run `sapwood init`, or write one like this:\n\n{SMALLEST_TASK}"
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        # Escaped, so that a pasted no-break space or curly quote shows.
        shown = "".join(f": {text.split(chr(10))[int(n) - 1]!a:.200}" for n in re.findall(r"at line (\d+)", str(error)))
        raise UsageError(f"{path} is not valid TOML. {error}{shown}") from None
    table = _with_server_key(_lower_keys(data, path.name), "model", "SAPWOOD_SERVER_MODEL")
    return build_task(table, with_default_model(settings or {}), path.name)


def _with_server_key(data: Mapping[str, Any], key: str, variable: str) -> dict[str, Any]:
    match data, os.environ.get(variable):
        case {"evaluate": {"server": dict(server)} as evaluate}, value if value and value != server.get(key):
            # Another model must not inherit the old one's price.
            changed = {key: value} | ({"price": None} if key == "model" else {})
            return {**data, "evaluate": {**evaluate, "server": server | changed}}
    return dict(data)


def with_default_model(settings: Mapping[str, Any]) -> dict[str, Any]:
    if (model := os.environ.get("SAPWOOD_MODEL")) and not (settings.get("model") or settings.get("agent")):
        return {**settings, "model": model}
    return dict(settings)


def build_task(data: Mapping[str, Any], settings: Mapping[str, Any], source: str) -> Task:
    """Validate `data` with `settings`, which are named like the command line's flags, laid over it."""
    # A resumed run may find its server at a new address. It keeps its model, or its scores would not compare.
    merged = _with_server_key(data, "base_url", "SAPWOOD_SERVER_URL")
    given = {name: value for name, value in settings.items() if value is not None}
    for name, value in given.items():
        for section, key in _homes(name):
            if isinstance(current := merged.get(section, {}), dict):
                if key in KINDS and current.get(key) != value:
                    # Another model must not inherit the old one's price, nor an agent its server.
                    keeps_server = key == "model" and value.partition(":")[0] not in PROVIDERS
                    gone = (*KINDS, *(() if keeps_server else ("base_url", "key_env")))
                    gone += ("price",) if any(current.get(kind) for kind in KINDS) else ()
                    current = {k: v for k, v in current.items() if k not in gone or k in given}
                merged[section] = {**current, key: value}
    try:
        return Task.model_validate(merged)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem) for problem in error.errors())
        where = f"{source} or the flags" if given else source
        raise UsageError(f"Please fix {where}:\n" + "\n".join(f"  {line}" for line in problems)) from None


def _homes(setting: str) -> list[tuple[str, str]]:
    if setting in ("model", "agent", "base_url"):
        return [(role, setting) for role in ROLES]
    if setting == "sandbox":
        return [("sandbox", "backend")]
    for section, model in (("budget", BudgetSection), ("search", SearchSection), ("resources", ResourcesSection)):
        if setting in model.model_fields:
            return [(section, setting)]
    raise UsageError(f"There is no setting named {setting!r}.")


def _lower_keys(table: dict[str, Any], source: str) -> dict[str, Any]:
    lowered = {
        key.lower(): _lower_keys(value, source) if isinstance(value, dict) and key != "mount" else value
        for key, value in table.items()
    }
    if len(lowered) < len(table):
        raise UsageError(f"{source} sets a key twice, in different letter cases: {', '.join(table)}.")
    return lowered


def known_keys(model: type[BaseModel] = Task, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from known_keys(kind, f"{prefix}{name}.")


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}: did you mean {_nearest(key)!r}?"
    if problem["type"] == "missing":
        return f"{key} is missing: {WHEN_MISSING.get(key, 'add it')}"
    if problem["type"] == "model_type":
        return f"{key} must be a section, written [{key}]"
    message = problem["msg"].removeprefix("Value error, ")
    # An address may hold the very key that is being refused.
    shown = "" if isinstance(problem["input"], dict) or key.endswith("url") else f" = {problem['input']!r:.60}"
    return f"{key}{shown}: {message[0].lower()}{message[1:]}"


def _nearest(key: str) -> str:
    section, _, name = key.rpartition(".")

    def likeness(known: str) -> float:
        known_section, _, known_name = known.rpartition(".")
        # The right name under the wrong heading beats a similar name under this one.
        return difflib.SequenceMatcher(None, name, known_name).ratio() + 0.1 * (section == known_section)

    return max(known_keys(), key=likeness)
