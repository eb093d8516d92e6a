"""A model that works outside any run: it supplies what an environment's source lacks, and writes skills."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter

from sapwood.agents.context.briefs import prompt
from sapwood.agents.llm.drafting import NewFile
from sapwood.errors import OutageError, UsageError
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.memory_log import MemoryUsageLog
from sapwood.models.providers import connect
from sapwood.models.structured import UnusableReplyError, structured
from sapwood.models.tools import Tool, shape
from sapwood.task.schema import Role
from sapwood.task.secrets import Secrets
from sapwood.text import one_line

T = TypeVar("T")
Json = dict[str, Any]
GOAL = shape({"goal": str})
REFERENCE = shape({"files": {"type": "array", "items": shape({"path": str, "content": str})}})
# The lengths stop a small model, which is held to the schema, from running on.
SKILL = shape(
    {"description": {"type": "string", "maxLength": 400}, "instructions": {"type": "string", "maxLength": 1600}}
)


class Teacher:
    def __init__(self, model: str, base_url: str | None, tell: Callable[[str], None]) -> None:
        try:
            self._role = Role(model=model, base_url=base_url)
        except ValueError:
            raise UsageError('Write --base-url in full, with no password, like "http://localhost:11434/v1".') from None
        endpoint, self._usage_log = connect(self._role, 0), MemoryUsageLog(tell)
        self.label, self.secrets = endpoint.label, Secrets([endpoint.key_name])
        self.room = Client(endpoint, self._usage_log, self.secrets).room // 2

    def goal(self, overview: str) -> str:
        return self._ask("teacher", f"{overview}\n\nName a goal.", GOAL, lambda reply: _text(reply, "goal"), {})

    def reference(self, goal: str, code: dict[str, str], setback: str) -> dict[str, str]:
        """New text for some of the editable files in `code`."""

        def parse(reply: Json) -> dict[str, str]:
            files = {each.path: each.content for each in TypeAdapter(list[NewFile]).validate_python(reply.get("files"))}
            if not files or files.keys() - code.keys():
                raise ValueError("give one or more of the editable files, and no other")
            return files

        brief = f"Goal: {goal}\n\n{listing(code)}\n\n{setback}\n\nWrite the reference."
        return self._ask("teacher", brief, REFERENCE, parse, {})

    def skill(self, material: str, tools: Mapping[str, Tool]) -> tuple[str, str]:
        """Its description and its body."""

        def parse(reply: Json) -> tuple[str, str]:
            description, body = (self.secrets.redact(_text(reply, key)) for key in ("description", "instructions"))
            return one_line(description, 1024), body

        return self._ask("skill", self.secrets.redact(material)[: self.room], SKILL, parse, tools)

    def _ask(self, system: str, brief: str, schema: Json, parse: Callable[[Json], T], tools: Mapping[str, Tool]) -> T:
        # A connection does not outlive its event loop.
        client, brief = Client(connect(self._role, 0), self._usage_log, self.secrets), self.secrets.redact(brief)
        asking = structured(
            client, lambda: Conversation(self._usage_log), prompt(system), brief.strip, lambda: schema, parse, tools
        )
        try:
            return asyncio.run(asking)
        except UnusableReplyError:
            raise OutageError(f"{self.label} gave no usable reply. Try another model.") from None
        finally:
            self._usage_log.note(f"{self.label} has taken {self._usage_log.ledger.total.tokens:,} tokens, in and out.")


def _text(reply: Json, key: str) -> str:
    if not (isinstance(text := reply.get(key), str) and 0 < len(text.strip()) <= 20_000):
        raise ValueError(f"give {key} as one text of at most 20,000 characters")
    return text.encode(errors="replace").decode()


def listing(files: dict[str, str]) -> str:
    return "\n".join(f"--- {path}\n{text}" for path, text in files.items())
