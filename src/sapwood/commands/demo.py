"""Set a bundled example up as a user's own repository would be."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from sapwood.errors import UsageError
from sapwood.examples import copy_example
from sapwood.execution.git import Repository
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.task.load import with_default_model

# A model takes minutes an attempt, or costs money.
TUNE_ATTEMPTS, MODEL_ATTEMPTS = 8, 4


@contextmanager
def example_repository(
    name: str, folder: Path | None, settings: dict[str, Any], tell: Callable[[str], None]
) -> Iterator[Path]:
    """Fills in the settings that the user left open. A folder made here goes again if the run is refused."""
    names = (Path(f"sapwood-demo-{name}{f'-{number}' * (number > 1)}") for number in count(1))
    folder = (folder or next(each for each in names if not each.exists())).resolve()
    is_new = not folder.exists()
    copy_example(name, folder)
    repository = Repository(folder, create=True)
    repository.run("add", "--all", "--force")
    repository.run("update-ref", "HEAD", repository.commit(repository.text("write-tree"), None, "Add the example"))
    tell(f"The {name} example is in {folder}. Go there for `sapwood tree`, `show` and `apply`.")
    if not (with_default_model(settings).get("model") or settings.get("agent")):
        settings["agent"] = "tune"
    if not any(map(settings.get, ("attempts", "tokens", "usd", "time"))):
        settings["attempts"] = TUNE_ATTEMPTS if settings.get("agent") == "tune" else MODEL_ATTEMPTS
    if settings.get("agent") == "tune":
        tell(
            "The agent is tune, which searches numeric constants and uses no model. For a model that rewrites "
            "the code, add `--model local` (no key) or `--model anthropic:NAME`."
        )
    try:
        yield folder
    except UsageError:
        if is_new:
            remove(str(folder))
        raise
