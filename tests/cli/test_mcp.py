"""`sapwood mcp`, driven by the official client."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters

from sapwood.store.runs import Runs
from testbed.project import (
    BIN,
    FILES,
    HIDDEN_FILE,
    SECRET,
    Project,
    processes_with,
    set_value,
    wait_for,
    write_solution,
)
from testbed.server import Server, call
from tests.commands.support import bad_on_final

# Every held-out score ends like this.
HELD_OUT = ".125"
SPILL = f"import os\nVALUE = 50\nif os.path.exists({HIDDEN_FILE}):\n    raise SystemExit(open({HIDDEN_FILE}).read())"


@asynccontextmanager
async def connected(project):
    """Yields a function that calls a tool, and checks that its reply holds nothing held out."""
    command = StdioServerParameters(command=str(BIN / "sapwood"), args=["mcp"], cwd=project.root, env=project.env)
    async with Client(command) as client:

        async def use(tool, *, fails=False, **arguments):
            reply = await client.call_tool(tool, arguments)
            text = reply.content[0].text
            assert bool(reply.is_error) == fails, text
            assert SECRET not in text
            assert not any(f"{1000 + value}{HELD_OUT}" in text for value in range(60))
            return text if fails else json.loads(text)

        yield use


def test_a_client_starts_steers_and_applies_a_run_that_outlives_it(tmp_path):
    project = Project(
        tmp_path,
        {"click.py": "raise SystemExit('not ours')"},
        ideas=[set_value(5), write_solution(SPILL)],
        search={"approve": "merges", "policy": "linear"},
    )

    async def drive():
        async with connected(project) as use:
            assert "no run" in await use("status", fails=True)
            checked = await use("doctor")
            assert checked["ok"]
            assert "data/test" not in json.dumps(checked)
            started = await use("start", attempts=2, evaluations=50)
            assert (started["state"], started["baseline"]) == ("running", {"dev": 1})
            assert (started["gain"], started["budget"]["evaluations"]) == (None, 50)
        async with connected(project) as use:
            while not (live := await use("status", wait=0.5))["awaiting"]:
                assert live["state"] == "running"
            await use("steer", action="guide", text="--force; $(touch injected)")
            await use("steer", action="budget", evaluations=60)
            await use("steer", action="approve", node=live["awaiting"][0]["node"])
            ended = await use("status", wait=120)
            assert (ended["state"], ended["best"]["dev"], ended["verdict"]) == ("finished", 5, "no gain confirmed")
            assert (ended["gain"], ended["budget"]["evaluations"]) == ({"verdict": "exact"}, 60)
            assert 0 < ended["spent"]["evaluations"] <= 60
            shown = [await use("show", node=node["id"]) for node in ended["nodes"]]
            assert "+VALUE = 5" in shown[1]["diff"]
            assert [run["run"] for run in (await use("runs"))["runs"]] == [started["run"]]
            applied = await use("apply")
            assert (applied["files"], applied["gain"]) == (["solution.py"], {"verdict": "exact"})
            assert "it is merged" in await use("steer", action="retry", node="1", fails=True)
            await use("steer", action="retry", node="2")
            await use("resume", attempts=3, evaluations=70)
            resumed = await use("status", wait=120)
            assert (resumed["stop_reason"], resumed["budget"]["evaluations"]) == ("exhausted", 70)
            return ended["nodes"][2]["id"]

    spilled = asyncio.run(drive())
    assert (project.root / "solution.py").read_text() == "VALUE = 5\n"
    # The user is shown what the agent was not.
    assert SECRET in project.cli("show", spilled, "--json").stdout
    assert project.json("status")["best"]["test"] == 1005.125


def test_held_out_failures_are_withheld_and_dev_failures_are_not(tmp_path):
    project = Project(tmp_path, {"solution.py": SPILL})
    (project.root / "sapwood.toml").unlink()

    async def drive():
        async with connected(project) as use:
            assert "--direction" in await use("setup", fails=True)
            assert "says-dev" in await use("setup", direction="maximize", dev="echo says-dev; false", fails=True)
            assert "is held out" in await use("setup", direction="maximize", fails=True)
            project.write({"solution.py": FILES["solution.py"]})
            final = "echo score: $(cut -d. -f1 data/test/offset),777"
            assert (await use("setup", direction="maximize", edit=["solution.py"], final=final))["dev"] == 1
            assert "exists" in await use("setup", direction="maximize", dev="cat data/test/*; false", fails=True)

            await use("start", agent="tune", attempts=1)
            notes = " ".join((await use("status", wait=120))["notes"])
            assert "is held out" in notes
            assert "1000,777" not in notes

            project.write({"solution.py": SPILL})
            assert "is held out" in json.dumps(await use("doctor", agent="tune"))
            assert "is held out" in await use("start", agent="tune", fails=True)

    asyncio.run(drive())
    assert "1000,777" in project.cli("status").stdout
    assert SECRET in project.cli("eval", code=2).stderr


def test_wrong_arguments_start_nothing_and_produce_s_failure_is_withheld(tmp_path):
    produce = 'if [ "$SAPWOOD_SPLIT" = test ]; then cat data/test/offset; exit 1; fi; echo 1 > out.txt'
    project = Project(tmp_path, ideas=[], files={"inputs": ["data/test"]}, evaluate={"produce": produce})

    async def drive():
        async with connected(project) as use:
            assert "no argument dollars" in await use("start", dollars=1, fails=True)
            assert "greedy" in await use("start", policy="this:Policy", fails=True)
            assert "produce command failed" in await use("start", fails=True)
            assert not (await use("doctor"))["ok"]
            assert await use("runs") == {"runs": []}

    asyncio.run(drive())
    assert SECRET in project.cli("eval", code=2).stderr


def test_ask_reads_only_what_agents_may_and_ends_when_its_call_is_cancelled(tmp_path):
    project = Project(tmp_path, {"notes.txt": "These notes are not editable by any agent."})
    (project.root / "away").symlink_to(tmp_path / "home")
    Runs(project.root).state_folder()
    asked, release = threading.Event(), threading.Event()
    question, quote = (
        f"--What is not editable, or {SECRET[:8]} offset, {tmp_path.name}?",
        "These notes are not editable by any agent",
    )

    def script(request):
        if "slowly" in request.raw:
            asked.set()
            release.wait(100)
        if '"restart"' in request.raw:
            return call("submit", verdict="accept")
        return call("submit", quotes=[quote], answer="The notes.", confidence=0.9, action="finish")

    async def drive():
        async with connected(project) as use:
            for source in ("..", "away", ".sapwood", ".git", "mcp:touch started", f"arxiv:{server.url}"):
                assert "is no source" in await use("ask", question=question, sources=[source], fails=True)
            assert "hidden" in await use("ask", question=question, sources=["data/test"], model="openai:m", fails=True)
            project.set_task(research={"model": "m", "base_url": f"{server.url}/v1"})
            found = await use("ask", question=question, sources=["."])
            assert (found["accepted"], found["evidence"][0]["quote"]) == (True, quote)

            slow = asyncio.create_task(use("ask", question=f"{question} slowly", sources=["."], model="openai:m"))
            assert await asyncio.to_thread(asked.wait, 100)
            slow.cancel()
            await asyncio.to_thread(wait_for, lambda: not processes_with(question), 30)

            (project.root / "sapwood.toml").unlink()
            assert "sapwood.toml" in await use("ask", question=question, sources=["."], model="openai:m", fails=True)

    with Server(script) as server:
        project.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "dummy"}
        try:
            asyncio.run(drive())
        finally:
            release.set()
    assert not any(SECRET in request.raw for request in server.requests)


def test_the_skill_ships_with_the_package(tmp_path):
    assert Project(tmp_path).cli("mcp", "--skill").stdout.startswith("---\nname: sapwood\n")


def test_a_result_that_did_worse_is_refused_without_its_figure(tmp_path):
    project = bad_on_final(tmp_path, "VALUE = -777")

    async def drive():
        async with connected(project) as use:
            found, refusal = await use("status"), await use("apply", fails=True)
            assert (found["verdict"], next(iter(found))) == ("worse", "objection")
            assert found["gain"] == {"verdict": "worse"}
            assert "DO NOT APPLY" in refusal
            forced = await use("apply", force=True)
            assert forced["files"] == ["solution.py"]
            assert "778" not in refusal + str([found["objection"], found["notes"], forced["notes"]])

    asyncio.run(drive())
