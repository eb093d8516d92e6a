"""Write a judge problem out as a task: its cases in three splits, a grader, and a task file."""

import json
import shutil
from pathlib import Path

from sapwood.commands.init.task_file import task_text
from sapwood.task.formats.common import GOAL_CHARACTERS, Table, text_of
from sapwood.task.load import TASK_FILE
from sapwood.text import clip
from sapwood.training.environments import judge_grader
from sapwood.training.environments.judge import Case, Problem

SPLITS = ("dev", "test", "final")
REFERENCE = "reference"
SAMPLES_QUOTED = 2
SAMPLE_BYTES = 600
# An evaluation's time for all but running the cases, such as compiling.
OVERHEAD_SECONDS = 120
# The baseline, for a problem that brings none.
STUBS = {".py": "import sys\n\ntext = sys.stdin.read()\n", ".c": "int main() {}\n", ".cpp": "int main() {}\n"}


def write_task(problem: Problem, folder: Path, language: str, seconds: float | None) -> str:
    """Write all but the reference, and return the name of the editable file. `seconds` overrides the time limit."""
    solution = f"solution{language}"
    flags = _write_cases(problem, folder)
    for validator in problem.validators:
        _copy(validator, folder / "validators" / validator.name)
    _copy(Path(judge_grader.__file__), folder / "judge.py")
    baseline = text_of(problem.source / f"baseline{language}") or STUBS[language]
    (folder / solution).write_text(baseline)
    (folder / "statement.txt").write_text(problem.statement)
    time_limit = problem.time_limit(seconds)
    settings = {
        "solution": solution,
        "seconds": time_limit,
        "objective": problem.objective,
        "flags": flags,
        "output_bytes": problem.output_limit(),
    }
    (folder / "judge.json").write_text(json.dumps(settings, indent=1) + "\n")
    (folder / TASK_FILE).write_text(_task_file(problem, solution, time_limit))
    return solution


def _write_cases(problem: Problem, folder: Path) -> dict[str, list[str]]:
    """Returns the validator's flags for each case that has any."""
    flags = {}
    for offset, split in enumerate(SPLITS):
        # Cases are usually ordered by group and size, so dealing them out gives each split some of each.
        cases = problem.secret_cases[offset :: len(SPLITS)]
        if split == "dev":
            cases = problem.samples + cases
        for number, case in enumerate(cases, 1):
            name = f"{split}/{number:04}"
            _copy(case.input, folder / "inputs" / f"{name}.in")
            _copy(case.answer, folder / "answers" / f"{name}.ans")
            if case.flags:
                flags[name] = case.flags
    for number, case in enumerate(problem.samples, 1):
        _copy(case.answer, folder / "samples" / f"{number:04}.ans")
    return flags


def _task_file(problem: Problem, solution: str, time_limit: int) -> str:
    hidden = ["/answers"]
    if problem.validators:
        hidden.append("/validators")
    most_cases = len(problem.samples) + len(problem.secret_cases) // len(SPLITS) + 1
    table: Table = {
        "goal": _goal(problem, solution),
        "direction": "maximize",
        "evaluate": {
            "produce": "python judge.py run",
            **dict.fromkeys(SPLITS, "python judge.py grade"),
            "timeout": OVERHEAD_SECONDS + time_limit * judge_grader.WALL_FACTOR * most_cases,
        },
        "files": {
            "edit": [f"/{solution}"],
            "hide": hidden,
            "inputs": ["/inputs/test", "/inputs/final"],
            "reference": REFERENCE,
        },
    }
    text = task_text(table, [problem.source.name, *problem.credits()])
    if not problem.objective:
        # Nothing beats passing every case.
        text += "\n[search]\ntarget = 1\n"
    return text


def _goal(problem: Problem, solution: str) -> str:
    score = "the mean over the test cases" if problem.objective else "the share of test cases passed"
    paragraphs = [
        clip(problem.statement, GOAL_CHARACTERS),
        f"{solution} reads standard input and prints the answer. The score is {score}.",
    ]
    short_samples = [case for case in problem.samples if _size(case) < SAMPLE_BYTES]
    for case in short_samples[:SAMPLES_QUOTED]:
        paragraphs.append(f"Sample input:\n{text_of(case.input).rstrip()}\nOutput:\n{text_of(case.answer).rstrip()}")
    return "\n\n".join(paragraphs)


def _size(case: Case) -> int:
    return case.input.stat().st_size + case.answer.stat().st_size


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target)
    else:
        shutil.copy(source, target)
