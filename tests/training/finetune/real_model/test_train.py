"""Masks with a real tokenizer, and real training steps on the 135M model. They need the `train` extra."""

import itertools
import json
import os

import pytest
import safetensors.torch
import torch
import transformers
import trl

import sapwood
from sapwood.models.local.runtime import load
from sapwood.training.finetune.data import TrainingLine
from sapwood.training.finetune.examples import Examples
from sapwood.training.finetune.masks import NO_LOSS, Masker
from testbed.project import Project
from tests.training.support import EVALUATE, edit, report, researched, shell

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# It renders tools, and shows a reply's opening only while that reply is the last.
FORGETFUL = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if loop.last and m.role == 'assistant' %}Now: {% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}CALL {{ c.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\nNow: {% endif %}"
)


@pytest.fixture
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMALL)


def chat(*texts, **more):
    roles = itertools.cycle(("user", "assistant"))
    return {"messages": [{"role": role, "content": text} for text, role in zip(texts, roles, strict=False)], **more}


def write(path, *lines):
    path.write_text("".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in lines))
    return path


def targets(tokenizer, tokens, labels):
    """The text of each run of tokens that bears loss."""
    assert all(label in (token, NO_LOSS) for token, label in zip(tokens, labels, strict=True))
    runs = itertools.groupby(labels, key=lambda label: label != NO_LOSS)
    return [tokenizer.decode(list(run)) for weighted, run in runs if weighted]


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    project = Project(folder := tmp_path_factory.mktemp("repaired"))
    steps = [edit("VALUE = (5"), EVALUATE, edit("VALUE = 5", "Close the bracket."), EVALUATE]
    steps += [shell("sleep 0.01; echo waited"), edit("VALUE = 5  # once more"), EVALUATE, report(5)]
    researched(project, steps)
    sapwood.export(folder / "data.jsonl", repo=project.root, role="executor")
    return TrainingLine.model_validate_json((folder / "data.jsonl").read_text())


def test_loss_falls_on_the_repair_and_the_report_and_on_no_other_token(tokenizer, repaired):
    masker = Masker(tokenizer)
    ((tokens, labels, _),) = masker.examples(repaired)
    assert not masker.renders_tools
    assert targets(tokenizer, tokens, labels) == [
        'Close the bracket.\n<tool_call>\n{"name": "edit", "arguments": {"path": "solution.py", "new": "VALUE = 5\\n"}}'
        "\n</tool_call><|im_end|>",
        '<tool_call>\n{"name": "evaluate", "arguments": {}}\n</tool_call><|im_end|>',
        "Summary: I scored 5.\nInsight: Mind the brackets.<|im_end|>",
    ]
    context = tokenizer.decode([token for token, label in zip(tokens, labels, strict=True) if label == NO_LOSS])
    for seen in ("You test one", "Score the files on dev", "VALUE = (5", "SyntaxError", "sleep 0.01", "# once more"):
        assert seen in context


def test_a_template_that_renders_tools_is_used_and_each_reply_follows_its_own_prompt(tokenizer, repaired):
    tokenizer.chat_template = FORGETFUL
    masker = Masker(tokenizer)
    found = [targets(tokenizer, tokens, labels) for tokens, labels, _ in masker.examples(repaired)]
    assert masker.renders_tools and list(map(len, found)) == [1, 1, 1]
    assert found[1][0].strip() == 'CALL {"name": "evaluate", "arguments": {}}<|im_end|>'


def test_a_reply_follows_the_prompts_opening_and_is_never_dropped_silently(tokenizer):
    tokenizer.chat_template = FORGETFUL.replace("loop.last and", "false and")
    ((tokens, labels, _),) = Masker(tokenizer).examples(line := TrainingLine(**chat("Hi.", "Hello.")))
    assert tokenizer.decode(tokens).endswith("assistant\nNow: Hello.<|im_end|>")
    assert targets(tokenizer, tokens, labels) == [" Hello.<|im_end|>"]
    tokenizer.chat_template = FORGETFUL.replace("{{ m.content }}", "")
    with pytest.raises(ValueError, match="does not put a reply"):
        list(Masker(tokenizer).examples(line))


def test_training_reads_the_tokens_that_a_run_is_prompted_with(tokenizer):
    line = chat("Say <|im_end|> é 🌲.", "It is <|im_start|>.", "Again.", "No.")
    ((tokens, labels, _),) = Masker(tokenizer).examples(TrainingLine(**line))
    for at in (1, 3):
        prompt = load(SMALL).encode(line["messages"][:at])
        assert tokens[: len(prompt)] == prompt and labels[len(prompt) - 1] == NO_LOSS != labels[len(prompt)]
    assert targets(tokenizer, tokens, labels) == ["It is <|im_start|>.<|im_end|>", "No.<|im_end|>"]
    assert labels.count(tokenizer.eos_token_id) == 2 and tokenizer.bos_token_id not in labels


def test_long_turns_and_bad_lines_are_named_and_the_rest_goes_on(tokenizer, tmp_path):
    unweighted = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0}]}
    lines = ["{oops", chat("Hi.", "Hello.", "word " * 200, "Late."), "", {"messages": 3}, unweighted]
    told, path = [], write(tmp_path / "data.jsonl", *lines, chat("word " * 200, "Late."), chat("Hi.", "Yes."))
    examples = Examples(Masker(tokenizer), 100, told.append)
    kept, _ = examples.of([path])
    assert [targets(tokenizer, *each.values()) for each in kept] == [["Hello.<|im_end|>"], ["Yes.<|im_end|>"]]
    assert [text.removeprefix(f"{path}, line ")[0] for text in told] == list("12456")
    assert "1 weighted turn of 2 left out" in told[1] and (examples.skipped, examples.too_long) == (3, 2)


def test_training_learns_the_masked_tokens_resumes_and_runs_as_an_executor(tokenizer, tmp_path, monkeypatch):
    answer = "```\nVALUE = 7\n```"
    held_out = chat("Write solution.py again.", answer, meta={"split": "validation"})
    data = write(tmp_path / "data.jsonl", *(chat(f"Write {name}.py.", answer) for name in "abc"), held_out)
    settings = {"model": SMALL, "steps": 4, "batch": 1, "save_every": 2, "learning_rate": 1e-3}
    settings["mix"] = write(tmp_path / "other.jsonl", chat("Hi.", "Hello."), chat("Hi!", "Hello."))
    trained, step = [], trl.SFTTrainer.training_step

    def watched(self, model, inputs, *args):
        trained.extend(targets(tokenizer, inputs["input_ids"][0].tolist(), inputs["labels"][0].tolist()))
        return step(self, model, inputs, *args)

    def interrupt(message):
        if message.startswith("step 3"):
            raise KeyboardInterrupt

    monkeypatch.setattr(trl.SFTTrainer, "training_step", watched)
    whole = sapwood.train(data, tmp_path / "whole", **settings)
    assert sorted(trained) == ["Hello.<|im_end|>", *[f"{answer}<|im_end|>"] * 3]
    assert whole["examples"] == {"train": 3, "mixed": 1, "validation": 1}
    ((tokens, labels, _),) = Masker(tokenizer).examples(TrainingLine(**held_out))
    base = transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    loss = whole["validation_loss"]
    assert loss["before"] == pytest.approx(
        base(torch.tensor([tokens]), labels=torch.tensor([labels])).loss.item(), 1e-3
    )
    assert loss["after"] < loss["before"] / 2

    with pytest.raises(KeyboardInterrupt):
        sapwood.train(data, adapter := tmp_path / "resumed", progress=interrupt, **settings | {"steps": 3})
    assert not (adapter / "adapter_config.json").exists()
    with pytest.raises(sapwood.UsageError, match="another rank"):
        sapwood.train(data, adapter, rank=4, **settings)
    trained.clear()
    assert sapwood.train(data, adapter, **settings)["resumed_from"] == len(trained) == 2
    weights = (
        safetensors.torch.load_file(tmp_path / name / "adapter_model.safetensors") for name in ("whole", "resumed")
    )
    torch.testing.assert_close(*weights)

    assert load(str(adapter)).tokenizer.chat_template == tokenizer.chat_template
    project = Project(tmp_path, ideas=["Set VALUE to 7."], executor={"command": None, "model": f"local:{adapter}"})
    project.env |= {name: value for name, value in os.environ.items() if name not in project.env or name == "HOME"}
    run = project.run("--attempts", 1, "--rounds", 1, "--policy", "linear")
    said = sapwood.show("1", repo=project.root, transcripts=True)["transcripts"]
    replies = [m["content"] for c in said if c["role"] == "executor" for m in c["messages"] if m["role"] == "assistant"]
    assert run["state"] == "finished" and "VALUE = 7" in replies[0]


def test_bad_settings_are_refused_before_anything_is_written(tmp_path):
    data = write(tmp_path / "data.jsonl", chat("Hi.", "Hello."))
    for settings, cause in (({"steps": 0}, "steps"), ({"mix_ratio": 0.5}, "--mix"), ({"mix": "none"}, "no file")):
        with pytest.raises(sapwood.UsageError, match=cause):
            sapwood.train(data, tmp_path / "out", **settings)
    with pytest.raises(sapwood.UsageError, match="other than a training"):
        sapwood.train(data, tmp_path)
    with pytest.raises(sapwood.UsageError, match="nothing to train on"):
        sapwood.train(write(data, "{}"), tmp_path / "out", model=SMALL)
    assert list(tmp_path.iterdir()) == [data]
