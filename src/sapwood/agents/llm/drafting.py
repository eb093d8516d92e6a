"""Have a model draft an evaluator and a split. Nothing is written or run here."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from sapwood.agents.context.briefs import prompt
from sapwood.errors import UsageError
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.memory_log import MemoryUsageLog
from sapwood.models.providers import connect
from sapwood.models.structured import UnusableReplyError, structured
from sapwood.task.files import is_junk, is_secret, reaching_out
from sapwood.task.load import TASK_FILE
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets
from sapwood.text import list_some

FILES_SHOWN, HEAD_BYTES, DATA_BYTES = 30, 2_000, 400
DATA = (".csv", ".tsv", ".json", ".jsonl", ".txt")


class NewFile(BaseModel):
    path: str
    content: str


class EvaluatorDraft(BaseModel):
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


def overview(place: Path, paths: list[str]) -> str:
    plain = [path for path in paths if (place / path).is_file() and not (place / path).is_symlink()]
    brief = f"Files: {list_some(plain, 300)}"
    for path in sorted(plain, key=lambda path: path.count("/"))[:FILES_SHOWN]:
        with open(place / path, "rb") as file:
            head = file.read(DATA_BYTES if path.endswith(DATA) else HEAD_BYTES)
        brief += "" if b"\0" in head else f"\n\n--- The start of {path}\n{head.decode(errors='replace')}"
    return brief


async def draft_evaluator(
    task: Task, place: Path, paths: list[str], tell: Callable[[str], None], advice: str = ""
) -> dict[str, Any]:
    """`paths` are the files that the model may see. The draft's `files` maps each new path to its text."""

    def parse(data: dict[str, Any]) -> dict[str, Any]:
        draft = EvaluatorDraft.model_validate(data)
        if word := reaching_out([draft.dev, draft.test, draft.produce, *draft.hide, *draft.inputs], place):
            raise ValueError(f"{word!r} lies outside the repository")
        for path in (each.path for each in draft.files):
            # A path that resolves to itself has no `..` and passes through no link.
            inside = (place / path).resolve() == place / path and not os.path.isabs(path)
            if not inside or os.path.lexists(place / path) or is_junk(path) or is_secret(path) or path == TASK_FILE:
                raise ValueError(f"{path!r} is not a new file inside the repository")
        return draft.model_dump() | {"files": {each.path: each.content for each in draft.files}}

    brief = f"Goal: {task.goal}\n\n{overview(place, paths)}\n\n{advice}".strip()
    endpoint, usage_log, schema = connect(task.coordinator, 0), MemoryUsageLog(tell), EvaluatorDraft.model_json_schema()
    schema["properties"]["files"]["items"] = schema.pop("$defs")["NewFile"]
    secrets = Secrets([endpoint.key_name])
    client, brief = Client(endpoint, usage_log, secrets), secrets.redact(brief)
    try:
        return await structured(
            client, lambda: Conversation(usage_log), prompt("drafting"), brief.strip, schema.copy, parse, {}
        )
    except UnusableReplyError:
        raise UsageError(f"{endpoint.label} gave no usable draft. Try another model, or write it yourself.") from None
    finally:
        tell(f"The model took {usage_log.ledger.total.tokens:,} tokens, in and out.")
