"""Each command, its Python function and its MCP tool, on a usual input and on one ten times as large.

The model is scripted, and the runs of 500 and 5,000 nodes are simulated. Name inputs to time only those.
"""

import json
import os
import random
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

import sapwood
from benchmarks.environments.make import write
from testbed.project import BIN, TASK, Project
from testbed.research import step, verdict
from testbed.server import Reply, Researcher, Server, call
from testbed.simulated_run import simulate
from testbed.workload import prose

REPEATS = 3
ENOUGH_SECONDS = 2
ONCE = ("run ", "compare", "env compile", "collect")
FACT = "The harbour crane lifts forty tonnes."
INIT = {"goal": "Raise it.", "direction": "maximize", **TASK["evaluate"]}


class Script(Researcher):
    """Every fourth idea gains. Asked a question, it quotes `FACT`."""

    def __call__(self, request):
        if "The code falls short" in request.raw:
            edit = call("edit", path="solution.py", new="print(sum(map(int, input())))\n")
            return [edit, call("evaluate"), Reply("Summary: Done.")][request.turn]
        if "Write a skill" in request.raw:
            return call("submit", description="Working with the crane.", instructions="Read crane.md first.")
        if "## Task" in request.raw:
            return super().__call__(request)
        if "crane" not in request.raw:
            return Reply("Hello.")
        return verdict("accept") if '"verdict"' in request.raw else step(answer="Forty", quotes=[FACT])

    def steps(self, idea):
        value = idea if idea % 4 == 1 else -idea
        edit = call("edit", path="solution.py", new=f"VALUE = {value + 1}\n")
        return [call("shell", command="ls"), edit, call("evaluate")]


@dataclass(frozen=True)
class Job:
    """A command line, with the function and the tool that do the same given `arguments`."""

    words: str
    function: Callable | None
    tool: str | None
    arguments: dict

    @property
    def name(self):
        """The command without its flags or its question."""
        return self.words.split(" -")[0].split(" '")[0]


def job(words, function=None, tool=None, **arguments):
    return Job(words, function, tool, arguments)


def flags(settings):
    return shlex.join(f"--{name.replace('_', '-')}={value}" for name, value in settings.items())


def readers():
    yield job("status", sapwood.status, "status")
    yield job("tree")
    yield job("show best", sapwood.show, "show", node="best")
    yield job("runs", sapwood.runs, "runs")
    yield job("steer guide Slowly", sapwood.steer, "steer", action="guide", text="Slowly")
    yield job("report", sapwood.report)
    yield job("clean", sapwood.clean)
    yield from map(job, ("ui /story", "ui /node", "ui /runs"))


def files(new, size):
    """A repository in which agents may edit nearly every file."""
    rng = random.Random(size)
    sources = {f"src/{n % 23}/{n % 17}/part{n}.rs": prose(rng, rng.randint(100, 1500)) for n in range(size)}
    contents = sources | {"src/crane.md": FACT, "best/solution.py": "VALUE = 9\n"}
    project = new(contents, files={"edit": ["solution.py", "src"], "reference": "best"})
    question = "What does the harbour crane lift?"
    model = project.task["coordinator"]
    return project, [
        job("run --attempts 5", sapwood.run, "start", attempts=5),
        job("apply", sapwood.apply, "apply"),
        job("doctor", sapwood.doctor, "doctor"),
        job("eval", sapwood.evaluate),
        job("skills", sapwood.skills),
        job(f"skills build src --force {flags(model)}"),
        job("env check .", sapwood.check_environments, folders="."),
        job(f"ask '{question}' --source src {flags(model)}", sapwood.ask, question=question, sources="src", **model),
        job(f"init --force {flags(INIT)}", sapwood.init, force=True, **INIT),
    ]


def attempts(new, size):
    return new(), [
        job(f"run --attempts {size}"),
        job("resume", sapwood.resume, "resume"),
        *readers(),
        job("apply", sapwood.apply, "apply"),
        job("export -o ../data.jsonl", sapwood.export, output="../data.jsonl"),
        job("skills distil --force", sapwood.distil_skill, force=True),
    ]


def nodes(new, size):
    project = new(commit=False)
    simulate(project.root, size)
    project.git("checkout", "-q", "-f", project.git("rev-list", "--max-parents=0", "main").strip())
    return project, [*readers(), job("apply", sapwood.apply, "apply")]


def runs(new, size):
    """Copies of one run of 20 attempts."""
    project = new()
    folder = project.root / ".sapwood/runs" / project.run()["run"]
    for number in range(1, size):
        shutil.copytree(folder, folder.with_name(f"20200101-000000-{number:05x}"))
    return project, [
        job("status", sapwood.status, "status"),
        job("runs", sapwood.runs, "runs"),
        job("clean --keep 1 --dry-run", sapwood.clean, keep=1, dry_run=True),
        job("export -o ../data.jsonl", sapwood.export, output="../data.jsonl"),
        job("ui /runs"),
    ]


def compared(new, size):
    """Runs of two attempts."""
    return new(), [job(f"compare --policies auto,linear --seeds {size // 2} --attempts 2")]


def problems(new, size):
    """Judge problems of 30 cases, each solved in one round."""
    project = new()
    folders = [project.root.parent / f"digits-{number}" for number in range(size)]
    for folder in folders:
        write(folder, "n", "the sum of its digits", "n % 10", "sum(map(int, str(n)))")
    compiling = f"env compile -o ../envs {shlex.join(map(str, folders))}"
    return project, [job(compiling), job(f"collect ../envs {flags(project.task['executor'])}")]


def demo(new, size):
    return new(), [job(f"demo --agent tune --attempts {size}")]


INPUTS = {files: 2_000, attempts: 20, nodes: 500, runs: 10, compared: 2, problems: 2, demo: 8}


@contextmanager
def serving(project):
    """The dashboard and the MCP server, as two functions. The dashboard starts when it is first asked."""
    dashboard = link = None

    def get(path):
        nonlocal dashboard, link
        if not dashboard:
            dashboard = project.start("ui", "--json")
            link = json.loads(dashboard.stdout.readline())["url"]
        urlopen(link.replace("/?", f"{path}?id=best&")).read()

    def use(tool, arguments):
        reply = portal.call(client.call_tool, tool, arguments)
        assert not reply.is_error, reply
        if tool in ("start", "resume"):
            use("status", {"wait": 600})

    command = StdioServerParameters(command=str(BIN / "sapwood"), args=["mcp"], cwd=project.root, env=project.env)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(command)) as client:
        try:
            yield get, use
        finally:
            if dashboard:
                dashboard.send_signal(signal.SIGINT)
                dashboard.communicate()


def timed(project, work, repeats=REPEATS):
    """The median wall and children's CPU seconds. Each repeat finds the checkout unchanged, and no cache."""
    taken = []
    while len(taken) < repeats and sum(wall for wall, _ in taken) < ENOUGH_SECONDS:
        before = os.times()
        began = time.perf_counter()
        work()
        taken.append((time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4])))
        project.git("checkout", "-q", ".")
        shutil.rmtree(Path(project.env["HOME"], ".cache"), ignore_errors=True)
    return [median(each) for each in zip(*taken, strict=True)]


def measure(make, size):
    """For each job: the command's wall and CPU seconds, then the function's and the tool's wall seconds."""
    with tempfile.TemporaryDirectory() as folder, Server(Script()) as server:
        role = {"model": "scripted", "base_url": f"{server.url}/v1"}
        project, jobs = make(partial(Project, Path(folder), coordinator=role, executor=role), size)
        os.environ["HOME"] = project.env["HOME"]
        os.chdir(project.root)
        with serving(project) as (get, use):
            for each in jobs:
                yield each.name, time_job(project, each, get, use)


def time_job(project, job, get, use):
    words = shlex.split(job.words)
    if words[0] == "ui":
        wall, _ = timed(project, partial(get, words[1]))
        return [wall, None, None, None]
    repeats = 1 if job.words.startswith(ONCE) else REPEATS
    wall, cpu = timed(project, partial(project.cli, *words), repeats)
    function_wall = None
    if job.function:
        function_wall, _ = timed(project, partial(job.function, **job.arguments), repeats)
    tool_wall = None
    if job.tool:
        tool_wall, _ = timed(project, partial(use, job.tool, job.arguments), repeats)
    return [wall, cpu, function_wall, tool_wall]


def main(*names):
    print("Seconds, on the usual input and on ten times that.\n")
    print("| input | | command, wall | command, CPU | Python | MCP |\n|---|---|--:|--:|--:|--:|")
    for make, size in INPUTS.items():
        if make.__name__ in names or not names:
            small, large = (dict(measure(make, each)) for each in (size, 10 * size))
            for name in small:
                pairs = zip(small[name], large[name], strict=True)
                cells = " | ".join("" if one is None else f"{one:.2f}, {ten:.2f}" for one, ten in pairs)
                print(f"| {size:,} and {10 * size:,} {make.__name__} | `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
