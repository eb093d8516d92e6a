"""Write a task as a commented task file."""

import json
import re
from typing import Any

from sapwood.task.formats.common import Table

# Each key's comment and, for a key that is worth showing when unset, an example.
KEYS: dict[str, dict[str, tuple[str, Any]]] = {
    "": {
        "goal": ("what the agents are told to do", None),
        "metric": ("the name under which the evaluator reports its score", None),
        "direction": ("maximize or minimize", None),
    },
    "files": {
        "edit": ("gitignore-style patterns; default: all that is neither protected nor hidden", ["src"]),
        "protect": ("readable, never changed; so is any file that a command below names", ["data"]),
        "hide": ("kept from the agents", ["data/test"]),
        "blocks": ("only lines inside EVOLVE-BLOCK markers may change", None),
    },
    "evaluate": {
        "produce": ("runs first, without the hidden files; the commands below grade its output", None),
        "dev": ("guides the search", None),
        "test": ("held out; decides merges. Without it, the result is not held out", "python eval.py test"),
        "final": ("run only after the search, for the reported gain", "python eval.py final"),
        "check": ("must pass before a candidate is scored", "pytest -q"),
        "timeout": ("for each command: seconds, or like 10m", "10m"),
        "timed": ("each evaluation has the machine to itself", None),
    },
    "gate": {"min_gain": ("the least gain worth a merge", "2%")},
    "budget": {"attempts": ("the first limit reached ends the run; also tokens, usd and time", 20)},
    "coordinator": {"model": ("or agent, or command", "anthropic:NAME")},
    "executor": {"model": ("default: the coordinator's", "anthropic:NAME")},
    "sandbox": {
        "network": ("commands have none by default", True),
        "read": ("further folders, read-only", ["~/datasets"]),
        "mount": ("workspace folders, shown at absolute paths", None),
    },
}


def task_text(table: Table, heading: list[str]) -> str:
    lines = [f"# {' '.join(text.split())}" for text in heading]
    for name, keys in KEYS.items():
        section = table.get(name, {}) if name else {key: table[key] for key in keys if key in table}
        lines += ["", f"[{name}]"] if name else [""]
        for key in {**keys, **section}:
            comment, example = keys.get(key, ("", None))
            if section.get(key):
                lines.append(f"{key} = {_value(section[key])}{f'  # {comment}' * bool(comment)}")
            elif example:
                lines.append(f"# {key} = {_value(example)}  # {comment}")
    return "\n".join(lines) + "\n"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_value(key)} = {_value(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str) and re.search('["\n]', value) and not re.search(r"'''|[\x00-\x08\x0b-\x1f\x7f]", value):
        return f"'''{value}'''"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
