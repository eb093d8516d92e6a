"""Who gets which GPU, and whose turn it is. The device lists are made up: no GPU is used."""

import asyncio
import random
import re
from contextlib import asynccontextmanager
from itertools import combinations

import pytest

from sapwood.execution.compute.choose import open_machines
from sapwood.execution.compute.gpus import visible_gpus
from sapwood.execution.compute.machines import Machines
from sapwood.execution.sandbox import Permissions
from sapwood.task.schema import Task
from testbed.project import EVALUATOR, TASK, Project, set_value, statuses


class Echo:
    async def run(self, command, permissions, **_):
        await asyncio.sleep(0)
        return permissions.env.get("CUDA_VISIBLE_DEVICES")


def seen(machines):
    return machines.run("", Permissions(None, None), timeout=1)


def soon(work):
    return asyncio.run(asyncio.wait_for(work, 20))


@pytest.mark.parametrize("devices, workers, each", [("GPU-a,GPU-b,GPU-c,GPU-d,GPU-e", 2, 2), ("3,1", 4, 1)])
def test_attempts_that_overlap_in_time_share_no_gpu(tmp_path, devices, workers, each):
    note = 't=$(date +%s%N); sleep 0.4; echo "held $CUDA_VISIBLE_DEVICES $t $(date +%s%N)"'
    evaluator = f"{EVALUATOR}import os\nassert os.environ['CUDA_VISIBLE_DEVICES'].count(',') == {each - 1}\n"
    project = Project(tmp_path, {"eval.py": evaluator}, ideas=[], evaluate={"timed": True})
    project.set_ideas([f"{note}; {set_value(n)}" for n in range(2, 6)], batch=4)
    project.env["CUDA_VISIBLE_DEVICES"] = devices
    project.set_task(search={"parallel": workers})
    run = project.run()
    assert run["best"]["dev"] == 5 and "failed" not in statuses(run)
    found = set(re.findall(r"held (\S+) (\d+) (\d+)", project.transcripts(run)))
    spans = [(set(gpus.split(",")), int(start), int(end)) for gpus, start, end in found]
    assert len(spans) >= 4 and all(len(gpus) == each and gpus <= set(devices.split(",")) for gpus, _, _ in spans)
    assert not [a for a, b in combinations(spans, 2) if a[0] & b[0] and a[1] < b[2] and b[1] < a[2]]
    assert project.json("eval")["dev"] == 1


def test_asking_for_more_gpus_than_exist_is_refused(tmp_path):
    project = Project(tmp_path, ideas=[set_value(2)])
    project.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    assert "asks for 3 GPUs, but CUDA_VISIBLE_DEVICES names 2" in project.refusal("--gpus", 3)


@pytest.mark.parametrize(
    "variable, listed, gpus",
    [
        ("2, 0,2", "", ["2", "0"]),
        ("MIG-a1,GPU-b2", "", ["MIG-a1", "GPU-b2"]),
        ("0,-1,1", "", ["0"]),
        ("", "echo 0", []),
        ("NoDevFiles", "echo 0", []),
        (None, "echo 0; echo 1", ["0", "1"]),
        (None, "echo No devices were found; exit 6", []),
    ],
)
@pytest.mark.quick
def test_which_gpus_there_are(tmp_path, monkeypatch, variable, listed, gpus):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{listed}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable or "")
    if variable is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert visible_gpus() == gpus


@pytest.mark.parametrize(
    "devices, asked, outside, inside", [("", None, None, None), ("0", 0, "", ""), ("0", 1, "", "0")]
)
def test_only_a_slot_sees_gpus(monkeypatch, devices, asked, outside, inside):
    async def look():
        machines = await open_machines(Task(**TASK, resources={"gpus": asked}), Echo())
        async with machines.slot(), machines.slot():
            within = await asyncio.create_task(machines.on_one_machine(lambda: seen(machines)))
        return await seen(machines), within

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", devices)
    assert soon(look()) == (outside, inside)


@pytest.mark.parametrize("seed", range(40))
def test_agents_that_call_back_never_deadlock_or_disturb_a_timing_even_if_cancelled(seed):
    draw, judge = random.Random(seed), asyncio.Lock()
    machines, working, held = Machines(Echo(), ["0", "1", "2"], 1), set(), set()

    async def pause():
        for _ in range(draw.randrange(6)):
            await asyncio.sleep(0)

    @asynccontextmanager
    async def marked(marks, mark):
        assert mark not in marks
        marks.add(mark)
        try:
            yield
        finally:
            marks.remove(mark)

    async def work(name):
        async with marked(working, name):
            assert "timed" not in working or working == {"timed"}
            await pause()

    async def evaluate():
        async with machines.slot(), machines.alone(), machines.shared(), machines.alone():
            await work("timed")

    async def command(name):
        async with machines.shared():
            await work(name)
            await asyncio.gather(*(evaluate() for _ in range(draw.randrange(3))))
            await work(name)

    async def attempt(name):
        async with machines.slot(), marked(held, await seen(machines)):
            await command(name)
            async with judge:
                await evaluate()

    async def crowd():
        jobs = [asyncio.create_task(draw.choice([attempt, attempt, command])(name)) for name in range(10)]
        for job in draw.sample(jobs, 4):
            await pause()
            await pause()
            job.cancel()
        ends = await asyncio.gather(*jobs, return_exceptions=True)
        assert not [end for end in ends if isinstance(end, Exception)]
        # Every GPU and every turn has been given back.
        everyone = asyncio.Barrier(3)
        await asyncio.gather(evaluate(), *(machines.on_one_machine(everyone.wait) for _ in range(3)))

    soon(crowd())
