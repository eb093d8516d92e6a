"""Have a model draft an evaluator and a split. Nothing is written or run here."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sapwood.agents.context.briefs import prompt
from sapwood.errors import UsageError
from sapwood.models.client import Client
from sapwood.models.memory_log import MemoryUsageLog
from sapwood.models.providers import connect
from sapwood.models.reply_schema import Schema
from sapwood.models.structured import Question, UnusableReplyError, structured
from sapwood.task.command_paths import path_outside
from sapwood.task.files import is_junk, is_secret
from sapwood.task.load import TASK_FILE
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets
from sapwood.text import list_some

FILES_NAMED = 300
FILES_SHOWN = 30
HEAD_BYTES = 2_000
# A few lines show the format of a data file.
DATA_HEAD_BYTES = 400
DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt")


# The titles of these two classes are sent to the model, as any docstring of theirs would be.
class NewFile(BaseModel):
    path: str
    content: str


class EvaluatorDraft(BaseModel):
    model_config = ConfigDict(title="Draft")

    metric: str = Field(min_length=1)
    direction: Literal["minimize", "maximize"]
    dev: str = Field(min_length=1)
    test: str = Field(min_length=1)
    split: str = ""
    produce: str = ""
    inputs: list[str] = []
    edit: list[str]
    hide: list[str]
    files: list[NewFile]


def overview(folder: Path, paths: list[str]) -> str:
    """The names of the files, and the start of those nearest to the top."""
    regular = [path for path in paths if (folder / path).is_file() and not (folder / path).is_symlink()]
    brief = f"Files: {list_some(regular, FILES_NAMED)}"
    for path in sorted(regular, key=lambda path: path.count("/"))[:FILES_SHOWN]:
        with open(folder / path, "rb") as file:
            head = file.read(DATA_HEAD_BYTES if path.endswith(DATA_SUFFIXES) else HEAD_BYTES)
        is_binary = b"\0" in head
        if not is_binary:
            brief += f"\n\n--- The start of {path}\n{head.decode(errors='replace')}"
    return brief


async def draft_evaluator(
    task: Task, folder: Path, paths: list[str], tell: Callable[[str], None], advice: str = ""
) -> dict[str, Any]:
    """`paths` are the files that the model may see. The draft's `files` maps each new path to its text."""
    brief = f"Goal: {task.goal}\n\n{overview(folder, paths)}\n\n{advice}".strip()
    endpoint = connect(task.coordinator, 0)
    usage_log = MemoryUsageLog(tell)
    secrets = Secrets([endpoint.key_name])
    question = Question(
        system=prompt("drafting"),
        brief=secrets.redact(brief).strip(),
        schema=_draft_schema(),
        parse=partial(_checked_draft, folder),
    )
    try:
        return await structured(Client(endpoint, usage_log, secrets), question, role="coordinator")
    except UnusableReplyError:
        raise UsageError(f"{endpoint.label} gave no usable draft. Try another model, or write it yourself.") from None
    finally:
        tell(f"The model took {usage_log.ledger.total.tokens:,} tokens, in and out.")


def _draft_schema() -> Schema:
    """Pydantic's own schema, with its defaults and least lengths, and its one reference written out."""
    schema = EvaluatorDraft.model_json_schema()
    schema["properties"]["files"]["items"] = schema.pop("$defs")["NewFile"]
    return schema


def _checked_draft(folder: Path, data: dict[str, Any]) -> dict[str, Any]:
    draft = EvaluatorDraft.model_validate(data)
    if word := path_outside([draft.dev, draft.test, draft.produce, *draft.hide, *draft.inputs], folder):
        raise ValueError(f"{word!r} lies outside the repository")
    for file in draft.files:
        if not _may_be_created(folder, file.path):
            raise ValueError(f"{file.path!r} is not a new file inside the repository")
    return draft.model_dump() | {"files": {file.path: file.content for file in draft.files}}


def _may_be_created(folder: Path, path: str) -> bool:
    # A path that resolves to itself has no `..` and passes through no link.
    is_inside = (folder / path).resolve() == folder / path and not os.path.isabs(path)
    if not is_inside or os.path.lexists(folder / path):
        return False
    return not (is_junk(path) or is_secret(path) or path == TASK_FILE)
