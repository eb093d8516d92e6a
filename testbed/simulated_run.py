"""The record of a large run, written without running one."""

import random
from contextlib import closing
from pathlib import Path
from typing import cast

from sapwood.execution.git import Repository
from sapwood.search.budget import Spend
from sapwood.store.documents import StoredTask
from sapwood.store.record import Record
from sapwood.store.runs import Runs
from sapwood.task.load import build_task

WORDS = ("cache", "batch", "layer", "index", "sparse", "warm", "decay", "prune", "merge", "sample", "the", "of", "a")
MIN_GAIN = 0.002


def simulate(root: Path, nodes: int) -> Path:
    """A finished run in which every node was tried, with a commit, a transcript and text as long as a model's."""
    (baseline, baseline_git_tree), *commits = _make_commits(root, nodes + 1)
    settings = {
        "goal": "Raise the score of a simulated model.",
        "direction": "maximize",
        "budget": {"attempts": nodes},
        "evaluate": {"dev": "true", "test": "true"},
    }
    task = cast(StoredTask, build_task(settings, {}, "the benchmark").model_dump())
    folder = Runs(root).create(
        task=task, task_folder="", task_file=None, baseline=baseline, baseline_git_tree=baseline_git_tree
    )
    with closing(Record(folder)) as record:
        record.set_clock(running=True)
        writer = _Writer(record, random.Random(nodes), baseline)
        writer.emit("session", task=task, sandbox="bubblewrap")
        writer.emit("baseline", dev=writer.trunk_dev)
        for number, (commit, git_tree) in enumerate(commits):
            writer.attempt(number, commit, git_tree)
        writer.emit("ended", state="finished", stop_reason="attempts", error=None)
        record.commit()
    return folder


def _make_commits(root: Path, count: int) -> list[list[str]]:
    """A new repository, in which each commit changes 10 lines of 40. Returns each commit with its git tree."""
    repository = Repository(root, create=True)
    stream = ""
    for number in range(count):
        code = "".join(f"x{row} = scale({number if row < 10 else 0}, 'row {row}')\n" for row in range(40))
        stream += "commit refs/heads/main\ncommitter Sapwood <sapwood@localhost> 0 +0000\ndata 0\n"
        stream += f"M 100644 inline model.py\ndata {len(code)}\n{code}\n"
    repository.run("fast-import", "--quiet", stdin=stream.encode())
    return [line.split() for line in repository.text("log", "--reverse", "--format=%H %T").splitlines()]


class _Writer:
    """Adds attempts to a record, as the engine would."""

    def __init__(self, record: Record, rng: random.Random, baseline: str) -> None:
        self.record = record
        self.rng = rng
        self.trunk = baseline
        self.trunk_dev = 0.3
        self.children = {"0": 0}

    def emit(self, kind: str, **data: object) -> None:
        self.record.add_event(kind, data)

    def attempt(self, number: int, commit: str, git_tree: str) -> None:
        parent, node = self._propose()
        self.emit("dispatched", node=node, seed=number, base="trunk")
        self.emit("started", node=node, start=self.trunk, start_dev=self.trunk_dev, stacked=False)
        dev = self.trunk_dev + self.rng.gauss(-0.004, 0.003)
        self.emit("round", node=node, commit=commit, dev=dev, failure=None, left_out=[])
        self.emit(
            "handed_in",
            node=node,
            commit=commit,
            dev=dev,
            summary=self._text(1500),
            insight=self._text(300),
            reason=None,
            left_out=[],
        )
        self._add_transcript_and_spend(node)
        merge = dev > self.trunk_dev + MIN_GAIN
        if dev > self.trunk_dev:
            self.emit("gated", node=node, evidence=self._evidence(dev, merge))
        self.emit("judged", node=node, status="merged" if merge else "done", candidate_tree=git_tree, cost=0.1)
        self.emit("reflected", nodes=[node], insights={parent: self._text(300), "0": self._text(300)})
        if merge:
            self.trunk = commit
            self.trunk_dev = dev

    def _text(self, length: int) -> str:
        return " ".join(self.rng.choices(WORDS, k=length // 4))[:length]

    def _propose(self) -> tuple[str, str]:
        parent = "0"
        if self.rng.random() < 0.95:
            parent = self.rng.choice(list(self.children))
        self.children[parent] += 1
        node = f"{parent}.{self.children[parent]}".removeprefix("0.")
        self.children[node] = 0
        plan = {"implementation": self._text(300)}
        hypothesis = self._text(500)
        self.emit("proposed", parent=parent, hypothesis=hypothesis, prior=0.5, plan=plan, rationale=self._text(100))
        return parent, node

    def _add_transcript_and_spend(self, node: str) -> None:
        record = self.record
        for role in ("system", "user", "assistant", "tool", "assistant", "tool", "assistant"):
            record.add_message(f"executor/{node}/0", node, {"role": role, "content": self._text(1000)})
        record.add_spend("coordinator", "0", Spend(requests=1, input_tokens=3000, output_tokens=400, usd=0.015))
        record.add_spend("executor", node, Spend(1, 3, 9000, output_tokens=900, usd=0.04, busy_seconds=30))
        record.add_spend("evaluator", node, Spend(evaluations=2, evaluation_seconds=4))

    def _evidence(self, dev: float, merge: bool) -> dict[str, object]:
        value = dev - self.trunk_dev
        gain = {"value": value, "low": value - MIN_GAIN, "high": value + MIN_GAIN, "repeats": 3}
        scores = {
            "trunk": [self.rng.gauss(self.trunk_dev, 0.001) for _ in range(3)],
            "candidate": [self.rng.gauss(dev, 0.001) for _ in range(3)],
        }
        return {"split": "test", "merge": merge, "gain": gain, "note": self._text(60), "scores": scores}
