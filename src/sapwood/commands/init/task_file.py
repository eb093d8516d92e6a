"""Write a task as a commented task file."""

import json
import re
import textwrap
from dataclasses import dataclass

from sapwood.task.formats.common import Table

NEEDS_ESCAPING = re.compile('["\n]')
NOT_ALLOWED_IN_LITERAL = re.compile(r"'''|[\x00-\x08\x0b-\x1f\x7f]")
NOT_ALLOWED_IN_COMMENT = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
COMMENT_WIDTH = 100


@dataclass(frozen=True)
class KeyHelp:
    comment: str = ""
    # For a key that is worth showing, commented out, when it is unset.
    example: object = None


TOP_LEVEL_HELP = {
    "goal": KeyHelp("what the agents are told to do"),
    "metric": KeyHelp("the name under which the evaluator reports its score"),
    "direction": KeyHelp("maximize or minimize"),
}
SECTION_HELP = {
    "files": {
        "edit": KeyHelp("gitignore-style patterns; default: all that is neither protected nor hidden", ["src"]),
        "protect": KeyHelp("readable, never changed; so is any file that a command below names", ["data"]),
        "hide": KeyHelp("kept from the agents", ["data/test"]),
        "blocks": KeyHelp("only lines inside EVOLVE-BLOCK markers may change"),
    },
    "evaluate": {
        "produce": KeyHelp("runs first, without the hidden files; the commands below grade its output"),
        "dev": KeyHelp("guides the search"),
        "test": KeyHelp("held out; decides merges. Without it, the result is not held out", "python eval.py test"),
        "final": KeyHelp("run only after the search, for the reported gain", "python eval.py final"),
        "check": KeyHelp("must pass before a candidate is scored", "pytest -q"),
        "timeout": KeyHelp("for each command: seconds, or like 10m", "10m"),
        "timed": KeyHelp("each evaluation has the machine to itself"),
    },
    "gate": {"min_gain": KeyHelp("the least gain worth a merge", "2%")},
    "budget": {"attempts": KeyHelp("the first limit reached ends the run; also tokens, usd and time", 20)},
    "coordinator": {"model": KeyHelp("or agent, or command", "anthropic:NAME")},
    "executor": {"model": KeyHelp("default: the coordinator's", "anthropic:NAME")},
    "sandbox": {
        "network": KeyHelp("commands have none by default", True),
        "read": KeyHelp("further folders, read-only", ["~/datasets"]),
        "mount": KeyHelp("workspace folders, shown at absolute paths"),
    },
}


def task_text(table: Table, heading: list[str]) -> str:
    """The texts of the `heading` become comments."""
    lines: list[str] = []
    for text in heading:
        # A text of several paragraphs is set off from the one before.
        if lines and "\n" in text:
            lines.append("#")
        lines += _comment_lines(text)
    top_level = {key: table[key] for key in TOP_LEVEL_HELP if key in table}
    lines.append("")
    lines += _key_lines(top_level, TOP_LEVEL_HELP)
    for name, help_by_key in SECTION_HELP.items():
        lines += ["", f"[{name}]"]
        lines += _key_lines(table.get(name, {}), help_by_key)
    return "\n".join(lines) + "\n"


def _comment_lines(text: str) -> list[str]:
    """Prose is wrapped. An indented line is code, and stays whole."""
    lines = []
    for paragraph in text.split("\n"):
        clean = NOT_ALLOWED_IN_COMMENT.sub(" ", paragraph)
        if clean.startswith(" "):
            lines.append(clean)
        else:
            lines += textwrap.wrap(clean, COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def _key_lines(values: Table, help_by_key: dict[str, KeyHelp]) -> list[str]:
    """The keys that have a comment come first."""
    lines = []
    for key in dict.fromkeys([*help_by_key, *values]):
        key_help = help_by_key.get(key, KeyHelp())
        if values.get(key):
            line = f"{key} = {_toml(values[key])}"
        elif key_help.example:
            line = f"# {key} = {_toml(key_help.example)}"
        else:
            continue
        if key_help.comment:
            line += f"  # {key_help.comment}"
        lines.append(line)
    return lines


def _toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = [f"{_toml(key)} = {_toml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, str) and NEEDS_ESCAPING.search(value) and not NOT_ALLOWED_IN_LITERAL.search(value):
        return f"'''{value}'''"
    # JSON leaves the delete character as it is, and TOML does not allow that.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
