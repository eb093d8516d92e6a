"""Read a judge problem, as an ICPC package or as plain files. Nothing is run here."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from sapwood.errors import UsageError
from sapwood.task.formats.common import Table, text_of, yaml_of
from sapwood.task.load import TASK_FILE
from sapwood.text import list_some
from sapwood.training.environments.judge_grader import LANGUAGES, tolerance_of

PACKAGE_FILE = "problem.yaml"
# Two for each split.
MIN_CASES = 6
MAX_CASES = 10_000
DEFAULT_SECONDS = 5
DEFAULT_OUTPUT_MIB = 8
MIB = 2**20
UNSUPPORTED_KINDS = ("interactive", "multi-pass", "submit-answer")
PROBLEM_FILES = ("problem.*", "*statement", "statement.*", "solution.*")
# In order of preference.
STATEMENTS = ("*statement/problem.en.*", "*statement/problem.*", "statement.*", "problem.*", "README.*")
STATEMENT_SUFFIXES = (".md", ".tex", ".txt")
# The package format's present names, then its older ones.
GROUP_FILES = ("test_group.yaml", "testdata.yaml")
FLAG_KEYS = ("output_validator_args", "output_validator_flags")
CREDIT_KEYS = ("author", "credits", "source", "license")


@dataclass(frozen=True)
class Case:
    input: Path
    answer: Path
    # For the validator.
    flags: list[str]


def is_problem(source: Path) -> bool:
    """A repository may hold `.in` files too, but not with answers, beside a statement or a solution by that name."""
    if (source / TASK_FILE).exists():
        return False
    if (source / PACKAGE_FILE).exists():
        return True
    has_problem_file = any(any(source.glob(pattern)) for pattern in PROBLEM_FILES)
    return has_problem_file and any(_answer_to(path) for path in source.rglob("*.in"))


def refuse_stray_links(source: Path, paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.is_symlink():
            continue
        stays_inside = path.exists() and path.resolve().is_relative_to(source)
        if not stays_inside:
            raise UsageError(f"{path} is a link that leads out of its source, or nowhere. Put the file there.")


class Problem:
    """A problem's parts. Reading raises `UsageError` for one that can't become a task."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self._package_file = source / PACKAGE_FILE
        refuse_stray_links(source, source.rglob("*"))
        self._metadata = yaml_of(self._package_file)
        self._kinds = _words(self._metadata.get("type")) + _words(self._metadata.get("validation"))
        self._refuse_unsupported()
        self.validators = self._find_validators()
        # "min" or "max" where validators give scores, and None where a case only passes or fails.
        self.objective = self._find_objective()
        self.statement = self._find_statement()
        self.samples, self.secret_cases = self._find_cases()
        self.solutions = self._find_solutions()

    def time_limit(self, override: float | None) -> int:
        """In seconds of CPU time, for one case."""
        limits = self._section("limits")
        limit = override or limits.get("time_limit") or text_of(self.source / ".timelimit")
        return self._whole_number(limit or DEFAULT_SECONDS)

    def output_limit(self) -> int:
        """In bytes, for one case."""
        return self._whole_number(self._section("limits").get("output") or DEFAULT_OUTPUT_MIB) * MIB

    def credits(self) -> list[str]:
        return [f"{key}: {self._metadata[key]}" for key in CREDIT_KEYS if key in self._metadata]

    def _refuse_unsupported(self) -> None:
        unsupported: list[str] = [kind for kind in UNSUPPORTED_KINDS if kind in self._kinds]
        if (self.source / "include").is_dir():
            unsupported.append("include/")
        if unsupported:
            raise UsageError(
                f"{self._package_file}: only standard input to standard output is supported, not {unsupported[0]}."
            )

    def _find_validators(self) -> list[Path]:
        validators = [*sorted(self.source.glob("output_validators/[!.]*")), *self.source.glob("output_validator")]
        if "custom" in self._kinds:
            if not validators:
                raise UsageError(
                    f"{self._package_file} asks for custom validation, but output_validators/ holds no program."
                )
            return validators
        is_legacy_package = self._package_file.exists() and "problem_format_version" not in self._metadata
        if is_legacy_package:
            # In that format, output_validators/ counts only with custom validation.
            return [path for path in validators if path.name == "output_validator"]
        return validators

    def _find_objective(self) -> str | None:
        is_scored = "score" in self._kinds or ("scoring" in self._kinds and bool(self.validators))
        if not is_scored:
            return None
        return "min" if self._section("scoring").get("objective") == "min" else "max"

    def _find_statement(self) -> str:
        for pattern in STATEMENTS:
            for path in sorted(self.source.glob(pattern)):
                if path.suffix not in STATEMENT_SUFFIXES:
                    continue
                if text := text_of(path).strip():
                    return text
        raise UsageError(f"{self.source} has no statement as text. Add statement.md, or problem.en.tex in statement/.")

    def _find_solutions(self) -> list[Path]:
        accepted = [*self.source.glob("solution.*"), *sorted(self.source.glob("submissions/accepted/*"))]
        programs = [path for path in accepted if path.is_file() and path.suffix in LANGUAGES]
        # Python goes first: it needs no compiler, and is the cheapest to rewrite.
        return sorted(programs, key=lambda path: LANGUAGES[path.suffix] != ".py")

    def _find_cases(self) -> tuple[list[Case], list[Case]]:
        """Samples and secret cases. An input counts once, or one that agents know could be held out too."""
        samples_first = sorted(self._find_inputs(), key=lambda path: not self._is_sample(path))
        distinct: dict[bytes, Case] = {}
        for path in samples_first:
            answer = _answer_to(path)
            if not answer:
                raise UsageError(f"{path} has no answer. Add {path.stem}.ans beside it.")
            digest = sha256(path.read_bytes()).digest()
            distinct.setdefault(digest, Case(path, answer, self._flags(path)))
        samples = [case for case in distinct.values() if self._is_sample(case.input)]
        secret = [case for case in distinct.values() if not self._is_sample(case.input)]
        if len(secret) < MIN_CASES:
            raise UsageError(f"{self.source} has {len(secret)} distinct secret cases. Three splits need {MIN_CASES}.")
        return samples, secret

    def _find_inputs(self) -> list[Path]:
        if self._package_file.exists():
            inputs = [*self.source.glob("data/sample/**/*.in"), *self.source.glob("data/secret/**/*.in")]
        else:
            inputs = list(self.source.rglob("*.in"))
        if len(inputs) > MAX_CASES:
            raise UsageError(f"{self.source} has {len(inputs):,} cases, and the limit is {MAX_CASES:,}.")
        return sorted(inputs)

    def _is_sample(self, path: Path) -> bool:
        return any(part.startswith("sample") for part in path.relative_to(self.source).parts)

    def _flags(self, case: Path) -> list[str]:
        """The problem's flags, then those of the case or of its nearest group that sets any."""
        file, own = self._nearest_flags(case)
        if isinstance(own, dict):
            own = own.get("flags")
        flags = _words(self._metadata.get("validator_flags")) + _words(own)
        if not self.validators:
            try:
                tolerance_of(flags)
            except ValueError as error:
                raise UsageError(f"{file}: the default validator can't take {list_some(flags)}: {error}.") from None
        return flags

    def _nearest_flags(self, case: Path) -> tuple[Path, Any]:
        """The nearest file that sets flags for a case, and what it sets."""
        files = [case.with_suffix(".yaml")]
        for group in case.relative_to(self.source).parents:
            files += [self.source / group / name for name in GROUP_FILES]
        for file in files:
            table = yaml_of(file)
            for key in FLAG_KEYS:
                if key in table:
                    return file, table[key]
        return self._package_file, None

    def _section(self, key: str) -> Table:
        section = self._metadata.get(key) or {}
        if not isinstance(section, dict):
            raise UsageError(f"{self._package_file}: {key} must be a mapping.")
        return section

    def _whole_number(self, limit: Any) -> int:
        try:
            return max(1, math.ceil(float(limit)))
        except (TypeError, ValueError, OverflowError):
            raise UsageError(f"{self._package_file}: the limit {limit!r} is not a number.") from None


def _answer_to(case: Path) -> Path | None:
    for suffix in (".ans", ".out"):
        answer = case.with_suffix(suffix)
        if answer.is_file():
            return answer
    return None


def _words(value: Any) -> list[str]:
    """A setting may be a list, or one string of words."""
    if isinstance(value, list):
        return [str(item) for item in value]
    return str(value or "").split()
