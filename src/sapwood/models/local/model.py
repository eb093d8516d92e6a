"""The local runtime as a pydantic-ai model."""

import asyncio
import importlib.util
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.profiles import JsonSchemaTransformer, ModelProfile
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from sapwood.errors import UsageError

if TYPE_CHECKING:
    from sapwood.models.local.runtime import Runtime

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_TEMPERATURE = 0.7
# The packages of the `local` extra.
EXTRA = ("torch", "transformers", "llguidance", "peft")
ROLES: dict[type, str] = {SystemPromptPart: "system", UserPromptPart: "user", TextPart: "assistant"}

# One request at a time, since each one takes every core or the whole GPU.
_WORKER = ThreadPoolExecutor(1, thread_name_prefix="sapwood-local")


def local_model(name: str, seed: int) -> Model:
    """Load a hub model, a model's folder or a PEFT adapter's folder. Its weights are loaded only once."""
    missing = [package for package in EXTRA if importlib.util.find_spec(package) is None]
    if missing:
        raise UsageError(
            f"A local model needs packages that are not installed ({', '.join(missing)}). "
            'In Sapwood\'s folder, run `pip install ".[local]"` or `make install EXTRAS=local`.'
        )
    # This is read on import.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # This keeps transformers from asking the hub to convert a model.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    from sapwood.models.local.runtime import load

    return LocalModel(name, load(name), seed)


class _ClosedObjects(JsonSchemaTransformer):
    """Where a schema allows further keys, a small model makes them up until it is cut off."""

    def transform(self, schema: dict[str, Any]) -> dict[str, Any]:
        if "properties" not in schema:
            return schema
        return {"additionalProperties": False, **schema}


class LocalModel(Model):
    def __init__(self, name: str, runtime: "Runtime", seed: int) -> None:
        profile = ModelProfile(
            supports_tools=False,
            supports_json_schema_output=True,
            default_structured_output_mode="native",
            json_schema_transformer=_ClosedObjects,
            context_window=runtime.context,
        )
        super().__init__(profile=profile)
        self._name = name
        self._runtime = runtime
        # A prompt that is sent again gets another sample.
        self._seeds = (f"{seed}/{number}" for number in itertools.count())

    @property
    def model_name(self) -> str:
        return self._name

    @property
    def system(self) -> str:
        return "local"

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        settings, parameters = self.prepare_request(model_settings, model_request_parameters)
        instruction_parts = self._get_instruction_parts(messages, parameters) or []
        chat = _chat(InstructionPart.join(instruction_parts), messages)
        schema = None
        if parameters.output_mode == "native" and parameters.output_object:
            schema = parameters.output_object.json_schema
        stop = threading.Event()
        try:
            job = _WORKER.submit(self._respond, chat, settings or {}, schema, next(self._seeds), stop)
            return await asyncio.wrap_future(job)
        finally:
            # A thread can't be cancelled, so it is asked to stop.
            stop.set()

    def _respond(
        self,
        chat: list[dict[str, str]],
        settings: ModelSettings,
        schema: dict[str, Any] | None,
        seed: str,
        stop: threading.Event,
    ) -> ModelResponse:
        runtime = self._runtime
        prompt = runtime.encode(chat)
        room = runtime.context - len(prompt)
        if room <= 0:
            sizes = f"the prompt has {len(prompt)} tokens, and the model takes {runtime.context}"
            raise ModelHTTPError(400, self._name, f"context length exceeded: {sizes}")
        reply = runtime.generate(
            prompt,
            limit=min(settings.get("max_tokens", room), room),
            temperature=settings.get("temperature", DEFAULT_TEMPERATURE),
            schema=schema,
            seed=seed,
            stop=stop,
        )
        return ModelResponse(
            parts=[TextPart(reply.text)],
            usage=RequestUsage(input_tokens=len(prompt), output_tokens=reply.tokens),
            model_name=self._name,
            provider_name=self.system,
            finish_reason="stop" if reply.complete else "length",
        )


def _chat(instructions: str | None, messages: list[ModelMessage]) -> list[dict[str, str]]:
    """Neighbouring parts of one role become one turn, since many chat templates insist on alternation."""
    turns: list[dict[str, str]] = []
    if instructions:
        turns.append({"role": "system", "content": instructions})
    for message in messages:
        for part in message.parts:
            role = ROLES.get(type(part))
            content = getattr(part, "content", None)
            if role is None or not isinstance(content, str):
                raise ValueError(f"A local model takes plain text only, which this {type(part).__name__} is not.")
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += f"\n\n{content}"
            else:
                turns.append({"role": role, "content": content})
    return turns
