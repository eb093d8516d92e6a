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
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CANDIDATE = "candidate.tar"
REWARDS = Path("/logs/verifier")
# The machine's own packages stand in for the image's.
INSTALLER = re.compile(r"(^|&&|;|\|\|)\s*(?:\w+=\S+ +)*(?:apt(?:-get)?|apk|yum|dnf|conda|(?:uv |python3? -m )?pip3?) ")


class Step(NamedTuple):
    verb: str
    text: str
    workdir: str

    def paths(self) -> list[str]:
        """The sources of a COPY, then its absolute target."""
        text = re.sub(r"^(--\S+\s+)*", "", self.text)
        *sources, target = json.loads(text) if text.startswith("[") else shlex.split(text)
        return [*(source.lstrip("/") for source in sources), posixpath.join(self.workdir, target)]


def assignments(text: str) -> list[tuple[str, str]]:
    words = shlex.split(text)
    return [word.partition("=")[::2] for word in words] if "=" in words[0] else [(words[0], " ".join(words[1:]))]


def steps_of(dockerfile: str) -> list[Step]:
    joined = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*(#.*)?\n", "", dockerfile + "\n"))
    steps, workdir = [], "/"
    values: dict[str, str] = {}
    # A line may be followed by a here-document.
    for verb, text, _ in re.findall(r"""(?m)^[ \t]*(\w+)[ \t]+(.*<<-? ?['"]?(\w+).*\n(?:.*\n)*?\3$|.*)""", joined):
        if verb.upper() in ("WORKDIR", "COPY", "ADD"):
            text = string.Template(text).safe_substitute(values)
        elif verb.upper() in ("ENV", "ARG"):
            values.update(assignments(string.Template(text).safe_substitute(values)))
        if verb.upper() == "WORKDIR":
            workdir = posixpath.normpath(posixpath.join(workdir, text.strip().strip('"')))
        steps.append(Step(verb.upper(), text.strip(), workdir))
    return steps


def files_in(path: Path) -> list[Path]:
    return [each for each in path.rglob("*") if each.is_file()]


def copy(step: Step, context: Path) -> list[tuple[Path, Path]]:
    *patterns, target = step.paths()
    sources = [
        each for pattern in patterns for each in (context.glob(pattern) if "*" in pattern else [context / pattern])
    ]
    into_folder = target.endswith(("/", "/.")) or os.path.isdir(target)
    pairs = [(file, Path(target, file.relative_to(source))) for source in sources for file in files_in(source)]
    pairs += [(each, Path(target, each.name if into_folder else "")) for each in sources if not each.is_dir()]
    for source, place in pairs:
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, place)
    return pairs


def build(context: Path) -> list[tuple[Path, Path]]:
    """Returns each file that was copied, with where it went."""
    placed = []
    for step in steps_of((context / "Dockerfile").read_text(encoding="utf-8-sig")):
        os.makedirs(step.workdir, exist_ok=True)
        if step.verb in ("COPY", "ADD"):
            placed += copy(step, context)
        elif step.verb in ("ENV", "ARG"):
            os.environ.update(assignments(os.path.expandvars(step.text)))
        elif step.verb == "RUN":
            script = shlex.join(json.loads(step.text)) if step.text.startswith('["') else step.text
            script = INSTALLER.sub(r"\1 : ", re.sub(r"^(--\S+\s+)*", "", script))
            script = f"bash {script}" if script.startswith("<<") else script
            done = subprocess.run(["bash", "-c", script], cwd=step.workdir, capture_output=True)
            if done.returncode:
                sys.stderr.buffer.write(done.stdout + done.stderr)
                sys.exit(f"This line of the Dockerfile fails without Docker, on this machine's tools: RUN {step.text}")
    return placed


def state_of(path: Path) -> object:
    """What git would record of a file."""
    if path.is_symlink():
        return os.readlink(path)
    return (path.read_bytes(), path.stat().st_mode & 0o100) if path.is_file() else None


def lay_over(source: Path, workdir: Path, placed: list[tuple[Path, Path]]) -> None:
    """Make the changes that an agent would have made in the built container."""
    candidate = Path(tempfile.mkdtemp())
    subprocess.run(["tar", "-xf", CANDIDATE, "-C", candidate], check=True)
    for name in sorted({path.relative_to(top) for top in (source, candidate) for path in top.rglob("*")}):
        if (new := state_of(candidate / name)) == state_of(source / name):
            continue
        copies = [place for origin, place in placed if origin == source / name]
        # A second copy elsewhere is the verifier's pristine one. A hidden file only seems to have been deleted.
        places = [place for place in copies if workdir in place.parents]
        for place in places if new is None else places or copies or [workdir / name]:
            runs = place.is_file() and os.access(place, os.X_OK)
            place.unlink(missing_ok=True)
            if new is not None:
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(candidate / name, place, follow_symlinks=False)
                if runs and not place.is_symlink():
                    place.chmod(0o755)


def variables(config: str) -> dict[str, str]:
    """What task.toml sets for the verifier. A value may be "${NAME}", or "${NAME:-default}"."""
    import tomllib

    tables, found = tomllib.loads(Path(config).read_text(encoding="utf-8-sig")), {}
    for section in ("environment", "verifier"):
        for name, value in tables.get(section, {}).get("env", {}).items():
            template = re.fullmatch(r"\$\{([^}:]+)(?::-(.*))?\}", value)
            found[name] = os.environ.get(template[1], template[2]) if template else value
            if found[name] is None:
                sys.exit(f"{config} needs the variable {value}. Run `sapwood init`, and name it in sandbox.env.")
    return found


def _asked_for(name: bytes) -> bool:
    return any(os.path.basename(name) in path.read_bytes() for path in Path().glob("instruction.md"))


def verify(workdir: str) -> dict[str, object]:
    shutil.rmtree(REWARDS, ignore_errors=True)
    REWARDS.mkdir(parents=True)
    os.chmod("/tests/test.sh", 0o755)
    # As in Harbor, only the reward file counts, and not the exit code.
    output = subprocess.run("/tests/test.sh 2>&1", shell=True, cwd=workdir, stdout=subprocess.PIPE).stdout
    print(output.decode(errors="replace"), flush=True)
    written = [path for path in (REWARDS / "reward.json", REWARDS / "reward.txt") if path.exists()]
    if not written:
        sys.exit(f"tests/test.sh wrote neither reward.json nor reward.txt in {REWARDS}.")
    text = written[0].read_text()
    rewards: dict[str, object] = json.loads(text) if written[0].suffix == ".json" else {"reward": float(text)}
    if len(rewards) == 1:
        rewards = {"reward": next(iter(rewards.values())), **rewards}
    lacking = re.search(rb"(\S+): (?:command )?not found|No module named '?(\w+)'?", output)
    # What the instruction names may be the very thing that the agent is to write.
    if rewards.get("reward") == 0 and lacking and not _asked_for(lacking[1] or lacking[2] + b".py"):
        sys.exit(f"The verifier needs something that this machine lacks: {lacking[0].decode(errors='replace')}")
    if rewards.get("correctness") is False:
        sys.exit(f"The verifier found the result incorrect: {json.dumps(rewards)}")
    return rewards


def main(source: str, workdir: str, config: str = "") -> None:
    if not (os.path.isdir(workdir) and os.path.samefile(source, workdir)):
        sys.exit(f"A Harbor task needs {source} mounted at {workdir}, which takes the bubblewrap sandbox.")
    destination, aside = os.environ.pop("SAPWOOD_RESULT"), Path(tempfile.mkdtemp())
    declared = variables(config) if config else {}
    for name in ("tests", "environment"):
        shutil.copytree(name, aside / name, symlinks=True)
    # The grader's workspace has the hidden files, and the candidate's code is about to run in it.
    for path in [*files_in(Path("solution")), *Path().glob("task.toml")]:
        path.unlink()
    placed = []
    if (aside / "environment/Dockerfile").exists():
        subprocess.run(["find", f"{workdir}/", "-mindepth", "1", "-delete"], stderr=subprocess.DEVNULL)
        placed = build(aside / "environment")
    lay_over(aside / source, Path(workdir), placed)
    os.environ.update(declared)
    shutil.copytree(aside / "tests", "/tests", dirs_exist_ok=True)
    shutil.rmtree(aside)
    Path(destination).write_text(json.dumps(verify(workdir)))


if __name__ == "__main__":
    main(*sys.argv[1:])
