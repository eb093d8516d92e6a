"""Autonomous research on a repository, with gains that hold on held-out data. See docs/commands.md."""

import importlib
from typing import TYPE_CHECKING, Any

from sapwood.errors import RunFailedError, RunInterrupted, SapwoodError, UsageError

if TYPE_CHECKING:
    from sapwood.api.apply import apply as apply
    from sapwood.api.ask import ask as ask
    from sapwood.api.clean import clean as clean
    from sapwood.api.collect import collect as collect
    from sapwood.api.compare import compare as compare
    from sapwood.api.demo import demo as demo
    from sapwood.api.doctor import doctor as doctor
    from sapwood.api.env import check_environments as check_environments
    from sapwood.api.env import compile_environments as compile_environments
    from sapwood.api.evaluate import evaluate as evaluate
    from sapwood.api.export import export as export
    from sapwood.api.init import init as init
    from sapwood.api.report import report as report
    from sapwood.api.resume import resume as resume
    from sapwood.api.run import run as run
    from sapwood.api.runs import runs as runs
    from sapwood.api.show import show as show
    from sapwood.api.skills import build_skill as build_skill
    from sapwood.api.skills import distil_skill as distil_skill
    from sapwood.api.skills import skills as skills
    from sapwood.api.status import status as status
    from sapwood.api.steer import steer as steer
    from sapwood.api.train import train as train
    from sapwood.api.ui import ui as ui

# Each function, and its module in `sapwood.api`. The imports above say the same to type checkers.
_MODULES = {
    "apply": "apply",
    "ask": "ask",
    "build_skill": "skills",
    "check_environments": "env",
    "clean": "clean",
    "collect": "collect",
    "compare": "compare",
    "compile_environments": "env",
    "demo": "demo",
    "distil_skill": "skills",
    "doctor": "doctor",
    "evaluate": "evaluate",
    "export": "export",
    "init": "init",
    "report": "report",
    "resume": "resume",
    "run": "run",
    "runs": "runs",
    "show": "show",
    "skills": "skills",
    "status": "status",
    "steer": "steer",
    "train": "train",
    "ui": "ui",
}
__all__ = ["RunFailedError", "RunInterrupted", "SapwoodError", "UsageError"]
__all__ += list(_MODULES)


def __getattr__(name: str) -> Any:
    """The API loads on first use, which keeps `sapwood --help` quick."""
    if name not in _MODULES:
        raise AttributeError(f"module 'sapwood' has no attribute {name!r}")
    module = importlib.import_module(f"sapwood.api.{_MODULES[name]}")
    return getattr(module, name)
