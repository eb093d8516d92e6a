"""Set a bundled example up as a user's own repository would be."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sapwood.errors import UsageError
from sapwood.examples import copy_example
from sapwood.execution.git import Repository
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.task.load import with_default_model

TUNE_ATTEMPTS = 8
# A model takes minutes an attempt, or costs money.
MODEL_ATTEMPTS = 4
BUDGET_KEYS = ("attempts", "tokens", "usd", "time", "evaluations")


@dataclass(frozen=True)
class Example:
    folder: Path
    # The user's settings, with an agent and a budget where they gave none.
    settings: dict[str, Any]


@contextmanager
def example_repository(
    name: str, folder: Path | None, settings: Mapping[str, Any], tell: Callable[[str], None]
) -> Iterator[Example]:
    """A folder made here goes again if the run is refused."""
    folder = (folder or _unused_folder(name)).resolve()
    is_new = not folder.exists()
    copy_example(name, folder)
    _commit_everything(folder)
    tell(f"The {name} example is in {folder}. Go there for `sapwood tree`, `show` and `apply`.")
    completed = _with_defaults(settings)
    if completed.get("agent") == "tune":
        tell(
            "The agent is tune, which searches numeric constants and uses no model. For a model that rewrites "
            "the code, add `--model local` (no key) or `--model anthropic:NAME`."
        )
    try:
        yield Example(folder, completed)
    except UsageError:
        if is_new:
            remove(str(folder))
        raise


def _unused_folder(name: str) -> Path:
    folder = Path(f"sapwood-demo-{name}")
    number = 1
    while folder.exists():
        number += 1
        folder = Path(f"sapwood-demo-{name}-{number}")
    return folder


def _commit_everything(folder: Path) -> None:
    repository = Repository(folder, create=True)
    repository.run("add", "--all", "--force")
    git_tree = repository.text("write-tree")
    commit = repository.commit(git_tree, None, "Add the example")
    repository.run("update-ref", "HEAD", commit)


def _with_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    completed = dict(settings)
    has_agent = with_default_model(settings).get("model") or settings.get("agent")
    if not has_agent:
        completed["agent"] = "tune"
    has_budget = any(settings.get(key) for key in BUDGET_KEYS)
    if not has_budget:
        completed["attempts"] = TUNE_ATTEMPTS if completed.get("agent") == "tune" else MODEL_ATTEMPTS
    return completed
