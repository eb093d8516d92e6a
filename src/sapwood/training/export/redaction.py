"""Take secrets out of data that leaves the machine: those of this environment, and whatever is shaped like one."""

import json
import re
from typing import Any

from sapwood.models.conversation import last_object
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets

REMOVED = "[secret]"

# In each pattern, the group `value` is what goes.
PRIVATE_KEY = r"(?P<value>-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(-----END [A-Z ]{0,40}-----|\Z))"
# A key with a provider's prefix, an AWS key id, or a JSON web token.
KNOWN_TOKEN = (
    r"(?<![\w-])(?P<value>"
    r"(sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|xai-|gsk_|npm_|pypi-|AIza|ya29\.)"
    r"(?=[\w-]{0,200}[A-Z\d])[\w-]{20,}"
    r"|A[KS]IA[A-Z\d]{16}\b"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
)
PASSWORD_IN_URL = r"://[^/:@\s]{0,200}:(?P<value>[^/@\s\[]{1,500})@"
AUTHORIZATION_HEADER = r"(?i)(\bbearer |authorization: basic )(?=[\w.~+/=-]{0,200}\d)(?P<value>[\w.~+/=-]{16,})"
# The value is long and has a digit. It is not code: a snake_case name, or one that is called, indexed or dotted.
ASSIGNED_SECRET = (
    r"(?i)(key|token|secret|password|passwd|credentials?)[\"']?[ \t]{0,9}[=:][ \t]{0,9}[\"']?"
    r"(?![a-z]{1,12}(_[a-z\d]{1,12})+\b)(?=[\w+/=-]{0,200}\d)(?P<value>[\w+/=-]{16,}+)(?![(.\[])"
)
QUOTED_PASSWORD = r"(?i)(password|passwd)[\"']?[ \t]{0,9}[=:][ \t]{0,9}[\"'](?P<value>[^\s\"'\[{]{6,200})[\"']"
SHAPES = [
    re.compile(shape, re.DOTALL)
    for shape in (PRIVATE_KEY, KNOWN_TOKEN, PASSWORD_IN_URL, AUTHORIZATION_HEADER, ASSIGNED_SECRET, QUOTED_PASSWORD)
]


class Redactor:
    def __init__(self, task: Task) -> None:
        self._known = Secrets.of(task)
        # The name or value of each secret that was removed, so that each is counted once.
        self.found: set[str] = set()

    def clean(self, line: dict[str, Any]) -> dict[str, Any]:
        meta = line["meta"] | {"model": self._clean_value(line["meta"]["model"])}
        messages = self._clean_value(line["messages"])
        tools = self._clean_value(line["tools"])
        return {"messages": messages, "tools": tools, "meta": meta}

    def _clean_value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._clean_value(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._clean_value(item) for item in value]
        if not isinstance(value, str):
            return value
        if key == "arguments":
            return self._clean_arguments(value)
        return self._clean_text(value)

    def _clean_arguments(self, text: str) -> str:
        """Parsed first: escapes would hide a secret from the patterns, and a cut through one would break the JSON."""
        arguments = last_object(text) or {}
        cleaned = {name: self._clean_value(value) for name, value in arguments.items()}
        if arguments and cleaned == arguments:
            return text
        return json.dumps(cleaned)

    def _clean_text(self, text: str) -> str:
        # A lone surrogate can't be encoded.
        text = text.encode(errors="replace").decode()
        if name := self._known.found_in(text.encode()):
            self.found.add(name)
            text = self._known.redact(text)
        for shape in SHAPES:
            text = shape.sub(self._without_value, text)
        return text

    def _without_value(self, match: re.Match[str]) -> str:
        self.found.add(match["value"])
        before = match.string[match.start() : match.start("value")]
        after = match.string[match.end("value") : match.end()]
        return before + REMOVED + after
