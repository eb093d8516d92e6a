"""Find the numeric constants in source and config files, and rewrite one in place."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePosixPath

from sapwood.agents.interfaces import Files
from sapwood.models.errors import RefusedError
from sapwood.task.blocks import may_change

# A longer file is data or generated code.
MAX_CHARACTERS = 200_000
# How far before and after a number its name and the end of its statement are looked for.
REACH = 120

HASH, SLASH = r"\#[^\r\n]*", r"//[^\r\n]*|/\*.*?(?:\*/|\Z)"
CONFIG = {
    **dict.fromkeys([".toml", ".yaml", ".yml", ".conf", ".properties"], HASH),
    **dict.fromkeys([".ini", ".cfg"], r"[\#;][^\r\n]*"),
    ".json": SLASH,
}
COMMENTS = {
    **CONFIG,
    **dict.fromkeys([".py", ".rb", ".r", ".jl", ".sh"], HASH),
    **dict.fromkeys([".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".cs", ".go", ".rs", ".swift"], SLASH),
    **dict.fromkeys([".java", ".kt", ".scala", ".js", ".mjs", ".ts"], SLASH),
}
TOOLING = re.compile(r"(^|/)(\.|(pyproject|Cargo)\.toml$|(package|package-lock|tsconfig)\.json$|setup\.cfg$|tox\.ini$)")
STRING = "|".join(
    [rf"{quote}(?:\\.|[^\\])*?(?:{quote}|\Z)" for quote in ('"""', "'''", "`")]
    + [rf"{quote}(?:\\.|[^\\{quote}\r\n])*{quote}?" for quote in "\"'"]
)
NUMBER = r"(?:(?:0|[1-9](?:_?[0-9]){0,17})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
LITERAL = rf"(?<![\w.$])(?P<number>{NUMBER})(?=[fFL]?(?![\w.]))"
DECLARATION = re.compile(
    r"""(?:\#define\s+(?P<macro>\w+)\s+
        | (?<![\w-])(?P<name>[^\W\d][\w-]*)["']?\s*(?::\s*[\w.\[\]| ]+=|:=|<-|=|:)\s*
        )(?P<sign>-?)$""",
    re.VERBOSE,
)
END_OF_VALUE = re.compile(r"[fFL]?[ \t]*(?:[,;)}\r\n#]|/[/*]|\Z)")
# Changing these improves nothing, and a lucky seed is not a finding.
NOT_A_SETTING = re.compile(r"(^|[\W_])(version|python|seed|random_state|port|id|else)($|[\W_])", re.I)


class Rank(IntEnum):
    """How likely a number is to be a setting, from most to least."""

    SETTING = 0
    NAMED = 1
    INLINE = 2
    STRUCTURAL = 3


@dataclass(frozen=True, slots=True)
class Constant:
    path: str
    # Empty for a bare number in an expression.
    name: str
    # Unique, and unchanged when any number is rewritten.
    label: str
    value: float
    rank: Rank
    span: tuple[int, int]

    def rewrite(self, text: str, value: float) -> str:
        return text[: self.span[0]] + spell(value) + text[self.span[1] :]


def spell(value: float) -> str:
    # YAML reads 1e-05 as a string, and 1.0e-05 as a number.
    return re.sub(r"^(-?\d)e", r"\1.0e", repr(value))


def parse(text: str) -> float:
    return float(text) if re.search("[.eE]", text) else int(text)


def scan(path: str, text: str) -> Iterator[Constant]:
    suffix = PurePosixPath(path).suffix.lower()
    counters = set(re.findall(r"\b(\w+) *(?:[-+*/]=|\+\+)", text))
    seen: Counter[str] = Counter()
    for match in re.finditer(f"{COMMENTS[suffix]}|{STRING}|{LITERAL}", text, re.DOTALL):
        if not match["number"]:
            continue
        start, end = match.span()
        before = text[max(0, start - REACH) : start].rpartition("\n")[2]
        declared = DECLARATION.search(before) if END_OF_VALUE.match(text, end) else None
        if not declared and suffix in CONFIG:
            continue
        name = (declared["macro"] or declared["name"]) if declared else ""
        start -= len(declared["sign"]) if declared else 0
        value = parse(text[start:end])
        plain = abs(value) in (0, 1, 2)
        if name in counters or NOT_A_SETTING.search(name or before) or not math.isfinite(value):
            rank = Rank.STRUCTURAL
        elif not declared:
            rank = Rank.STRUCTURAL if plain or before.endswith("[") else Rank.INLINE
        elif suffix in CONFIG or name.isupper() or declared.start() == 0:
            rank = Rank.SETTING
        else:
            rank = Rank.STRUCTURAL if plain and isinstance(value, int) else Rank.NAMED
        title = name or f"the number after `{re.sub(f'-?{NUMBER}', '_', before)[-24:].strip()}`"
        seen[title] += 1
        title += f" (no. {seen[title]})" if seen[title] > 1 else ""
        yield Constant(path, name, f"{title} in {path}", value, rank, (start, end))


def numbers(files: Files) -> Iterator[Constant]:
    """Every number in the editable files, whatever its rank."""
    for path in sorted(files.editable()):
        if PurePosixPath(path).suffix.lower() not in COMMENTS or TOOLING.search(path):
            continue
        try:
            text = files.read(path)
        except RefusedError:
            continue
        if len(text) <= MAX_CHARACTERS:
            yield from (each for each in scan(path, text) if may_change(text, each.span[0]))


def has_constants(files: Files) -> bool:
    return any(constant.rank < Rank.STRUCTURAL for constant in numbers(files))
