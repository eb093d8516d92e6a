"""Research a question."""

from collections.abc import Sequence
from typing import Any

from sapwood.api.common import Place, Progress, folder_of, outside_any_loop
from sapwood.store.record import Json


def ask(
    question: str,
    sources: Sequence[Place] | Place = (),
    *,
    repo: Place = ".",
    progress: Progress | None = None,
    turns: int | str | None = None,
    **settings: Any,
) -> Json:
    """Answer from these sources alone. `settings` are `model`, `base_url`, `tokens`, `usd` and `time`."""
    import asyncio

    from sapwood.commands.ask import answer
    from sapwood.views.summary import spend

    outside_any_loop()
    named = [str(each) for each in (sources if isinstance(sources, list | tuple) else [sources])]
    found, spent = asyncio.run(answer(question, named, folder_of(repo), turns, settings, progress or (lambda _: None)))
    return found | {"spent": spend(spent)}
