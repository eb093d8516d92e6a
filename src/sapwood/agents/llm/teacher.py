"""A model that works outside any run: it supplies what an environment's source lacks, and writes skills."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter

from sapwood.agents.context.briefs import prompt
from sapwood.agents.llm.drafting import NewFile
from sapwood.errors import OutageError, UsageError
from sapwood.models.client import Client
from sapwood.models.memory_log import MemoryUsageLog
from sapwood.models.providers import connect
from sapwood.models.reply_schema import terse_schema
from sapwood.models.structured import Question, UnusableReplyError, structured
from sapwood.models.tools import Tool
from sapwood.task.schema import Role
from sapwood.task.secrets import Secrets
from sapwood.text import one_line

T = TypeVar("T")
Json = dict[str, Any]
TEXT_CHARACTERS = 20_000
DESCRIPTION_CHARACTERS = 1024


class GoalReply(BaseModel):
    goal: str


class ReferenceReply(BaseModel):
    files: list[NewFile]


class SkillReply(BaseModel):
    """The lengths stop a small model, which is held to the schema, from running on. Longer texts are accepted."""

    description: str = Field(max_length=400)
    instructions: str = Field(max_length=1600)


class Teacher:
    def __init__(self, model: str, base_url: str | None, tell: Callable[[str], None]) -> None:
        try:
            self._role = Role(model=model, base_url=base_url)
        except ValueError:
            raise UsageError('Write --base-url in full, with no password, like "http://localhost:11434/v1".') from None
        endpoint = connect(self._role, 0)
        self._usage_log = MemoryUsageLog(tell)
        self.label = endpoint.label
        self.secrets = Secrets([endpoint.key_name])
        # The characters that a brief may have: half of what a conversation may hold.
        self.room = Client(endpoint, self._usage_log, self.secrets).room // 2

    def goal(self, overview: str) -> str:
        def parse(reply: Json) -> str:
            return _text(reply, "goal")

        brief = f"{overview}\n\nName a goal."
        return self._ask(Question(system=prompt("teacher"), brief=brief, schema=terse_schema(GoalReply), parse=parse))

    def reference(self, goal: str, code: dict[str, str], setback: str) -> dict[str, str]:
        """New text for some of the editable files in `code`."""

        def parse(reply: Json) -> dict[str, str]:
            given = TypeAdapter(list[NewFile]).validate_python(reply.get("files"))
            files = {each.path: each.content for each in given}
            if not files or files.keys() - code.keys():
                raise ValueError("give one or more of the editable files, and no other")
            return files

        brief = f"Goal: {goal}\n\n{listing(code)}\n\n{setback}\n\nWrite the reference."
        schema = terse_schema(ReferenceReply)
        return self._ask(Question(system=prompt("teacher"), brief=brief, schema=schema, parse=parse))

    def skill(self, material: str, tools: Mapping[str, Tool]) -> tuple[str, str]:
        """Its description and its body."""

        def parse(reply: Json) -> tuple[str, str]:
            description = self.secrets.redact(_text(reply, "description"))
            body = self.secrets.redact(_text(reply, "instructions"))
            return one_line(description, DESCRIPTION_CHARACTERS), body

        # Redacted before it is cut, since a part of a secret would not be found.
        brief = self.secrets.redact(material)[: self.room]
        schema = terse_schema(SkillReply)
        return self._ask(Question(system=prompt("skill"), brief=brief, schema=schema, parse=parse, tools=tools))

    def _ask(self, question: Question[T]) -> T:
        # A connection does not outlive its event loop.
        client = Client(connect(self._role, 0), self._usage_log, self.secrets)
        redacted = replace(question, brief=self.secrets.redact(question.brief).strip())
        try:
            return asyncio.run(structured(client, redacted, role="teacher"))
        except UnusableReplyError:
            raise OutageError(f"{self.label} gave no usable reply. Try another model.") from None
        finally:
            self._usage_log.note(f"{self.label} has taken {self._usage_log.ledger.total.tokens:,} tokens, in and out.")


def _text(reply: Json, key: str) -> str:
    text = reply.get(key)
    if not isinstance(text, str) or not 0 < len(text.strip()) <= TEXT_CHARACTERS:
        raise ValueError(f"give {key} as one text of at most {TEXT_CHARACTERS:,} characters")
    return text.encode(errors="replace").decode()


def listing(files: dict[str, str]) -> str:
    return "\n".join(f"--- {path}\n{text}" for path, text in files.items())
