"""Find the numeric constants in source and config files, and rewrite one in place."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePosixPath

from sapwood.agents.interfaces import Files
from sapwood.models.errors import RefusedError
from sapwood.task.blocks import may_change

# A longer file is data or generated code.
MAX_CHARACTERS = 200_000
# How far before a number its name is looked for.
REACH = 120
# A number without a name is labelled by this much of the code before it.
LABEL_CHARACTERS = 24
LARGEST_VALUE = 1e100
# In code, these are seldom settings.
TRIVIAL_VALUES = (0, 1, 2)

HASH_COMMENT = r"\#[^\r\n]*"
SLASH_COMMENT = r"//[^\r\n]*|/\*.*?(?:\*/|\Z)"
# What a comment looks like, by a file's suffix.
CONFIG_COMMENTS = {
    **dict.fromkeys([".toml", ".yaml", ".yml", ".conf", ".properties"], HASH_COMMENT),
    **dict.fromkeys([".ini", ".cfg"], r"[\#;][^\r\n]*"),
    ".json": SLASH_COMMENT,
}
COMMENTS = {
    **CONFIG_COMMENTS,
    **dict.fromkeys([".py", ".rb", ".r", ".jl", ".sh"], HASH_COMMENT),
    **dict.fromkeys([".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".cs", ".go", ".rs", ".swift"], SLASH_COMMENT),
    **dict.fromkeys([".java", ".kt", ".scala", ".js", ".mjs", ".ts"], SLASH_COMMENT),
}
TOOLING = re.compile(r"(^|/)(\.|(pyproject|Cargo)\.toml$|(package|package-lock|tsconfig)\.json$|setup\.cfg$|tox\.ini$)")
MULTILINE_STRINGS = [rf"{quote}(?:\\.|[^\\])*?(?:{quote}|\Z)" for quote in ('"""', "'''", "`")]
ONE_LINE_STRINGS = [rf"{quote}(?:\\.|[^\\{quote}\r\n])*{quote}?" for quote in "\"'"]
STRING = "|".join(MULTILINE_STRINGS + ONE_LINE_STRINGS)
NUMBER = r"(?:(?:0|[1-9](?:_?[0-9]){0,17})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
SIGNED_NUMBER = rf"-?{NUMBER}"
LITERAL = rf"(?<![\w.$])(?P<number>{NUMBER})(?=[fFL]?(?![\w.]))"
DECLARATION = re.compile(
    r"""(?:\#define\s+(?P<macro>\w+)\s+
        | (?<![\w-])(?P<name>[^\W\d][\w-]*)["']?\s*(?::\s*[\w.\[\]| ]+=|:=|<-|=|:)\s*
        )(?P<sign>-?)$""",
    re.VERBOSE,
)
END_OF_VALUE = re.compile(r"[fFL]?[ \t]*(?:[,;)}\r\n#]|/[/*]|\Z)")
# A variable that is counted up or down only starts at its number.
COUNTER = re.compile(r"\b(\w+) *(?:[-+*/]=|\+\+)")
# Changing these improves nothing, and a lucky seed is not a finding.
NOT_A_SETTING = re.compile(r"(^|[\W_])(version|python|seed|random_state|port|id|else)($|[\W_])", re.I)
# A run refuses a change of seed, so these must cover all that it takes for one.
SEED_NAME = r"(?:seed(?:[_-]?val(?:ue)?)?[_\d]{0,5}|(?:random|rng)[_-]?state)"
SEEDING_FUNCTION = (
    r"(?:seed\w{0,20}!?|srand\w{0,2}|default_rng|Random(?:State)?|PRNGKey|random\.key|PCG64|NewSource|MersenneTwister"
    r"|Xoshiro|(?:mt19937(?:_64)?|default_random_engine|minstd_rand)(?:[ ]\w{1,40})?)"
)
# What leads up to a seed, and the seed's expression.
SEEDING = re.compile(
    rf"""(?:{SEEDING_FUNCTION}[ ]?[({{]\s*+(?:seed[ ]?=[ ]?)?
        | {SEED_NAME}(?:["']\]?|[ ]?:[ ]?[\w.\[\]| ]{{1,30}}+|[ ]u?int\d{{0,2}})?[ \t]*+(?:[:?]?=>?|<-|:-?)[ \t]*+
        | {SEED_NAME}["'](?:[^()]{{0,100}}?default[ ]?=|,)\s*+
        | (?:--|\#define[ ])[\w-]{{0,40}}{SEED_NAME}[ \t]++\(?
        )(?P<value>[\w.]++(?:[ ]?[-+*][ ]?[\w.]++)*+)""",
    re.IGNORECASE | re.VERBOSE,
)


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
    # Unique, and unchanged when any number is rewritten. Runs store it, so its form must stay.
    label: str
    value: float
    rank: Rank
    span: tuple[int, int]

    def rewrite(self, text: str, value: float) -> str:
        start, end = self.span
        return text[:start] + spell(value) + text[end:]

    def value_from(self, text: str) -> float | None:
        """The number that the text spells, if it is one that this constant can hold."""
        if not re.fullmatch(SIGNED_NUMBER, text):
            return None
        value = parse(text)
        if abs(value) > LARGEST_VALUE:
            return None
        if isinstance(self.value, float):
            return float(value)
        return int(value) if value == int(value) else None


# By label.
Constants = Mapping[str, Constant]


@dataclass(frozen=True, slots=True)
class _Literal:
    value: float
    span: tuple[int, int]
    # What precedes it on its line.
    before: str
    # The name that it is assigned to, if any, and whether that name starts the line.
    name: str = ""
    is_top_level: bool = False


def spell(value: float) -> str:
    # YAML reads 1e-05 as a string, and 1.0e-05 as a number.
    return re.sub(r"^(-?\d)e", r"\1.0e", repr(value))


def parse(text: str) -> float:
    return float(text) if re.search("[.eE]", text) else int(text)


def scan(path: str, text: str) -> Iterator[Constant]:
    """The numbers of one file, outside its comments and strings."""
    suffix = PurePosixPath(path).suffix.lower()
    in_config = suffix in CONFIG_COMMENTS
    counters = set(COUNTER.findall(text))
    seed_positions, seed_variables = _seeds_in(text)
    times_seen: Counter[str] = Counter()
    for match in re.finditer(f"{COMMENTS[suffix]}|{STRING}|{LITERAL}", text, re.DOTALL):
        if not match["number"]:
            continue
        literal = _literal_at(text, *match.span())
        if in_config and not literal.name:
            continue
        title = _title(literal)
        times_seen[title] += 1
        if times_seen[title] > 1:
            title += f" (no. {times_seen[title]})"
        is_seed = match.start() in seed_positions or literal.name in seed_variables
        rank = Rank.STRUCTURAL if is_seed else _rank(literal, counters, in_config)
        yield Constant(path, literal.name, f"{title} in {path}", literal.value, rank, literal.span)


def _seeds_in(text: str) -> tuple[set[int], set[str]]:
    """The positions of the seeds' expressions, and the variables that serve nothing else."""
    positions: set[int] = set()
    uses_in_seeds: Counter[str] = Counter()
    for match in SEEDING.finditer(text):
        positions.update(range(*match.span("value")))
        uses_in_seeds.update(re.findall(r"\w+", match["value"]))
    if not positions:
        return positions, set()
    uses = Counter(re.findall(r"\w+", text))
    return positions, {name for name, times in uses_in_seeds.items() if uses[name] == times + 1}


def _literal_at(text: str, start: int, end: int) -> _Literal:
    before = text[max(0, start - REACH) : start].rpartition("\n")[2]
    declaration = None
    if END_OF_VALUE.match(text, end):
        declaration = DECLARATION.search(before)
    if not declaration:
        return _Literal(parse(text[start:end]), (start, end), before)
    start -= len(declaration["sign"])
    name = declaration["macro"] or declaration["name"]
    return _Literal(parse(text[start:end]), (start, end), before, name, is_top_level=declaration.start() == 0)


def _title(literal: _Literal) -> str:
    if literal.name:
        return literal.name
    # Other numbers are masked, since they may be rewritten too.
    context = re.sub(SIGNED_NUMBER, "_", literal.before)[-LABEL_CHARACTERS:]
    return f"the number after `{context.strip()}`"


def _rank(literal: _Literal, counters: set[str], in_config: bool) -> Rank:
    name = literal.name
    if name in counters or NOT_A_SETTING.search(name or literal.before) or not math.isfinite(literal.value):
        return Rank.STRUCTURAL
    is_trivial = abs(literal.value) in TRIVIAL_VALUES
    if not name:
        is_index = literal.before.endswith("[")
        return Rank.STRUCTURAL if is_trivial or is_index else Rank.INLINE
    if in_config or name.isupper() or literal.is_top_level:
        return Rank.SETTING
    if is_trivial and isinstance(literal.value, int):
        return Rank.STRUCTURAL
    return Rank.NAMED


def numbers(files: Files) -> Iterator[Constant]:
    """Every number in the editable files, whatever its rank."""
    for path in sorted(files.editable()):
        if PurePosixPath(path).suffix.lower() not in COMMENTS or TOOLING.search(path):
            continue
        try:
            text = files.read(path)
        except RefusedError:
            continue
        if len(text) > MAX_CHARACTERS:
            continue
        for constant in scan(path, text):
            if may_change(text, constant.span[0]):
                yield constant


def constants_in(files: Files) -> Constants:
    return {constant.label: constant for constant in numbers(files)}


def has_constants(files: Files) -> bool:
    return any(constant.rank < Rank.STRUCTURAL for constant in numbers(files))
