"""A Harbor task folder, run on this machine's tools in place of its image's."""

import posixpath
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path
from string import Template

from sapwood.errors import UsageError
from sapwood.task.formats.common import Table, existing, goal_from, runner, text_of
from sapwood.task.formats.harbor_files import FileChoice
from sapwood.task.formats.harbor_image import Image
from sapwood.task.formats.runners.run_harbor import CANDIDATE, Step, assignments, steps_of
from sapwood.text import list_some

# Images and packages that a verifier can't do without, and a program of each.
TOOLS = {"golang": "go", "rust": "cargo", "nvidia/cuda": "nvcc", "build-essential": "g++", "nodejs": "node"}
TOOLS |= {name: name for name in ("gcc", "g++", "clang", "gfortran", "make", "cmake", "cargo", "node", "ruby")}
SYSTEM = {"usr", "bin", "sbin", "lib", "lib64", "etc", "var", "dev", "proc", "sys", "tmp", "root", "home", "opt"}
TOP_FOLDER = re.compile(r"""(?:^|[\s>="'])/([a-z]\w*)(?=[/\s"']|$)""")
# Harbor's own default, for a build and for a verifier.
TIMEOUT_SECONDS = 600
USE_HARBOR = "Sapwood runs Harbor tasks without Docker, so run this one with Harbor itself."


def read(folder: Path) -> Table | None:
    if not ((folder / "task.toml").is_file() and (folder / "tests/test.sh").is_file()):
        return None
    config = tomllib.loads(text_of(folder / "task.toml"))
    instruction = text_of(folder / "instruction.md")
    steps = steps_of(text_of(folder / "environment/Dockerfile"))
    _check_host(folder, config, steps)
    environment = config.get("environment", {})
    verifier = config.get("verifier", {})
    image = _image(folder, config, steps)
    source = image.source
    workdir = image.workdir
    files = FileChoice(image).table()
    # The runner reads the variables itself, since they may be secrets and a command is not.
    configs = ["task.toml"] if environment.get("env") or verifier.get("env") else []
    build_seconds = 0
    if any(step.verb == "RUN" for step in steps):
        build_seconds = environment.get("build_timeout_sec", TIMEOUT_SECONDS)
    summary = f"Raise the reward of this task. Its {workdir} is {source}/ here, before the Dockerfile's RUN lines."
    return {
        "goal": goal_from(summary, instruction),
        "metric": "reward",
        "direction": "maximize",
        "files": {
            "edit": files["edit"],
            "protect": existing(folder, "environment/Dockerfile") + files["protect"],
            "hide": existing(folder, "solution", "tests", "task.toml", *_build_inputs(steps)),
        },
        "evaluate": {
            "produce": f"tar -cf {CANDIDATE} -C {shlex.quote(source)} .",
            "dev": runner("harbor", source, workdir, *configs),
            "timeout": verifier.get("timeout_sec", TIMEOUT_SECONDS) + build_seconds,
            "timed": True,
        },
        "sandbox": {"mount": _top_folder_mounts(steps) | {workdir: source}},
    }


def edit_question(folder: Path) -> str:
    """What to ask the user where `read` leaves files.edit empty."""
    config = tomllib.loads(text_of(folder / "task.toml"))
    steps = steps_of(text_of(folder / "environment/Dockerfile"))
    candidates = FileChoice(_image(folder, config, steps)).candidates()
    question = "Which file may agents edit? This Harbor task does not tell it apart from the scoring harness."
    return f"{question} The candidates are {list_some(candidates)}." if candidates else question


def _top_folder_mounts(steps: list[Step]) -> dict[str, str]:
    """A place in the workspace for each top-level folder that the Dockerfile or the verifier uses."""
    written = " ".join(step.text for step in steps if step.verb != "FROM")
    names = {"logs", "tests", *TOP_FOLDER.findall(written)} - SYSTEM
    return {f"/{name}": f".harbor/{name}" for name in sorted(names)}


def _image(folder: Path, config: Table, steps: list[Step]) -> Image:
    last_workdir = steps[-1].workdir if steps else "/"
    workdir = config.get("environment", {}).get("workdir") or last_workdir
    workdir = workdir.rstrip("/") or "/app"
    if workdir.split("/")[1] in ("usr", "etc", "tmp"):
        raise UsageError(f"{folder} works in {workdir}, where this machine's own files are. {USE_HARBOR}")
    source = "environment"
    for places, target in _copies(steps):
        if posixpath.normpath(target) == workdir and len(places) == 1 and (folder / places[0]).is_dir():
            source = places[0]
    return Image(folder, steps, source, workdir, _build_inputs(steps), _variables(config, steps))


def _variables(config: Table, steps: list[Step]) -> dict[str, str]:
    """What the Dockerfile and task.toml set for the verifier."""
    found: dict[str, str] = {}
    for step in steps:
        if step.verb in ("ENV", "ARG"):
            found.update(assignments(Template(step.text).safe_substitute(found)))
    for section in ("environment", "verifier"):
        found.update({name: str(value) for name, value in config.get(section, {}).get("env", {}).items()})
    return found


def _build_inputs(steps: list[Step]) -> list[str]:
    """What only the build uses, such as the generator of the test data."""
    return [place for places, target in _copies(steps) if target.startswith("/tmp/") for place in places]


def _copies(steps: list[Step]) -> Iterator[tuple[list[str], str]]:
    for step in steps:
        if step.verb in ("COPY", "ADD"):
            *sources, target = step.paths()
            yield [posixpath.normpath(f"environment/{each}") for each in sources], target


def _check_host(folder: Path, config: Table, steps: list[Step]) -> None:
    images = [step.text.partition(":")[0] for step in steps if step.verb == "FROM"]
    copies_from_stage = any("--from" in step.text for step in steps if step.verb == "COPY")
    if config.get("steps") or len(images) > 1 or copies_from_stage:
        raise UsageError(f"{folder} has several steps or build stages. {USE_HARBOR}")
    verifier = config.get("verifier", {})
    if verifier.get("environment") or verifier.get("environment_mode") == "separate":
        raise UsageError(f"{folder} is verified in a container of its own. {USE_HARBOR}")
    if not steps and config.get("environment", {}).get("docker_image"):
        raise UsageError(f"{folder} uses a prebuilt image and has no Dockerfile. {USE_HARBOR}")
    packages = []
    for step in steps:
        if re.search(r"\b(apt|apk|yum|dnf)\b", step.text):
            packages += step.text.split()
    needed = {TOOLS[name] for name in images + packages if name in TOOLS}
    if missing := sorted(tool for tool in needed if not shutil.which(tool)):
        raise UsageError(
            f"This Harbor task's image has {', '.join(missing)}, which this machine lacks. Sapwood runs it without "
            "Docker, on the tools that are on PATH: install what is missing, and start again."
        )
