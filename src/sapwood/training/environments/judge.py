"""Read a judge problem, as an ICPC package or as plain files, and lay it out as a task. Nothing is run here."""

import json
import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from sapwood.commands.init.task_file import task_text
from sapwood.errors import UsageError
from sapwood.task.formats.common import GOAL_CHARACTERS, Table, text_of, yaml_of
from sapwood.task.load import TASK_FILE
from sapwood.text import clip, list_some
from sapwood.training.environments import judge_grader
from sapwood.training.environments.judge_grader import LANGUAGES, WALL_FACTOR, tolerances

SPLITS, REFERENCE = ("dev", "test", "final"), "reference"
MIN_CASES, MAX_CASES = 6, 10_000
DEFAULT_SECONDS, DEFAULT_OUTPUT_MIB = 5, 8
SAMPLES_QUOTED, SAMPLE_BYTES = 2, 600
STATEMENTS = ("*statement/problem.en.*", "*statement/problem.*", "statement.*", "problem.*", "README.*")
STUBS = {".py": "import sys\n\ntext = sys.stdin.read()\n"} | dict.fromkeys((".c", ".cpp"), "int main() {}\n")


@dataclass(frozen=True)
class Case:
    given: Path
    answer: Path
    flags: list[str]


def is_problem(source: Path) -> bool:
    """A repository may hold `.in` files too, but not with answers, beside a statement or a solution by that name."""
    named = any(any(source.glob(mark)) for mark in ("problem.*", "*statement", "statement.*", "solution.*"))
    plain = named and any(map(_answer_to, source.rglob("*.in")))
    return not (source / TASK_FILE).exists() and (plain or (source / "problem.yaml").exists())


def refuse_stray_links(source: Path, paths: Iterable[Path]) -> None:
    for path in filter(Path.is_symlink, paths):
        if not (path.exists() and path.resolve().is_relative_to(source)):
            raise UsageError(f"{path} is a link that leads out of its source, or nowhere. Put the file there.")


class Problem:
    def __init__(self, source: Path) -> None:
        self.source, self._file = source, source / "problem.yaml"
        refuse_stray_links(source, source.rglob("*"))
        self._meta = yaml_of(self._file)
        self._kinds = _words(self._meta.get("type")) + _words(self._meta.get("validation"))
        odd: list[str] = [kind for kind in ("interactive", "multi-pass", "submit-answer") if kind in self._kinds]
        if odd := odd + ["include/"] * (source / "include").is_dir():
            raise UsageError(f"{self._file}: only standard input to standard output is supported, not {odd[0]}.")
        self._validators = [*sorted(source.glob("output_validators/[!.]*")), *source.glob("output_validator")]
        if "custom" in self._kinds and not self._validators:
            raise UsageError(f"{self._file} asks for custom validation, but output_validators/ holds no program.")
        if self._file.exists() and "custom" not in self._kinds and "problem_format_version" not in self._meta:
            self._validators = [path for path in self._validators if path.name == "output_validator"]
        self.objective = None
        if "score" in self._kinds or ("scoring" in self._kinds and self._validators):
            self.objective = "min" if self._section("scoring").get("objective") == "min" else "max"
        self._statement = self._find_statement()
        self._samples, self._secret = self._find_cases()
        accepted = (*source.glob("solution.*"), *sorted(source.glob("submissions/accepted/*")))
        programs = (path for path in accepted if path.is_file() and path.suffix in LANGUAGES)
        # Python needs no compiler, and is the cheapest to rewrite.
        self.solutions = sorted(programs, key=lambda path: LANGUAGES[path.suffix] != ".py")

    def lay_out(self, place: Path, language: str, seconds: float | None) -> str:
        """Write all but the reference, and return the name of the editable file."""
        solution = f"solution{language}"
        flags: dict[str, list[str]] = {}
        for turn, split in enumerate(SPLITS):
            # Cases are usually ordered by group and size, so dealing them out gives each split some of each.
            for number, case in enumerate(self._samples * (split == "dev") + self._secret[turn :: len(SPLITS)], 1):
                _copy(case.given, place / "inputs" / split / f"{number:04}.in")
                _copy(case.answer, place / "answers" / split / f"{number:04}.ans")
                flags |= {f"{split}/{number:04}": case.flags} if case.flags else {}
        for number, case in enumerate(self._samples, 1):
            _copy(case.answer, place / "samples" / f"{number:04}.ans")
        for path in self._validators:
            _copy(path, place / "validators" / path.name)
        _copy(Path(judge_grader.__file__), place / "judge.py")
        (place / solution).write_text(text_of(self.source / f"baseline{language}") or STUBS[language])
        (place / "statement.txt").write_text(self._statement)
        limits = self._section("limits")
        limit = self._whole(seconds or limits.get("time_limit") or text_of(self.source / ".timelimit"), DEFAULT_SECONDS)
        settings = {"solution": solution, "seconds": limit, "objective": self.objective, "flags": flags}
        settings["output_bytes"] = self._whole(limits.get("output"), DEFAULT_OUTPUT_MIB) << 20
        (place / "judge.json").write_text(json.dumps(settings, indent=1) + "\n")
        hide = ["/answers"] + ["/validators"] * bool(self._validators)
        files = {"edit": [f"/{solution}"], "hide": hide, "inputs": ["/inputs/test", "/inputs/final"]}
        evaluate: Table = {"produce": "python judge.py run", **dict.fromkeys(SPLITS, "python judge.py grade")}
        evaluate["timeout"] = 120 + limit * WALL_FACTOR * (len(self._samples) + len(self._secret) // len(SPLITS) + 1)
        table = {"goal": self._goal(solution), "direction": "maximize", "evaluate": evaluate}
        credit = [
            f"{key}: {self._meta[key]}" for key in ("author", "credits", "source", "license") if key in self._meta
        ]
        text = task_text(table | {"files": files | {"reference": REFERENCE}}, [self.source.name, *credit])
        (place / TASK_FILE).write_text(text + "\n[search]\ntarget = 1\n" * (not self.objective))
        return solution

    def _goal(self, solution: str) -> str:
        scored = "the mean over the test cases" if self.objective else "the share of test cases passed"
        text = clip(self._statement, GOAL_CHARACTERS)
        text += f"\n\n{solution} reads standard input and prints the answer. The score is {scored}."
        short = [
            case for case in self._samples if case.given.stat().st_size + case.answer.stat().st_size < SAMPLE_BYTES
        ]
        for case in short[:SAMPLES_QUOTED]:
            text += f"\n\nSample input:\n{text_of(case.given).rstrip()}\nOutput:\n{text_of(case.answer).rstrip()}"
        return text

    def _find_statement(self) -> str:
        for path in (path for pattern in STATEMENTS for path in sorted(self.source.glob(pattern))):
            if path.suffix in (".md", ".tex", ".txt") and (text := text_of(path).strip()):
                return text
        raise UsageError(f"{self.source} has no statement as text. Add statement.md, or problem.en.tex in statement/.")

    def _find_cases(self) -> tuple[list[Case], list[Case]]:
        """Samples and secret cases. An input counts once, or one that agents know could be held out too."""
        inputs = [*self.source.glob("data/sample/**/*.in"), *self.source.glob("data/secret/**/*.in")]
        inputs = sorted(inputs if self._file.exists() else self.source.rglob("*.in"))
        if len(inputs) > MAX_CASES:
            raise UsageError(f"{self.source} has {len(inputs):,} cases, and the limit is {MAX_CASES:,}.")
        samples = {path for path in inputs if any(part.startswith("sample") for part in self._parts(path))}
        cases: dict[bytes, Case] = {}
        for path in sorted(inputs, key=lambda path: path not in samples):
            if not (answer := _answer_to(path)):
                raise UsageError(f"{path} has no answer. Add {path.stem}.ans beside it.")
            cases.setdefault(sha256(path.read_bytes()).digest(), Case(path, answer, self._flags(path)))
        secret = [case for case in cases.values() if case.given not in samples]
        if len(secret) < MIN_CASES:
            raise UsageError(f"{self.source} has {len(secret)} distinct secret cases. Three splits need {MIN_CASES}.")
        return [case for case in cases.values() if case.given in samples], secret

    def _flags(self, case: Path) -> list[str]:
        """The problem's flags, then those of the case or of its nearest group that sets any."""
        groups = case.parents[: len(self._parts(case))]
        files = [case.with_suffix(".yaml")]
        files += [group / name for group in groups for name in ("test_group.yaml", "testdata.yaml")]
        keys = ("output_validator_args", "output_validator_flags")
        found = ((path, table[key]) for path in files for table in [yaml_of(path)] for key in keys if key in table)
        path, own = next(found, (self._file, None))
        flags = _words(self._meta.get("validator_flags")) + _words(own.get("flags") if isinstance(own, dict) else own)
        try:
            if not self._validators:
                tolerances(flags)
        except ValueError as error:
            raise UsageError(f"{path}: the default validator can't take {list_some(flags)}: {error}.") from None
        return flags

    def _parts(self, path: Path) -> tuple[str, ...]:
        return path.relative_to(self.source).parts

    def _section(self, key: str) -> Table:
        if not isinstance(section := self._meta.get(key) or {}, dict):
            raise UsageError(f"{self._file}: {key} must be a mapping.")
        return section

    def _whole(self, limit: Any, default: int) -> int:
        try:
            return max(1, math.ceil(float(limit or default)))
        except (TypeError, ValueError, OverflowError):
            raise UsageError(f"{self._file}: the limit {limit!r} is not a number.") from None


def _answer_to(case: Path) -> Path | None:
    return next(filter(Path.is_file, (case.with_suffix(".ans"), case.with_suffix(".out"))), None)


def _words(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else str(value or "").split()


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
