"""Run a solution on a split's inputs (`run`), or grade what it printed (`grade`). Settings are in judge.json.

A compiled task carries a copy of this file, so it uses the standard library alone.
"""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

COMPILERS = {".c": ["gcc"], ".cpp": ["g++", "-std=gnu++20"]}
# From each suffix to its language, which goes by its usual suffix.
LANGUAGES = {
    ".py": ".py",
    ".py3": ".py",
    ".c": ".c",
    ".cc": ".cpp",
    ".cpp": ".cpp",
    ".cxx": ".cpp",
    ".c++": ".cpp",
    ".C": ".cpp",
}
OUTPUTS = Path("outputs.json")
# It maps each byte to one character, so that any output survives JSON.
OUTPUT_ENCODING = "latin-1"
# A validator's exit codes, as the package format sets them.
ACCEPTED = 42
REJECTED = 43
FLOAT = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# The limit is on CPU time, so that a busy machine changes no score. This bounds a program that only waits.
WALL_FACTOR = 10
TOO_SLOW = "it was too slow"
FAILURES_SHOWN = 2
MESSAGE_CHARACTERS = 200
QUOTED_CHARACTERS = 120


class Tolerance(NamedTuple):
    absolute: float
    relative: float


class Verdict(NamedTuple):
    # None if the case failed.
    score: float | None
    message: str = ""


def build(program: Path) -> list[str]:
    """Build a file or a folder, and return the command that runs it."""
    if (program / "build").exists():
        subprocess.run(["./build"], cwd=program, check=True)
        return [str(program / "run")]
    if (program / "run").exists():
        return [str(program / "run")]
    files = sorted(program.iterdir()) if program.is_dir() else [program]
    sources = [path for path in files if path.suffix in LANGUAGES]
    if not sources:
        sys.exit(f"{program} has no Python, C or C++ source, and no run script.")
    language = LANGUAGES[sources[0].suffix]
    if language == ".py":
        mains = [path for path in sources if path.stem in ("main", "__main__")]
        script = mains[0] if mains else sources[0]
        return [sys.executable, str(script)]
    binary = os.path.join(tempfile.mkdtemp(), "program")
    compiled = subprocess.run([*COMPILERS[language], "-O2", "-o", binary, *sources, "-lm"])
    if compiled.returncode:
        sys.exit(f"{program} does not compile.")
    return [binary]


def run_case(command: list[str], case: Path, settings: dict[str, Any]) -> dict[str, str]:
    """The case's entry in the outputs file: its `output`, or else an `error`."""
    seconds = settings["seconds"]
    output_bytes = settings["output_bytes"]

    def set_limits() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_FSIZE, (output_bytes, output_bytes))

    with case.open("rb") as given, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            done = subprocess.run(
                command, stdin=given, stdout=output, stderr=errors, timeout=seconds * WALL_FACTOR, preexec_fn=set_limits
            )
        except subprocess.TimeoutExpired:
            return {"error": TOO_SLOW}
        # This is how the kernel stops a program at its CPU limit.
        if done.returncode == -signal.SIGKILL:
            return {"error": TOO_SLOW}
        if done.returncode:
            errors.seek(0)
            last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = last_line[:MESSAGE_CHARACTERS] or f"exit code {done.returncode}"
            return {"error": f"it crashed: {cause}"}
        output.seek(0)
        return {"output": output.read().decode(OUTPUT_ENCODING)}


def tolerance_of(flags: list[str]) -> Tolerance | None:
    """None if numbers must match as text. Raises ValueError for flags that the default validator does not have."""
    absolute = None
    relative = None
    words = iter(flags)
    for word in words:
        if word == "float_tolerance":
            absolute = float(next(words, ""))
            relative = absolute
        elif word == "float_absolute_tolerance":
            absolute = float(next(words, ""))
        elif word == "float_relative_tolerance":
            relative = float(next(words, ""))
        elif word not in ("case_sensitive", "space_change_sensitive"):
            raise ValueError(f"{word!r} is unknown")
    if absolute is None and relative is None:
        return None
    return Tolerance(absolute or 0.0, relative or 0.0)


def matches(output: bytes, answer: bytes, flags: list[str]) -> bool:
    """The package format's default validator."""
    if "case_sensitive" not in flags:
        output = output.lower()
        answer = answer.lower()
    token = re.compile(rb"\S+|\s+" if "space_change_sensitive" in flags else rb"\S+")
    tolerance = tolerance_of(flags)
    got = token.findall(output)
    wanted = token.findall(answer)
    if len(got) != len(wanted):
        return False
    return all(one == other or is_close(one, other, tolerance) for one, other in zip(got, wanted, strict=True))


def is_close(got: bytes, wanted: bytes, tolerance: Tolerance | None) -> bool:
    """Whether both are numbers, and the error is within either tolerance."""
    if tolerance is None or not FLOAT.fullmatch(got) or not FLOAT.fullmatch(wanted):
        return False
    allowed = max(tolerance.absolute, tolerance.relative * abs(float(wanted)))
    return abs(float(got) - float(wanted)) <= allowed


def validate(command: list[str], case: Path, answer: Path, output: bytes, flags: list[str]) -> Verdict:
    """Ask one of the package's own validators, which leaves its score and messages in files."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(case), str(answer), f"{folder}/", *flags]
        done = subprocess.run([*command, *arguments], input=output, capture_output=True)
        files = {path.name: path.read_text(errors="replace") for path in Path(folder).glob("*.txt")}
    if done.returncode == ACCEPTED:
        return Verdict(float(files.get("score.txt", 1)))
    if done.returncode != REJECTED:
        sys.exit(f"{done.stderr.decode(errors='replace')}\nThe validator exited with {done.returncode}, not 42 or 43.")
    message = files.get("teammessage.txt") or files.get("judgemessage.txt") or "the validator rejected it"
    return Verdict(None, message.strip()[:MESSAGE_CHARACTERS])


def judge_case(
    case: Path, answer: Path, result: dict[str, str], validators: list[list[str]], flags: list[str]
) -> Verdict:
    """Every validator must accept the output, and the first gives the score."""
    if result.get("error"):
        return Verdict(None, result["error"])
    output = result.get("output", "").encode(OUTPUT_ENCODING)
    if validators:
        verdicts = [validate(command, case, answer, output, flags) for command in validators]
        rejections = [verdict for verdict in verdicts if verdict.score is None]
        if not rejections:
            return verdicts[0]
        if rejections[0].message:
            return rejections[0]
    elif matches(output, answer.read_bytes(), flags):
        return Verdict(1.0)
    return Verdict(None, f"expected {quoted(answer.read_bytes())}, got {quoted(output)}")


def points(score: float | None, objective: str | None) -> float:
    """What a case adds to the mean. Higher is always better, so a score s to minimize gives 1 / (1 + |s|)."""
    if score is None:
        return 0
    if objective == "max":
        return score
    if objective == "min":
        return 1 / (1 + abs(score))
    return 1


def grade(split: str, cases: list[Path], settings: dict[str, Any]) -> None:
    results = json.loads(OUTPUTS.read_text())
    validators = [build(path) for path in sorted(Path("validators").glob("*"))]
    items = {}
    failures = []
    for case in cases:
        answer = Path("answers", split, f"{case.stem}.ans")
        flags = settings["flags"].get(f"{split}/{case.stem}", [])
        verdict = judge_case(case, answer, results[case.stem], validators, flags)
        if verdict.score is None:
            failures.append(f"On input {quoted(case.read_bytes())}: {verdict.message}")
        items[case.stem] = points(verdict.score, settings["objective"])
    # A failure quotes its input and answer, which the other splits must keep to themselves.
    feedback = "\n".join(failures[:FAILURES_SHOWN]) if split == "dev" else ""
    if not any("output" in results[case.stem] for case in cases):
        sys.exit(feedback or "It crashed, or was too slow, on every case.")
    report = {"score": sum(items.values()) / len(items), "items": items, "feedback": feedback}
    Path(os.environ["SAPWOOD_RESULT"]).write_text(json.dumps(report))


def quoted(data: bytes) -> str:
    text = data.decode(errors="replace").strip()
    if len(text) > QUOTED_CHARACTERS:
        return f"{text[:QUOTED_CHARACTERS]!r}..."
    return repr(text)


def run(cases: list[Path], settings: dict[str, Any]) -> None:
    command = build(Path(settings["solution"]))
    results = {case.stem: run_case(command, case, settings) for case in cases}
    OUTPUTS.write_text(json.dumps(results))


def main() -> None:
    settings = json.loads(Path("judge.json").read_text())
    split = os.environ["SAPWOOD_SPLIT"]
    cases = sorted(Path("inputs", split).glob("*.in"))
    if sys.argv[1] == "grade":
        grade(split, cases, settings)
    else:
        run(cases, settings)


if __name__ == "__main__":
    main()
