"""The researcher by itself, outside any run."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from sapwood.agents.research.library import Library
from sapwood.agents.research.researcher import Inquiry
from sapwood.errors import UsageError
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.memory_log import MemoryUsageLog
from sapwood.models.providers import connect
from sapwood.search.budget import Limits, Spend
from sapwood.task.load import build_task, with_default_model
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets

DEFAULT_TURNS = 20
MAX_QUESTION_CHARACTERS = 4000


async def answer(
    question: str,
    sources: list[str],
    here: Path,
    turns: int | str | None,
    settings: Mapping[str, Any],
    tell: Callable[[str], None],
) -> tuple[dict[str, Any], Spend]:
    """Returns the answer, and what it cost."""
    question = question.strip().encode(errors="replace").decode()
    if not 0 < len(question) <= MAX_QUESTION_CHARACTERS:
        raise UsageError(f"Write a question of 1 to {MAX_QUESTION_CHARACTERS:,} characters.")
    task = _task_for(turns, settings)
    secrets = Secrets()
    usage_log = MemoryUsageLog(tell, Limits(**task.budget.model_dump()))
    with closing(Library(secrets, tell)) as library:
        await library.open(sources, here)
        endpoint = connect(task.coordinator, 0)
        has_price = endpoint.prices.dollars(1, 1) is not None
        if task.budget.usd and not has_price:
            raise UsageError(f"No price is known for {endpoint.label}. Set a budget with --tokens or --turns.")
        client = Client(endpoint, usage_log, secrets)
        inquiry = Inquiry(question, question, library, client, lambda: Conversation(usage_log), task.research.turns)
        result = await inquiry.answer(asyncio.timeout(task.budget.time))
    skipped = [{"source": name, "reason": why} for name, why in library.skipped.items()]
    return result | {"skipped": skipped}, usage_log.ledger.total


def _task_for(turns: int | str | None, settings: Mapping[str, Any]) -> Task:
    """A task of placeholders gives these settings the checks and messages that a run's have."""
    table = {
        "goal": "Answer.",
        "direction": "maximize",
        "evaluate": {"dev": "true"},
        "research": {"turns": DEFAULT_TURNS if turns is None else turns},
    }
    task = build_task(table, with_default_model(settings), "the question")
    if not task.coordinator.model:
        raise UsageError(
            "A question needs a model. Add --model anthropic:NAME (or openai:, google:), --model NAME --base-url URL, "
            "or --model local, which needs no key. Or set SAPWOOD_MODEL."
        )
    return task
