"""Run a solution on a split's inputs (`run`), or grade what it printed (`grade`). Settings are in judge.json.

A compiled task carries a copy of this file, so it uses the standard library alone.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

COMPILERS = {".c": ["gcc"], ".cpp": ["g++", "-std=gnu++20"]}
LANGUAGES = {".py": ".py", ".py3": ".py", ".c": ".c"} | dict.fromkeys((".cc", ".cpp", ".cxx", ".c++", ".C"), ".cpp")
OUTPUTS = Path("outputs.json")
ACCEPTED, REJECTED = 42, 43
FLOAT = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# The limit is on CPU time, so that a busy machine changes no score. This bounds a program that only waits.
WALL_FACTOR = 10
FAILURES_SHOWN = 2


def command_of(program: Path) -> list[str]:
    """Build a file or a folder, and return the command that runs it."""
    if (program / "build").exists() or (program / "run").exists():
        if (program / "build").exists():
            subprocess.run(["./build"], cwd=program, check=True)
        return [str(program / "run")]
    files = sorted(program.iterdir()) if program.is_dir() else [program]
    sources = [path for path in files if path.suffix in LANGUAGES]
    if not sources:
        sys.exit(f"{program} has no Python, C or C++ source, and no run script.")
    if (language := LANGUAGES[sources[0].suffix]) == ".py":
        mains = [path for path in sources if path.stem in ("main", "__main__")]
        return [sys.executable, str((mains or sources)[0])]
    binary = os.path.join(tempfile.mkdtemp(), "program")
    if subprocess.run([*COMPILERS[language], "-O2", "-o", binary, *sources, "-lm"]).returncode:
        sys.exit(f"{program} does not compile.")
    return [binary]


def attempt(command: list[str], case: Path, settings: dict[str, Any]) -> dict[str, str]:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (settings["seconds"],) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (settings["output_bytes"],) * 2)

    with case.open("rb") as given, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        wall = settings["seconds"] * WALL_FACTOR
        try:
            done = subprocess.run(command, stdin=given, stdout=output, stderr=errors, timeout=wall, preexec_fn=limit)
        except subprocess.TimeoutExpired:
            return {"error": "it was too slow"}
        output.seek(0)
        errors.seek(0)
        if done.returncode == -9:
            return {"error": "it was too slow"}
        if done.returncode:
            last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            return {"error": f"it crashed: {last_words[:200] or f'exit code {done.returncode}'}"}
        return {"output": output.read().decode("latin-1")}


def tolerances(flags: list[str]) -> tuple[float, float] | None:
    """Absolute and relative. Raises ValueError for flags that the default validator does not have."""
    found: dict[str, float] = {}
    words = iter(flags)
    for word in words:
        if word in ("float_tolerance", "float_absolute_tolerance", "float_relative_tolerance"):
            value = float(next(words, ""))
            found |= {kind: value for kind in ("absolute", "relative") if kind in word or word == "float_tolerance"}
        elif word not in ("case_sensitive", "space_change_sensitive"):
            raise ValueError(f"{word!r} is unknown")
    return (found.get("absolute", 0.0), found.get("relative", 0.0)) if found else None


def matches(output: bytes, answer: bytes, flags: list[str]) -> bool:
    """The package format's default validator."""
    if "case_sensitive" not in flags:
        output, answer = output.lower(), answer.lower()
    tokens, within = re.compile(rb"\S+|\s+" if "space_change_sensitive" in flags else rb"\S+"), tolerances(flags)

    def same(got: bytes, wanted: bytes) -> bool:
        if within and got != wanted and FLOAT.fullmatch(got) and FLOAT.fullmatch(wanted):
            return abs(float(got) - float(wanted)) <= max(within[0], within[1] * abs(float(wanted)))
        return got == wanted

    got, wanted = tokens.findall(output), tokens.findall(answer)
    return len(got) == len(wanted) and all(map(same, got, wanted))


def validate(command: list[str], arguments: list[str], output: bytes, flags: list[str]) -> tuple[float | None, str]:
    """A package's own validator: its score, or None for a wrong answer, and its message."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*command, *arguments, f"{folder}/", *flags], input=output, capture_output=True)
        said = {path.name: path.read_text(errors="replace") for path in Path(folder).glob("*.txt")}
    if done.returncode not in (ACCEPTED, REJECTED):
        sys.exit(f"{done.stderr.decode(errors='replace')}\nThe validator exited with {done.returncode}, not 42 or 43.")
    message = said.get("teammessage.txt") or said.get("judgemessage.txt") or "the validator rejected it"
    return float(said.get("score.txt", 1)) if done.returncode == ACCEPTED else None, message.strip()[:200]


def grade(split: str, cases: list[Path], settings: dict[str, Any]) -> None:
    results, items, failures = json.loads(OUTPUTS.read_text()), {}, []
    validators = [command_of(path) for path in sorted(Path("validators").glob("*"))]
    for case in cases:
        answer, flags = Path("answers", split, f"{case.stem}.ans"), settings["flags"].get(f"{split}/{case.stem}", [])
        output, why = results[case.stem].get("output", "").encode("latin-1"), results[case.stem].get("error")
        score: float | None = None
        if not why and validators:
            verdicts = [validate(command, [str(case), str(answer)], output, flags) for command in validators]
            score, why = next((each for each in verdicts if each[0] is None), verdicts[0])
        elif not why and matches(output, answer.read_bytes(), flags):
            score = 1.0
        if score is None:
            why = why or f"expected {brief(answer.read_bytes())}, got {brief(output)}"
            failures.append(f"On input {brief(case.read_bytes())}: {why}")
        objective = settings["objective"]
        items[case.stem] = 0 if score is None else {None: 1, "max": score, "min": 1 / (1 + abs(score))}[objective]
    feedback = "\n".join(failures[:FAILURES_SHOWN]) if split == "dev" else ""
    if not any("output" in results[case.stem] for case in cases):
        sys.exit(feedback or "It crashed, or was too slow, on every case.")
    report = {"score": sum(items.values()) / len(items), "items": items, "feedback": feedback}
    Path(os.environ["SAPWOOD_RESULT"]).write_text(json.dumps(report))


def brief(data: bytes) -> str:
    text = data.decode(errors="replace").strip()
    return repr(text[:120]) + "..." * (len(text) > 120)


def main() -> None:
    settings, split = json.loads(Path("judge.json").read_text()), os.environ["SAPWOOD_SPLIT"]
    cases = sorted(Path("inputs", split).glob("*.in"))
    if sys.argv[1] == "grade":
        grade(split, cases, settings)
    else:
        command = command_of(Path(settings["solution"]))
        OUTPUTS.write_text(json.dumps({case.stem: attempt(command, case, settings) for case in cases}))


if __name__ == "__main__":
    main()
