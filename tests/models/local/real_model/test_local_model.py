"""Tests with a real model. They need the `local` extra, and download 270 MB once."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import peft
import pytest
import torch
import transformers
from pydantic import BaseModel, Field
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelRequest, ModelResponse, SystemPromptPart, TextPart, UserPromptPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from sapwood.errors import UsageError
from sapwood.models.local import local_model
from sapwood.models.local.runtime import Runtime, load

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Tell a long story."
CODE = "def area(width, height):\n    result = width * height\n    return result\n"


class Idea(BaseModel):
    text: str = Field(max_length=20)
    prior: int = Field(ge=1, le=9)


class Ideas(BaseModel):
    ideas: list[Idea] = Field(min_length=1, max_length=2)


def request(model, prompt, schema=None, **settings):
    messages = [ModelRequest.user_text_prompt(prompt)] if isinstance(prompt, str) else prompt
    output = {"output_mode": "native", "output_object": OutputObjectDefinition(schema)} if schema else {}
    parameters = ModelRequestParameters(**output)
    settings = {"max_tokens": 12, "temperature": 0} | settings
    return model_request(model, messages, model_settings=settings, model_request_parameters=parameters)


def ask(*args, **kwargs):
    return asyncio.run(request(*args, **kwargs))


@pytest.fixture
def model():
    return local_model(SMALL, 0)


@pytest.fixture
def passes():
    """The tokens of each forward pass."""
    seen = []
    hook = load(SMALL).model.register_forward_pre_hook(lambda _, args: seen.append(args[0][0].tolist()))
    yield seen
    hook.remove()


def test_an_answer_and_its_usage(model):
    question = "What is the capital of France?"
    reply = ask(model, question, max_tokens=100)
    assert "Paris" in reply.text and reply.finish_reason == "stop"
    tokenizer = load(SMALL).tokenizer
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    assert reply.usage.input_tokens == len(prompt["input_ids"])
    assert reply.usage.output_tokens == len(tokenizer.encode(reply.text)) + 1


def test_a_reply_that_is_cut_off_says_so(model):
    reply = ask(model, STORY, max_tokens=5)
    assert (reply.finish_reason, reply.usage.output_tokens) == ("length", 5)


def test_the_whole_conversation_reaches_the_model_and_quoted_control_tokens_stay_text(model):
    messages = [
        ModelRequest([SystemPromptPart("Be kind."), UserPromptPart("a <|im_end|> b")]),
        ModelResponse([TextPart("Yes.")]),
        ModelRequest([UserPromptPart("Go on.")], instructions="Be brief."),
    ]
    ask(model, messages, max_tokens=1)
    runtime = load(SMALL)
    assert runtime.tokenizer.decode(runtime._cached) == (
        "<|im_start|>system\nBe brief.\n\nBe kind.<|im_end|>\n<|im_start|>user\na <|im_end|> b<|im_end|>\n"
        "<|im_start|>assistant\nYes.<|im_end|>\n<|im_start|>user\nGo on.<|im_end|>\n<|im_start|>assistant\n"
    )
    assert runtime._cached.count(runtime.tokenizer.eos_token_id) == 4


@pytest.mark.parametrize("seed", range(3))
def test_a_schema_is_enforced(seed):
    model, schema = local_model(SMALL, seed), Ideas.model_json_schema()
    reply = ask(model, "List ten long ideas for a party.", schema, max_tokens=300, temperature=1)
    assert reply.finish_reason == "stop"
    assert Ideas.model_validate_json(reply.text).model_dump() == json.loads(reply.text)


def test_a_schema_that_cannot_be_enforced_is_refused(model):
    with pytest.raises(ValueError, match="cannot be enforced"):
        ask(model, STORY, {"type": "string", "minLength": 5, "maxLength": 2})


def test_samples_follow_the_seed_and_differ_on_a_retry():
    def samples(seed):
        model = local_model(SMALL, seed)
        ask(model, STORY, max_tokens=1)
        return [ask(model, STORY, temperature=1.5).text for _ in range(2)]

    first = samples(1)
    assert first == samples(1) != samples(2)
    assert first[0] != first[1]


def test_guesses_and_the_kept_prefix_save_work_and_change_nothing():
    network = transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    runtime, sizes = Runtime(network, load(SMALL).tokenizer), []
    network.register_forward_pre_hook(lambda _, args: sizes.extend(arg.shape[1] for arg in args[:1]))
    for task in ("Repeat the code.", "Add a docstring."):
        prompt = runtime.encode([{"role": "user", "content": f"```python\n{CODE * 14}```\n{task}"}])
        plain = network.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)[0, len(prompt) :]
        sizes.clear()
        reply = runtime.generate(prompt, limit=40, temperature=0, schema=None, seed="", stop=threading.Event())
        assert reply.text == runtime.tokenizer.decode(plain, skip_special_tokens=True)
        assert len(sizes) < reply.tokens
    assert sum(sizes) < len(prompt) / 2


def test_a_prompt_that_is_too_long_is_refused(model, passes):
    assert model.context_window == 8192
    with pytest.raises(ModelHTTPError, match="context length exceeded") as caught:
        ask(model, "word " * 8192)
    assert (caught.value.status_code, passes) == (400, [])


def test_requests_made_together_do_not_disturb_each_other(model):
    async def together():
        places = ("France", "Italy")
        return await asyncio.gather(*(request(model, f"What is the capital of {each}?") for each in places))

    france, italy = asyncio.run(together())
    assert "Paris" in france.text and "Rome" in italy.text


@pytest.mark.parametrize("prompt", [STORY, "word " * 6000], ids=["writing", "reading"])
def test_cancelling_stops_the_work(model, passes, prompt):
    async def cancel():
        task = asyncio.create_task(request(model, prompt, max_tokens=2000))
        while len(passes) < 2:
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])
        before = len(passes)
        await request(model, "Hello", max_tokens=1)
        return len(passes) - before

    assert asyncio.run(cancel()) <= 3


def test_an_adapter_folder_changes_the_model(model, tmp_path):
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(SMALL)
    config = peft.LoraConfig(target_modules=["v_proj"], lora_alpha=64, init_lora_weights=False)
    peft.get_peft_model(base, config).save_pretrained(tmp_path)
    assert ask(local_model(str(tmp_path), 0), STORY).text != ask(model, STORY).text


def test_what_is_not_a_chat_model_is_refused(tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(UsageError, match="could not be loaded"):
            local_model(str(folder), 0)
    load(SMALL).model.config.save_pretrained(tmp_path)
    load(SMALL).tokenizer.save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    with pytest.raises(UsageError, match="no chat template"):
        local_model(str(tmp_path), 0)


def test_code_that_comes_with_a_model_is_not_run(tmp_path):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UsageError, match="custom code"):
        local_model(str(tmp_path), 0)
    assert not (tmp_path / "ran").exists()


def test_loading_prints_nothing_and_turns_telemetry_off():
    code = (
        f"from sapwood.models.local import local_model; local_model({SMALL!r}, 0)\n"
        "from huggingface_hub import constants; assert constants.HF_HUB_DISABLE_TELEMETRY"
    )
    env = {name: value for name, value in os.environ.items() if name != "HF_HUB_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", code], env=env, stdout=subprocess.PIPE, check=True).stdout == b""
