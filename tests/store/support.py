"""Runs written event by event, in the shapes of release 0.1. They need no repository."""

from contextlib import closing, contextmanager

from sapwood.store.record import Record
from sapwood.store.runs import Runs

NO_AGENT = {"model": None, "agent": None, "command": None}
TASK = {
    "goal": "Raise the score.",
    "metric": "score",
    "direction": "maximize",
    "evaluate": {"dev": "true", "test": "true", "final": None},
    "search": {"policy": "auto"},
    "coordinator": NO_AGENT,
    "executor": NO_AGENT,
    "budget": {"attempts": 5, "tokens": None, "usd": None, "time": None},
}


@contextmanager
def stored_run(root, *events):
    """A run whose baseline is scored, and which then has these events. Each is a name and its fields."""
    runs = Runs(root)
    folder = runs.create(task=TASK, task_folder="", task_file=None, baseline="c0", baseline_git_tree="t0")
    with closing(Record(folder)) as record:
        record.add_event("session", {"task": TASK, "sandbox": "bubblewrap", "began": "2026-01-01T00:00:00+00:00"})
        record.add_event("baseline", {"dev": 1.0})
        for name, fields in events:
            record.add_event(name, fields)
        record.commit()
    run = runs.open(folder.name)
    with closing(run.record):
        yield run


def measured(warning, **fields):
    """A final measurement that gave no figures."""
    return "measured", {"split": "test", "gain": None, "baseline": None, "best": None, "warning": warning, **fields}
