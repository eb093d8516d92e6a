"""Find the random seeds that a file fixes, and tell whether a change has given one another value.

A false refusal throws a real gain away, so whatever is in doubt is no seed. Every pattern has a bounded reach or
never backtracks, which keeps the time linear.
"""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import PurePosixPath

# A longer file is data or generated code.
MAX_CHARACTERS = 2_000_000
# More values than this under one name are records of data.
MOST_VALUES = 20
# How much of a line is read, for a definition or for what precedes a call.
REACH = 160
# How many variables in a row are followed to a literal.
MOST_HOPS = 3
LARGEST_SEED = 2**128
# Of the definitions or sections around a seed, the innermost so many tell it from others.
SCOPE_DEPTH = 8

HASH_COMMENT = r"(?<![^\s;,)])#[^\n]*"
SLASH_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
# What a comment looks like, by a file's suffix.
CODE_COMMENTS = {
    **dict.fromkeys([".py", ".pyx", ".rb", ".r", ".jl"], r"#[^\n]*"),
    **dict.fromkeys([".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".cuh", ".cs", ".go", ".rs"], SLASH_COMMENT),
    **dict.fromkeys([".java", ".kt", ".scala", ".swift", ".js", ".mjs", ".cjs", ".ts"], SLASH_COMMENT),
}
CONFIG_COMMENTS = {
    **dict.fromkeys([".yaml", ".yml", ".toml", ".conf", ".properties", ".gin"], HASH_COMMENT),
    **dict.fromkeys([".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".mk"], HASH_COMMENT),
    **dict.fromkeys([".ini", ".cfg"], r"(?<!\S)[#;][^\n]*"),
    **dict.fromkeys([".json", ".jsonc", ".json5"], SLASH_COMMENT),
}
LONG_STRING = "|".join(rf"{quote}.*?(?:{quote}|\Z)" for quote in ('"""', "'''", "`"))
STRING = "|".join(rf"{quote}(?:\\.|[^\\{quote}\n])*+{quote}?" for quote in "\"'")
# In code, any other string is prose: a key or a number, or a command with flags.
MEANINGFUL_STRING = re.compile(r"""^.[\w.-]*.$|--\w""")

MENTIONS_SEED = re.compile(r"seed|rand|rng|mt19937|NewSource|Mersenne|Xoshiro|PCG64", re.IGNORECASE)
MENTIONS_CHANCE = re.compile(r"rand|rng|shuffle|sampl|noise|seed\w{0,20}\(|mt19937|torch", re.IGNORECASE)
MENTIONS_HASH = re.compile(r"hash|murmur|mmh|xxh|fnv|crc|checksum|digest", re.IGNORECASE)
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
SEED_WORDS = re.compile(r"(^| )(seed( val| value)?|(rand|random|rng)seed|(random|rng) state)$")
# With one of these, a name is a count or a switch: n_seed, runs_per_seed, use_seed.
COUNT_WORDS = frozenset(["n", "num", "number", "count", "max", "min", "per", "top", "use", "is", "has", "no", "with"])

NAME = r"(?P<name>[A-Za-z_][\w-]{0,60}+)"
INTEGER = re.compile(r"(0[xX][0-9a-fA-F_]+|\d[\d_]*?)_?(?:[uUlL]{1,3}|[ui](?:32|64|size))?")
TERM = r"[\w.]{1,40}+"
# Whole numbers and variables, added or multiplied.
VALUE = rf"(?P<value>{TERM}(?: ?[-+*] ?{TERM}){{0,5}}+)"
NUMBER = r"(?P<value>\d{1,20}+)(?![\w.,-])"
END = r"""["']?[ \t]*+(?:[,;)}\]\r\n]|\Z)"""
SEEDING_FUNCTION = (
    r"(?i:(?:(?:manual|set|fix|re|init|setup)_?)?(?:(?:random|rng|global)_?)?seed!?|(?:manual_)?seed_all"
    r"|seed_everything|set_all_seeds|set_seeds|seed_from_u64|seedrandom)"
    r"|srand(?:48|om)?|default_rng|RandomState|SeedSequence|PRNGKey|PCG64|NewSource|MersenneTwister|Xoshiro"
    r"|(?<=random\.)(?:Random|key)|(?<=new )(?:Splittable)?Random|(?<=util\.)Random|(?<== )Random"
    r"|(?:mt19937(?:_64)?|default_random_engine|minstd_rand)(?: \w{1,40}+)?"
)
# random.seed(1), default_rng(seed=1), std::mt19937 engine{1}
CALL = re.compile(
    rf"\b(?P<name>{SEEDING_FUNCTION}) ?[({{]\s*+(?:seed ?= ?)?{VALUE}\s*+(?:[)}}]|,\s*+(?:\)|\w{{1,40}}+ ?=))"
)
# SEED = 1, seed: int = 1, var seed int64 = 1, seed <- 1, config["seed"] = 1
ASSIGNMENT = re.compile(
    rf"""(?<![\w-]){NAME}(?:["']\]?| ?: ?[\w.\[\]| ]{{1,30}}+| u?int\d{{0,2}})?[ \t]*+(?:[:?]?=>?|<-)"""
    rf"""[ \t]*+["']?{VALUE}{END}"""
)
DEFINE = re.compile(rf"#define[ \t]++{NAME}[ \t]++\(?{VALUE}{END}")
NAMED_VALUES = (
    # seed: 1, "seed": 1
    re.compile(rf"""(?<![\w\[-]){NAME}(?:["'] ?)?:[ \t]*+["']?{VALUE}{END}"""),
    # --seed 1, "--seed", "1"
    re.compile(rf"""--{NAME}(?:=|[ \t]++|["'],\s*+)["']?{NUMBER}"""),
    # add_argument("--seed", type=int, default=1)
    re.compile(rf"""["']--{NAME}["'][^()]{{0,100}}?\bdefault ?= ?{VALUE}{END}"""),
    # config.get("seed", 1)
    re.compile(rf"""\b(?:get|getenv|setdefault)\(["']{NAME}["'], ?["']?{VALUE}{END}"""),
)
# In a command: train.seed=1 lr=2, ${SEED:-1}
COMMAND_WORD = re.compile(rf"""(?<![\w-]){NAME}(?:=["']?|:[-=]){NUMBER}""")
REBINDING = re.compile(r"(?<![\w(,])(?<!, )(\w++)(?: ?[-+*/^|]?=(?!=)|\+\+| in )")
COUNTER = re.compile(r"\b(\w++) ?(?:\+=|\+\+)")
DEFINITION = re.compile(
    r"(?:\w++ ){0,3}(?:def|fn|func|fun|function|class|struct|impl) (\w+)"
    r"|(?!(?:if|elif|else|for|while|with|return|yield|await|assert|raise|new|not|and|or)\b)"
    r"(?:[\w:<>*&\[\]]++ ){1,6}[*&]?([\w:]++)\([^;]*$"
)
SECTION = re.compile(r"""["']?([\w.-]++)["']?:[ \t]*+[{\[]?$|\[++([\w. -]++)\]++$""")

Scope = tuple[str, ...]


@dataclass(frozen=True)
class Seed:
    # What it seeds and where, in terms that stay the same when its line moves.
    place: tuple[Scope, str]
    value: int
    # From 1.
    line_number: int
    # Of its value, in its line.
    columns: tuple[int, int]
    # Whether the value holds no variable, and whether it stands in a string.
    is_literal: bool
    is_quoted: bool


@dataclass(frozen=True)
class SeedChange:
    old: Seed
    new: Seed


def changed_seed(path: str, old_text: str, new_text: str) -> SeedChange | None:
    """The first seed that has taken the place of one with another value. To add or remove one is no change."""
    # A literal that is left beside a new use of SAPWOOD_SEED is only its default.
    if _reads_run_seed(path, new_text) and not _reads_run_seed(path, old_text):
        return None
    old_seeds = _by_place(fixed_seeds(path, old_text))
    changes = []
    for place, new in _by_place(fixed_seeds(path, new_text)).items():
        old = old_seeds.get(place, [])
        lost = _unmatched(old, new)
        gained = _unmatched(new, old)
        if lost and gained and len({seed.value for seed in old}) <= MOST_VALUES:
            changes.append(SeedChange(lost[0], gained[0]))
    return min(changes, key=lambda change: change.new.line_number, default=None)


def has_known_syntax(path: str) -> bool:
    suffix = _suffix_of(path)
    return suffix in CODE_COMMENTS or suffix in CONFIG_COMMENTS


def may_fix_seed(path: str, text: str) -> bool:
    """A quick test that most files fail."""
    return has_known_syntax(path) and len(text) <= MAX_CHARACTERS and bool(MENTIONS_SEED.search(text))


def fixed_seeds(path: str, text: str) -> list[Seed]:
    """In the order of the text."""
    if not may_fix_seed(path, text):
        return []
    return _Source(path, text).seeds()


def _suffix_of(path: str) -> str:
    file = PurePosixPath(path.lower())
    return ".mk" if file.name == "makefile" else file.suffix


def _reads_run_seed(path: str, text: str) -> bool:
    if "SAPWOOD_SEED" not in text or not may_fix_seed(path, text):
        return False
    return "SAPWOOD_SEED" in _without_prose(text, _suffix_of(path))


def _by_place(seeds: list[Seed]) -> dict[tuple[Scope, str], list[Seed]]:
    by_place = defaultdict(list)
    for seed in seeds:
        by_place[seed.place].append(seed)
    return by_place


def _unmatched(seeds: list[Seed], others: list[Seed]) -> list[Seed]:
    """Those of `seeds` that are left when each of `others` has taken one of its value."""
    available = Counter(seed.value for seed in others)
    left = []
    for seed in seeds:
        if available[seed.value]:
            available[seed.value] -= 1
        else:
            left.append(seed)
    return left


def _without_prose(text: str, suffix: str) -> str:
    """With spaces in place of comments and prose, so that every position stays."""
    is_code = suffix in CODE_COMMENTS
    prose = f"{CODE_COMMENTS[suffix]}|{LONG_STRING}" if is_code else CONFIG_COMMENTS[suffix]

    def blank(match: re.Match[str]) -> str:
        is_string = match["prose"] is None
        if is_string and (not is_code or MEANINGFUL_STRING.search(match[0])):
            return match[0]
        return "\n".join(" " * len(line) for line in match[0].split("\n"))

    return re.sub(f"(?P<prose>{prose})|{STRING}", blank, text, flags=re.DOTALL)


def _is_seed_name(name: str) -> bool:
    if name == "SAPWOOD_SEED":
        return False
    words = [word.lower() for word in WORD.findall(name)]
    return bool(SEED_WORDS.search(" ".join(words))) and COUNT_WORDS.isdisjoint(words)


def _integer(term: str) -> int | None:
    match = INTEGER.fullmatch(term)
    if not match:
        return None
    digits = match[1].replace("_", "").lower()
    return int(digits[2:] or "0", 16) if digits.startswith("0x") else int(digits)


class _Source:
    """One file's text, and what lies around each position in it."""

    def __init__(self, path: str, text: str) -> None:
        suffix = _suffix_of(path)
        self._file_name = PurePosixPath(path).name
        self._is_code = suffix in CODE_COMMENTS
        self._text = _without_prose(text, suffix)
        self._lines = self._text.split("\n")
        self._line_starts = list(accumulate((len(line) + 1 for line in self._lines), initial=0))
        self._assignments = [*ASSIGNMENT.finditer(self._text), *DEFINE.finditer(self._text)]
        self._mentions_chance = bool(MENTIONS_CHANCE.search(self._text))
        self._matches = self._seed_matches()
        # Of variables, by their names and the hops that were left.
        self._values: dict[tuple[str, int], int | None] = {}

    def seeds(self) -> list[Seed]:
        seeds = []
        for match in self._matches:
            label = self._label_of_call(match) if match.re is CALL else self._label_of_name(match)
            value = self._value_of(match, MOST_HOPS)
            if label is None or value is None:
                continue
            start, end = match.span("value")
            index = self._line_index(start)
            line_start = self._line_starts[index]
            before = self._line_before(start)
            seed = Seed(
                place=(self._scope_at(start), label),
                value=value,
                line_number=index + 1,
                columns=(start - line_start, end - line_start),
                is_literal=all(term[0].isdigit() for term in re.findall(TERM, match["value"])),
                is_quoted=any(before.count(quote) % 2 for quote in "\"'"),
            )
            seeds.append(seed)
        return seeds

    def _seed_matches(self) -> list[re.Match[str]]:
        named = list(self._assignments)
        patterns = NAMED_VALUES if self._is_code else (*NAMED_VALUES, COMMAND_WORD)
        for pattern in patterns:
            named += pattern.finditer(self._text)
        # Several patterns may find one value.
        by_start = {match.start("value"): match for match in named if _is_seed_name(match["name"])}
        if self._is_code:
            by_start |= {match.start("value"): match for match in CALL.finditer(self._text)}
        return [by_start[start] for start in sorted(by_start)]

    def _label_of_call(self, match: re.Match[str]) -> str:
        """With what precedes it, since `noise = np.random.default_rng` is not `order = np.random.default_rng`."""
        before = re.split("[;(,{]", self._line_before(match.start()))[-1]
        return "".join(before.split()) + match["name"]

    def _label_of_name(self, match: re.Match[str]) -> str | None:
        """None if, in this place, the name means something else."""
        name = match["name"]
        scope = self._scope_at(match.start())
        callee = self._callee_at(match.start())
        if MENTIONS_HASH.search(" ".join([self._file_name, *scope, callee, name])):
            return None
        # A local variable may be where a search or a sum starts.
        is_local = self._is_code and bool(scope) and not callee and name == "seed"
        if name in self._counters or (is_local and not self._mentions_chance):
            return None
        return f"{callee}({name}"

    def _value_of(self, match: re.Match[str], hops: int) -> int | None:
        total = 0
        for sign, product in re.findall(r"([-+]?)([^-+]+)", match["value"].replace(" ", "")):
            factors = [self._value_of_term(term, match.start(), hops) for term in product.split("*")]
            known = [factor for factor in factors if factor is not None]
            if len(known) < len(factors):
                return None
            total += -math.prod(known) if sign == "-" else math.prod(known)
        return total if abs(total) <= LARGEST_SEED else None

    def _value_of_term(self, term: str, position: int, hops: int) -> int | None:
        if term[0].isdigit():
            return _integer(term)
        definition = self._seed_variables.get(term)
        if not definition or not hops:
            return None
        scope = self._scope_at(definition.start())
        if self._scope_at(position)[: len(scope)] != scope:
            return None
        if (term, hops) not in self._values:
            self._values[term, hops] = self._value_of(definition, hops - 1)
        return self._values[term, hops]

    @cached_property
    def _seed_variables(self) -> dict[str, re.Match[str]]:
        """The definitions of those that are set once. One that serves another purpose too, such as a size, is free."""
        uses = Counter(re.findall(r"\w+", self._text))
        uses_in_seeds = Counter(term for match in self._matches for term in re.findall(TERM, match["value"]))
        bindings = Counter(REBINDING.findall(self._text))
        definitions = defaultdict(list)
        for match in self._assignments:
            name = match["name"]
            only_seeds = name in uses_in_seeds and (_is_seed_name(name) or uses[name] == uses_in_seeds[name] + 1)
            if only_seeds and bindings[name] <= 1 and not self._callee_at(match.start()):
                definitions[name].append(match)
        return {name: matches[0] for name, matches in definitions.items() if len(matches) == 1}

    @cached_property
    def _counters(self) -> set[str]:
        return set(COUNTER.findall(self._text))

    def _line_index(self, position: int) -> int:
        return bisect_right(self._line_starts, position) - 1

    def _line_before(self, position: int) -> str:
        line_start = self._line_starts[self._line_index(position)]
        return self._text[max(line_start, position - REACH) : position]

    def _scope_at(self, position: int) -> Scope:
        return self._scopes[self._line_index(position)]

    @cached_property
    def _scopes(self) -> list[Scope]:
        """For each line, the names of the functions and classes, or the sections, that it is indented under."""
        heading = DEFINITION if self._is_code else SECTION
        indents: list[float] = []
        names: list[str] = []
        scopes = []
        for line in self._lines:
            content = line.strip()[:REACH]
            indent: float = len(line) - len(line.lstrip())
            match = heading.match(content)
            if match and content.startswith("["):
                # The keys of a [table] are level with it.
                indent -= 0.5
            continues_heading = not content or content.startswith((")", "{", "#"))
            while indents and indents[-1] >= indent and not continues_heading:
                indents.pop()
                names.pop()
            if match:
                indents.append(indent)
                names.append(match[1] or match[2])
            scopes.append(tuple(names[-SCOPE_DEPTH:]))
        return scopes

    def _callee_at(self, position: int) -> str:
        """The function among whose arguments this position is, if any."""
        positions, callees = self._callees
        return callees[bisect_right(positions, position) - 1]

    @cached_property
    def _callees(self) -> tuple[list[int], list[str]]:
        """The position after each parenthesis, and the innermost function that is open from there on."""
        positions = [0]
        callees = [""]
        open_calls = [""]
        for match in re.finditer(r"(?<!\w)(\w{1,60}+)\(|[()]", self._text):
            if match[0] != ")":
                open_calls.append(match[1] or open_calls[-1])
            elif len(open_calls) > 1:
                open_calls.pop()
            positions.append(match.end())
            callees.append(open_calls[-1])
        return positions, callees
