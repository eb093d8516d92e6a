"""Fine-tune a LoRA adapter with TRL, on labels that Sapwood makes itself."""

import json
import math
import random
import tempfile
from collections.abc import Callable
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from sapwood.errors import OutageError, UsageError
from sapwood.models.local.weights import load_weights
from sapwood.store.record import Json
from sapwood.training.finetune.examples import Examples
from sapwood.training.finetune.masks import NO_LOSS, Masker
from sapwood.training.finetune.plan import STATE, TrainingPlan

# Up to this length, a CPU has the memory to keep its activations and is quicker for it.
SHORT_TOKENS = 2048


class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **_: Any) -> None:
        if "loss" in logs:
            if not math.isfinite(logs["loss"]):
                raise OutageError(
                    "The loss is no longer finite. Train into a new folder, with a lower --learning-rate."
                )
            self._tell(f"step {state.global_step} of {state.max_steps}: loss {logs['loss']:.4f}")


def fine_tune(plan: TrainingPlan, progress: Callable[[str], None]) -> Json:
    gpu = torch.accelerator.current_accelerator(check_available=True)
    arguments = trl.SFTConfig(
        output_dir=str(plan.output),
        use_cpu=not gpu,
        bf16=torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False),
        # The labels are final: TRL must neither make its own nor cut any.
        dataset_kwargs={"skip_prepare_dataset": True},
        max_length=None,
        pad_to_multiple_of=None,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        learning_rate=plan.learning_rate,
        # So that a training which is made longer ends as if it had been that long from the start.
        lr_scheduler_type="constant",
        save_steps=plan.save_every,
        save_total_limit=2,
        seed=plan.seed,
        logging_steps=1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
        ddp_find_unused_parameters=False,
    )
    main = arguments.process_index == 0
    tell = progress if main else lambda _: None
    model, tokenizer = load_weights(plan.model, torch.bfloat16 if arguments.bf16 else torch.float32)
    context = getattr(model.config.get_text_config(), "max_position_embeddings", tokenizer.model_max_length)
    examples = Examples(Masker(tokenizer), min(plan.max_length or context, context), tell)
    own, held_out = examples.of(plan.data)
    held_out += chain(*examples.of(plan.validation))
    if not own:
        raise UsageError(f"There is nothing to train on in {', '.join(map(str, plan.data)) or 'the data'}.")
    mixed = _mixed_in(plan, len(own), examples.of(plan.mix)[0])
    if examples.tools_as_text:
        tell(f"The chat template of {plan.model} drops or refuses tool calls, so they are written into the text.")

    accumulated = math.ceil(min(plan.batch, len(own + mixed)) / arguments.world_size)
    steps = plan.steps or math.ceil(plan.epochs * math.ceil(len(own + mixed) / (accumulated * arguments.world_size)))
    arguments.max_steps, arguments.gradient_accumulation_steps = steps, accumulated
    arguments.activation_checkpointing = bool(gpu) or max(len(each["labels"]) for each in own + mixed) > SHORT_TOKENS
    done, checkpoint = _last_checkpoint(plan.output)
    transformers.set_seed(plan.seed)
    if checkpoint:
        tell(f"Going on from step {done}.")
        model = peft.PeftModel.from_pretrained(model, checkpoint, is_trainable=True)
    else:
        shape = {"r": plan.rank, "lora_alpha": 2 * plan.rank, "target_modules": "all-linear"}
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **shape))
    trainer = trl.SFTTrainer(
        model,
        arguments,
        train_dataset=datasets.Dataset.from_list(own + mixed),
        eval_dataset=datasets.Dataset.from_list(held_out) if held_out else None,
        processing_class=tokenizer,
        callbacks=[Reporter(tell)],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if main:
        _publish(plan.output, lambda draft: (draft / STATE).write_text(json.dumps(plan.identity())))
    with model.disable_adapter():
        before = trainer.evaluate()["eval_loss"] if held_out else None
    if done < steps:
        trainer.train(resume_from_checkpoint=checkpoint)
    after = trainer.evaluate()["eval_loss"] if held_out else None
    if main:
        _publish(plan.output, lambda draft: (model.save_pretrained(draft), tokenizer.save_pretrained(draft)))
    return {
        "adapter": str(plan.output),
        "model": plan.model,
        "steps": max(steps, done),
        "resumed_from": done or None,
        "examples": {"train": len(own), "mixed": len(mixed), "validation": len(held_out)},
        "weighted_tokens": sum(int((each["labels"] != NO_LOSS).sum()) for each in own + mixed),
        "validation_loss": {"before": before, "after": after},
        "skipped_lines": examples.skipped,
        "turns_too_long": examples.too_long,
        "tools_as_text": examples.tools_as_text,
    }


def _mixed_in(plan: TrainingPlan, own: int, others: list[Json]) -> list[Json]:
    """Enough of the other data to make up its share of all examples, repeated if there is too little."""
    if plan.mix and not others:
        raise UsageError(f"There is nothing to mix in from {', '.join(map(str, plan.mix))}.")
    random.Random(plan.seed).shuffle(others)
    wanted = round(own * plan.mix_ratio / (1 - plan.mix_ratio))
    return list(islice(cycle(others), max(wanted, plan.mix_ratio > 0)))


def _last_checkpoint(output: Path) -> tuple[int, str | None]:
    """The trainer writes its state last, so a checkpoint without a whole one was cut short."""
    found = []
    for path in output.glob("checkpoint-*/trainer_state.json"):
        try:
            found.append((json.loads(path.read_text())["global_step"], str(path.parent)))
        except ValueError:
            continue
    return max(found, default=(0, None))


def _publish(output: Path, write: Callable[[Path], object]) -> None:
    """Each file appears whole, and the one that makes the folder an adapter appears last."""
    with tempfile.TemporaryDirectory(prefix=".", dir=output) as draft:
        write(Path(draft))
        for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == "adapter_config.json"):
            path.replace(output / path.name)
