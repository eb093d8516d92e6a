"""Research a question."""

from typing import Unpack

from sapwood.api.common import Place, Places, Progress, folder_of, outside_any_loop, silent
from sapwood.store.documents import Json
from sapwood.task.overrides import CostOverrides, ModelOverrides


class AskSettings(ModelOverrides, CostOverrides):
    """Who answers, and at what cost at most."""


def ask(
    question: str,
    sources: Places = (),
    *,
    repo: Place = ".",
    progress: Progress | None = None,
    turns: int | str | None = None,
    **settings: Unpack[AskSettings],
) -> Json:
    """Answer from these sources alone. `settings` are `model`, `base_url`, `tokens`, `usd` and `time`."""
    import asyncio

    from sapwood.commands.ask import answer
    from sapwood.views.summary import spend

    outside_any_loop()
    listed = sources if isinstance(sources, list | tuple) else [sources]
    names = [str(source) for source in listed]
    result, spent = asyncio.run(answer(question, names, folder_of(repo), turns, settings, progress or silent))
    return result | {"spent": spend(spent)}
