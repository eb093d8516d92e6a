"""The record of a large run, written without running one."""

import random
from contextlib import closing
from pathlib import Path

from sapwood.execution.git import Repository
from sapwood.search.budget import Spend
from sapwood.store.record import Record
from sapwood.store.runs import Runs
from sapwood.task.load import build_task

WORDS = ("cache", "batch", "layer", "index", "sparse", "warm", "decay", "prune", "merge", "sample", "the", "of", "a")


def simulate(root: Path, nodes: int) -> Path:
    """A finished run in which every node was tried, with a commit, a transcript and text as long as a model's."""
    rng, repository = random.Random(nodes), Repository(root, create=True)

    def text(length: int) -> str:
        return " ".join(rng.choices(WORDS, k=length // 4))[:length]

    stream = ""
    for number in range(nodes + 1):
        code = "".join(f"x{row} = scale({number if row < 10 else 0}, 'row {row}')\n" for row in range(40))
        stream += "commit refs/heads/main\ncommitter Sapwood <sapwood@localhost> 0 +0000\ndata 0\n"
        stream += f"M 100644 inline model.py\ndata {len(code)}\n{code}\n"
    repository.run("fast-import", "--quiet", stdin=stream.encode())
    (trunk, tree), *commits = map(str.split, repository.text("log", "--reverse", "--format=%H %T").splitlines())
    settings = {"goal": "Raise the score of a simulated model.", "direction": "maximize", "budget": {"attempts": nodes}}
    task = build_task(settings | {"evaluate": {"dev": "true", "test": "true"}}, {}, "the benchmark").model_dump()
    facts = {"task": task, "folder": "", "task_file": None, "baseline": trunk, "baseline_tree": tree}
    folder = Runs(root).create(facts)
    with closing(Record(folder)) as record:
        record.set_clock(running=True)

        def emit(kind: str, **data: object) -> None:
            record.add_event(kind, data)

        emit("session", task=task, sandbox="bubblewrap")
        emit("baseline", dev=(best := 0.3))
        children = {"0": 0}
        for number, (commit, tree) in enumerate(commits):
            parent = rng.choice(list(children)) if rng.random() < 0.95 else "0"
            children[parent] += 1
            node = f"{parent}.{children[parent]}".removeprefix("0.")
            children[node] = 0
            plan = {"implementation": text(300)}
            emit("proposed", parent=parent, hypothesis=text(500), prior=0.5, plan=plan, rationale=text(100))
            emit("dispatched", node=node, seed=number, base="trunk")
            emit("started", node=node, start=trunk, start_dev=best, stacked=False)
            dev = best + rng.gauss(-0.004, 0.003)
            emit("round", node=node, commit=commit, dev=dev, failure=None, left_out=[])
            emit("handed_in", node=node, commit=commit, dev=dev, summary=text(1500), insight=text(300))
            for role in ("system", "user", "assistant", "tool", "assistant", "tool", "assistant"):
                record.add_message(f"executor/{node}/0", node, {"role": role, "content": text(1000)})
            record.add_spend("coordinator", "0", Spend(requests=1, input_tokens=3000, output_tokens=400, usd=0.015))
            record.add_spend("executor", node, Spend(1, 3, 9000, output_tokens=900, usd=0.04, busy_seconds=30))
            record.add_spend("evaluator", node, Spend(evaluations=2, evaluation_seconds=4))
            merge = dev > best + 0.002
            if dev > best:
                gain = {"value": dev - best, "low": dev - best - 0.002, "high": dev - best + 0.002, "repeats": 3}
                scores = {
                    side: [rng.gauss(at, 0.001) for _ in "123"] for side, at in (("trunk", best), ("candidate", dev))
                }
                evidence = {"split": "test", "merge": merge, "gain": gain, "note": text(60), "scores": scores}
                emit("gated", node=node, evidence=evidence)
            emit("judged", node=node, status="merged" if merge else "done", candidate_tree=tree)
            emit("reflected", nodes=[node], insights={parent: text(300), "0": text(300)})
            trunk, best = (commit, dev) if merge else (trunk, best)
        emit("ended", state="finished", stop_reason="attempts", error=None)
        record.commit()
    return folder
