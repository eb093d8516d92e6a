"""Autonomous research on a repository, with gains that hold on held-out data. See docs/commands.md."""

import importlib
from typing import TYPE_CHECKING, Any

from sapwood.errors import RunFailedError, RunInterrupted, SapwoodError, UsageError

if TYPE_CHECKING:
    from sapwood.api.asking import ask as ask
    from sapwood.api.checking import apply as apply
    from sapwood.api.checking import doctor as doctor
    from sapwood.api.checking import evaluate as evaluate
    from sapwood.api.cleaning import clean as clean
    from sapwood.api.collecting import check_environments as check_environments
    from sapwood.api.collecting import collect as collect
    from sapwood.api.collecting import compile_environments as compile_environments
    from sapwood.api.comparing import compare as compare
    from sapwood.api.reading import runs as runs
    from sapwood.api.reading import show as show
    from sapwood.api.reading import status as status
    from sapwood.api.searching import demo as demo
    from sapwood.api.searching import resume as resume
    from sapwood.api.searching import run as run
    from sapwood.api.skills import build_skill as build_skill
    from sapwood.api.skills import distil_skill as distil_skill
    from sapwood.api.skills import skills as skills
    from sapwood.api.starting import init as init
    from sapwood.api.steering import steer as steer
    from sapwood.api.training import export as export
    from sapwood.api.training import train as train
    from sapwood.api.viewing import report as report
    from sapwood.api.viewing import ui as ui

_FUNCTIONS = {
    "asking": ("ask",),
    "checking": ("apply", "doctor", "evaluate"),
    "cleaning": ("clean",),
    "reading": ("runs", "show", "status"),
    "searching": ("demo", "resume", "run"),
    "steering": ("steer",),
    "training": ("export", "train"),
    "viewing": ("report", "ui"),
    "collecting": ("check_environments", "collect", "compile_environments"),
    "comparing": ("compare",),
    "starting": ("init",),
    "skills": ("build_skill", "distil_skill", "skills"),
}
__all__ = ["RunFailedError", "RunInterrupted", "SapwoodError", "UsageError"]
__all__ += [name for names in _FUNCTIONS.values() for name in names]


def __getattr__(name: str) -> Any:
    """The API loads on first use, which keeps `sapwood --help` quick."""
    for module, names in _FUNCTIONS.items():
        if name in names:
            return getattr(importlib.import_module(f"sapwood.api.{module}"), name)
    raise AttributeError(f"module 'sapwood' has no attribute {name!r}")
