"""Set a repository up."""

from collections.abc import Callable
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop
from sapwood.store.record import Json


def init(
    *,
    repo: Place = ".",
    force: bool = False,
    yes: bool = False,
    ask: Callable[[str, str | None], str] | None = None,
    progress: Progress | None = None,
    **flags: Any,
) -> Json:
    """Write sapwood.toml in `repo`. `flags` are those of `sapwood init`; `ask(question, default)` fills in the rest."""
    from sapwood.commands.init.setup import SECTIONS, Setup

    outside_any_loop()
    answers = {key: value for key in ("goal", "metric", "direction", *SECTIONS) if (value := flags.pop(key, None))}
    return Setup(folder_of(repo), answers, flags, ask, progress or (lambda _: None)).run(force=force, yes=yes)
