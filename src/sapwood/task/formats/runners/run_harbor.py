"""Replay a Harbor task's Dockerfile on the baseline, lay the candidate's files over it, and run the verifier.

Arguments: the folder that is mounted as the working directory, that directory, and task.toml if it sets
variables.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
import shlex
import shutil
import stat
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CANDIDATE = "candidate.tar"
REWARDS = Path("/logs/verifier")
# The machine's own packages are used in place of the image's.
INSTALLER = re.compile(r"(^|&&|;|\|\|)\s*(?:\w+=\S+ +)*(?:apt(?:-get)?|apk|yum|dnf|conda|(?:uv |python3? -m )?pip3?) ")

COMMENT_OR_BLANK_LINE = re.compile(r"(?m)^[ \t]*(#.*)?\n")
LINE_CONTINUATION = re.compile(r"\\[ \t]*\n")
# A verb and its text, which may be followed by a here-document.
INSTRUCTION = re.compile(r"""(?m)^[ \t]*(\w+)[ \t]+(.*<<-? ?['"]?(\w+).*\n(?:.*\n)*?\3$|.*)""")
LEADING_OPTIONS = re.compile(r"^(--\S+\s+)*")
VARIABLE_REFERENCE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
NOT_FOUND = re.compile(rb"(\S+): (?:command )?not found|No module named '?(\w+)'?")


class CopiedFile(NamedTuple):
    source: Path
    target: Path


class Step(NamedTuple):
    """One instruction of a Dockerfile."""

    verb: str
    text: str
    workdir: str

    def paths(self) -> list[str]:
        """The sources of a COPY, then its absolute target."""
        text = LEADING_OPTIONS.sub("", self.text)
        *sources, target = json.loads(text) if text.startswith("[") else shlex.split(text)
        return [*(source.lstrip("/") for source in sources), posixpath.join(self.workdir, target)]


def assignments(text: str) -> list[tuple[str, str]]:
    """The names and values of an ENV or ARG, which is written `A=1 B=2`, or `A 1`."""
    words = shlex.split(text)
    if "=" not in words[0]:
        return [(words[0], " ".join(words[1:]))]
    pairs = []
    for word in words:
        name, _, value = word.partition("=")
        pairs.append((name, value))
    return pairs


def steps_of(dockerfile: str) -> list[Step]:
    without_comments = COMMENT_OR_BLANK_LINE.sub("", dockerfile + "\n")
    joined = LINE_CONTINUATION.sub(" ", without_comments)
    steps = []
    workdir = "/"
    values: dict[str, str] = {}
    for written_verb, text, _ in INSTRUCTION.findall(joined):
        verb = written_verb.upper()
        if verb in ("WORKDIR", "COPY", "ADD"):
            text = string.Template(text).safe_substitute(values)
        elif verb in ("ENV", "ARG"):
            values.update(assignments(string.Template(text).safe_substitute(values)))
        if verb == "WORKDIR":
            workdir = posixpath.normpath(posixpath.join(workdir, text.strip().strip('"')))
        steps.append(Step(verb, text.strip(), workdir))
    return steps


def files_in(path: Path) -> list[Path]:
    return [each for each in path.rglob("*") if each.is_file()]


def copy(step: Step, context: Path) -> list[CopiedFile]:
    *patterns, target = step.paths()
    sources: list[Path] = []
    for pattern in patterns:
        if "*" in pattern:
            sources += context.glob(pattern)
        else:
            sources.append(context / pattern)
    copies = []
    # The contents of folders go first, and then single files.
    for source in sources:
        for file in files_in(source):
            copies.append(CopiedFile(file, Path(target, file.relative_to(source))))
    into_folder = target.endswith(("/", "/.")) or os.path.isdir(target)
    for source in sources:
        if not source.is_dir():
            place = Path(target, source.name) if into_folder else Path(target)
            copies.append(CopiedFile(source, place))
    for copied in copies:
        copied.target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(copied.source, copied.target)
    return copies


def run(step: Step) -> None:
    script = step.text
    if script.startswith('["'):
        script = shlex.join(json.loads(script))
    script = LEADING_OPTIONS.sub("", script)
    # The shell's `:` takes an installer's arguments, and does nothing.
    script = INSTALLER.sub(r"\1 : ", script)
    if script.startswith("<<"):
        script = f"bash {script}"
    done = subprocess.run(["bash", "-c", script], cwd=step.workdir, capture_output=True)
    if done.returncode:
        sys.stderr.buffer.write(done.stdout + done.stderr)
        sys.exit(f"This line of the Dockerfile fails without Docker, on this machine's tools: RUN {step.text}")


def build(context: Path) -> list[CopiedFile]:
    copies = []
    for step in steps_of((context / "Dockerfile").read_text(encoding="utf-8-sig")):
        os.makedirs(step.workdir, exist_ok=True)
        if step.verb in ("COPY", "ADD"):
            copies += copy(step, context)
        elif step.verb in ("ENV", "ARG"):
            os.environ.update(assignments(os.path.expandvars(step.text)))
        elif step.verb == "RUN":
            run(step)
    return copies


def state_of(path: Path) -> object:
    """What git would record of a file. It is None if there is no file."""
    if path.is_symlink():
        return os.readlink(path)
    if not path.is_file():
        return None
    return path.read_bytes(), path.stat().st_mode & stat.S_IXUSR


def lay_over(baseline: Path, workdir: Path, copies: list[CopiedFile]) -> None:
    """Make the changes that an agent would have made in the built container."""
    candidate = Path(tempfile.mkdtemp())
    subprocess.run(["tar", "-xf", CANDIDATE, "-C", candidate], check=True)
    names: set[Path] = set()
    for top in (baseline, candidate):
        names.update(path.relative_to(top) for path in top.rglob("*"))
    for name in sorted(names):
        new_state = state_of(candidate / name)
        if new_state == state_of(baseline / name):
            continue
        targets = [copied.target for copied in copies if copied.source == baseline / name]
        # A second copy elsewhere is the verifier's pristine one. A hidden file only seems to have been deleted.
        in_workdir = [target for target in targets if workdir in target.parents]
        if new_state is None:
            for target in in_workdir:
                target.unlink(missing_ok=True)
        else:
            for target in in_workdir or targets or [workdir / name]:
                replace_file(candidate / name, target)


def replace_file(source: Path, target: Path) -> None:
    """A file that the build made executable stays so."""
    was_executable = target.is_file() and os.access(target, os.X_OK)
    target.unlink(missing_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target, follow_symlinks=False)
    if was_executable and not target.is_symlink():
        target.chmod(0o755)


def variables(config: str) -> dict[str, str]:
    """What task.toml sets for the verifier. A value may be "${NAME}", or "${NAME:-default}"."""
    import tomllib

    tables = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
    found = {}
    for section in ("environment", "verifier"):
        for name, written in tables.get(section, {}).get("env", {}).items():
            value = written
            if reference := VARIABLE_REFERENCE.fullmatch(written):
                value = os.environ.get(reference[1], reference[2])
            if value is None:
                sys.exit(f"{config} needs the variable {written}. Run `sapwood init`, and name it in sandbox.env.")
            found[name] = value
    return found


def read_rewards() -> dict[str, object]:
    rewards: dict[str, object]
    if (REWARDS / "reward.json").exists():
        rewards = json.loads((REWARDS / "reward.json").read_text())
    elif (REWARDS / "reward.txt").exists():
        rewards = {"reward": float((REWARDS / "reward.txt").read_text())}
    else:
        sys.exit(f"tests/test.sh wrote neither reward.json nor reward.txt in {REWARDS}.")
    if len(rewards) == 1:
        # A lone number is the reward, whatever its name.
        (only_value,) = rewards.values()
        rewards = {"reward": only_value, **rewards}
    return rewards


def missing_dependency(output: bytes) -> str | None:
    """The verifier's complaint about a program or a module that it could not find."""
    complaint = NOT_FOUND.search(output)
    if not complaint:
        return None
    program, module = complaint.groups()
    name = os.path.basename(program or module + b".py")
    # What the instruction names may be the very thing that the agent is to write.
    instruction = Path("instruction.md")
    if instruction.exists() and name in instruction.read_bytes():
        return None
    return complaint[0].decode(errors="replace")


def verify(workdir: str) -> dict[str, object]:
    shutil.rmtree(REWARDS, ignore_errors=True)
    REWARDS.mkdir(parents=True)
    os.chmod("/tests/test.sh", 0o755)
    # As in Harbor, only the reward file counts, and not the exit code.
    output = subprocess.run("/tests/test.sh 2>&1", shell=True, cwd=workdir, stdout=subprocess.PIPE).stdout
    print(output.decode(errors="replace"), flush=True)
    rewards = read_rewards()
    if rewards.get("reward") == 0 and (missing := missing_dependency(output)):
        sys.exit(f"The verifier needs something that this machine lacks: {missing}")
    if rewards.get("correctness") is False:
        sys.exit(f"The verifier found the result incorrect: {json.dumps(rewards)}")
    return rewards


def main(source: str, workdir: str, config: str = "") -> None:
    if not (os.path.isdir(workdir) and os.path.samefile(source, workdir)):
        sys.exit(f"A Harbor task needs {source} mounted at {workdir}, which takes the bubblewrap sandbox.")
    destination = os.environ.pop("SAPWOOD_RESULT")
    originals = Path(tempfile.mkdtemp())
    declared = variables(config) if config else {}
    for name in ("tests", "environment"):
        shutil.copytree(name, originals / name, symlinks=True)
    # The grader's workspace has the hidden files, and the candidate's code is about to run in it.
    for path in [*files_in(Path("solution")), *Path().glob("task.toml")]:
        path.unlink()
    copies = []
    if (originals / "environment/Dockerfile").exists():
        subprocess.run(["find", f"{workdir}/", "-mindepth", "1", "-delete"], stderr=subprocess.DEVNULL)
        copies = build(originals / "environment")
    lay_over(originals / source, Path(workdir), copies)
    os.environ.update(declared)
    shutil.copytree(originals / "tests", "/tests", dirs_exist_ok=True)
    shutil.rmtree(originals)
    rewards = verify(workdir)
    Path(destination).write_text(json.dumps(rewards))


if __name__ == "__main__":
    main(*sys.argv[1:])
