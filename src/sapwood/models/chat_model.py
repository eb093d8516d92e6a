"""A model on an OpenAI-compatible server, whose answers arrive whole.

pydantic-ai takes every <think>...</think> out of a reply's text, also from the middle of a file or a JSON string.
Here only the reasoning that opens a reply is set apart.
"""

import re
import uuid
from dataclasses import replace

from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponsePart, TextPart, ThinkingPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings

from sapwood.models.reasoning import is_quoted

LEADING_REASONING = re.compile(r"\s*<think>(?P<reasoning>.*?)(?P<closing></think>)(?P<answer>.*)", re.DOTALL)
FENCE = re.compile(r"`{3,}|~{3,}")
# pydantic-ai's id for reasoning that came in the text, and not in a field of its own.
IN_TEXT = "content"


class ChatModel(OpenAIChatModel):
    def __init__(self, name: str, provider: OpenAIProvider, profile: OpenAIModelProfile) -> None:
        # The splitting has no switch, so it is given tags that no reply holds.
        tag = f"think-{uuid.uuid4().hex}"
        unsplit = profile | OpenAIModelProfile(thinking_tags=(f"<{tag}>", f"</{tag}>"))
        super().__init__(name, provider=provider, profile=unsplit)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        history = [_with_reasoning_in_tags(message) for message in messages]
        response = await super().request(history, model_settings, model_request_parameters)
        parts: list[ModelResponsePart] = []
        for part in response.parts:
            parts.extend(_split_off_reasoning(part))
        return replace(response, parts=parts)


def _split_off_reasoning(part: ModelResponsePart) -> list[ModelResponsePart]:
    if not isinstance(part, TextPart):
        return [part]
    found = LEADING_REASONING.fullmatch(part.content)
    if not found or _reasoning_may_go_on(found):
        return [part]
    parts: list[ModelResponsePart] = [ThinkingPart(found["reasoning"], id=IN_TEXT)]
    if found["answer"]:
        parts.append(TextPart(found["answer"]))
    return parts


def _reasoning_may_go_on(found: re.Match[str]) -> bool:
    """Whether the first closing tag may be part of a draft. Then the text stays whole, for its reader to judge."""
    if is_quoted(found.string, *found.span("closing")):
        return True
    fences = len(FENCE.findall(found["reasoning"]))
    is_inside_code_block = fences % 2 == 1
    if is_inside_code_block:
        return True
    closes_again = "</think>" in found["answer"]
    return fences > 0 and closes_again


def _with_reasoning_in_tags(message: ModelMessage) -> ModelMessage:
    """Some models need their earlier reasoning back between tool calls, as they wrote it."""
    if not isinstance(message, ModelResponse):
        return message
    parts = list(message.parts)
    for index, part in enumerate(parts):
        if isinstance(part, ThinkingPart) and part.id == IN_TEXT:
            parts[index] = TextPart(f"<think>{part.content}</think>")
    return replace(message, parts=parts)
