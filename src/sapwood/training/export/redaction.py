"""Take secrets out of data that leaves the machine: those of this environment, and whatever is shaped like one."""

import json
import re
from typing import Any

from sapwood.models.conversation import last_object
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets

REMOVED = "[secret]"
# In each, `value` is what goes.
SHAPES = [
    re.compile(shape, re.DOTALL)
    for shape in (
        r"(?P<value>-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(-----END [A-Z ]{0,40}-----|\Z))",
        r"(?<![\w-])(?P<value>(sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|xai-|gsk_|npm_|pypi-"
        r"|AIza|ya29\.)(?=[\w-]{0,200}[A-Z\d])[\w-]{20,}|A[KS]IA[A-Z\d]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})",
        r"://[^/:@\s]{0,200}:(?P<value>[^/@\s\[]{1,500})@",
        r"(?i)(\bbearer |authorization: basic )(?=[\w.~+/=-]{0,200}\d)(?P<value>[\w.~+/=-]{16,})",
        r"(?i)(key|token|secret|password|passwd|credentials?)[\"']?[ \t]{0,9}[=:][ \t]{0,9}[\"']?"
        r"(?![a-z]{1,12}(_[a-z\d]{1,12})+\b)(?=[\w+/=-]{0,200}\d)(?P<value>[\w+/=-]{16,}+)(?![(.\[])",
        r"(?i)(password|passwd)[\"']?[ \t]{0,9}[=:][ \t]{0,9}[\"'](?P<value>[^\s\"'\[{]{6,200})[\"']",
    )
]


class Redactor:
    def __init__(self, task: Task) -> None:
        self._known = Secrets.of(task)
        self.found: set[str] = set()

    def clean(self, line: dict[str, Any]) -> dict[str, Any]:
        meta = line["meta"] | {"model": self._clean(line["meta"]["model"])}
        return {"messages": self._clean(line["messages"]), "tools": self._clean(line["tools"]), "meta": meta}

    def _clean(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._clean(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [self._clean(each) for each in value]
        if not isinstance(value, str):
            return value
        if key == "arguments":
            # Escapes would hide a secret from the patterns, and a cut through one would break the JSON.
            given = last_object(value) or {}
            cleaned = {name: self._clean(each) for name, each in given.items()}
            return value if given and cleaned == given else json.dumps(cleaned)
        text = value.encode(errors="replace").decode()
        if name := self._known.found_in(text.encode()):
            self.found.add(name)
            text = self._known.redact(text)
        for shape in SHAPES:
            text = shape.sub(self._removed, text)
        return text

    def _removed(self, found: re.Match[str]) -> str:
        self.found.add(found["value"])
        start, end = (at - found.start() for at in found.span("value"))
        return found[0][:start] + REMOVED + found[0][end:]
