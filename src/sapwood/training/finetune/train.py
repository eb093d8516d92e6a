"""Fine-tune a LoRA adapter with TRL, on labels that Sapwood makes itself."""

import json
import math
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from sapwood.errors import OutageError, UsageError
from sapwood.models.local.weights import load_weights
from sapwood.store.documents import Json
from sapwood.training.finetune.examples import Examples
from sapwood.training.finetune.masks import NO_LOSS, Masker
from sapwood.training.finetune.plan import ADAPTER_FILE, PLAN_FILE, TrainingPlan

Tell = Callable[[str], None]
# Up to this length, a CPU has the memory to keep its activations and is quicker for it.
SHORT_TOKENS = 2048
# Two, since the newest may have been cut short.
CHECKPOINTS_KEPT = 2
LORA_ALPHA_PER_RANK = 2


@dataclass(frozen=True)
class _Data:
    own: list[Json]
    mixed_in: list[Json]
    validation: list[Json]

    @property
    def training(self) -> list[Json]:
        return self.own + self.mixed_in


@dataclass(frozen=True, order=True)
class _Checkpoint:
    step: int
    folder: str


class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
    """Tells each step's loss, and stops a training that has diverged."""

    def __init__(self, tell: Tell) -> None:
        self._tell = tell

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **_: Any) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(logs["loss"]):
            raise OutageError("The loss is no longer finite. Train into a new folder, with a lower --learning-rate.")
        self._tell(f"step {state.global_step} of {state.max_steps}: loss {logs['loss']:.4f}")


def fine_tune(plan: TrainingPlan, progress: Tell) -> Json:
    """Train, or go on from the last checkpoint. Of several processes, only the first tells and publishes."""
    has_gpu = bool(torch.accelerator.current_accelerator(check_available=True))
    config = _trainer_config(plan, has_gpu=has_gpu)
    is_main_process = config.process_index == 0
    tell = progress if is_main_process else _tell_nobody

    dtype = torch.bfloat16 if config.bf16 else torch.float32
    model, tokenizer = load_weights(plan.model, dtype)
    examples = Examples(Masker(tokenizer), _token_limit(plan, model, tokenizer), tell)
    data = _read_data(plan, examples)
    if examples.tools_as_text:
        tell(f"The chat template of {plan.model} drops or refuses tool calls, so they are written into the text.")

    steps, accumulation = _schedule(plan, len(data.training), config.world_size)
    longest = max(len(example["labels"]) for example in data.training)
    config.max_steps = steps
    config.gradient_accumulation_steps = accumulation
    config.activation_checkpointing = has_gpu or longest > SHORT_TOKENS

    checkpoint = _last_checkpoint(plan.output)
    steps_done = checkpoint.step if checkpoint else 0
    transformers.set_seed(plan.seed)
    model = _with_adapter(model, plan, checkpoint, tell)
    trainer = _trainer(model, tokenizer, config, data, tell)
    if is_main_process:
        with _publishing(plan.output) as draft:
            (draft / PLAN_FILE).write_text(json.dumps(plan.identity()))

    with model.disable_adapter():
        loss_before = _validation_loss(trainer, data)
    if steps_done < steps:
        trainer.train(resume_from_checkpoint=checkpoint.folder if checkpoint else None)
    loss_after = _validation_loss(trainer, data)
    if is_main_process:
        with _publishing(plan.output) as draft:
            model.save_pretrained(draft)
            tokenizer.save_pretrained(draft)

    return {
        "adapter": str(plan.output),
        "model": plan.model,
        "steps": max(steps, steps_done),
        "resumed_from": steps_done or None,
        "examples": {"train": len(data.own), "mixed": len(data.mixed_in), "validation": len(data.validation)},
        "weighted_tokens": sum(_weighted_tokens(example) for example in data.training),
        "validation_loss": {"before": loss_before, "after": loss_after},
        "skipped_lines": examples.skipped,
        "turns_too_long": examples.too_long,
        "tools_as_text": examples.tools_as_text,
    }


def _tell_nobody(message: str) -> None:
    pass


def _trainer_config(plan: TrainingPlan, *, has_gpu: bool) -> Any:
    """All the settings that don't depend on the data."""
    return trl.SFTConfig(
        output_dir=str(plan.output),
        use_cpu=not has_gpu,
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
        save_total_limit=CHECKPOINTS_KEPT,
        seed=plan.seed,
        logging_steps=1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
        ddp_find_unused_parameters=False,
    )


def _token_limit(plan: TrainingPlan, model: Any, tokenizer: Any) -> int:
    window: int = getattr(model.config.get_text_config(), "max_position_embeddings", tokenizer.model_max_length)
    return min(plan.max_length or window, window)


def _read_data(plan: TrainingPlan, examples: Examples) -> _Data:
    own = examples.of(plan.data)
    # Every line of a validation file is for validation, whatever split it names.
    from_files = examples.of(plan.validation)
    validation = own.validation + from_files.train + from_files.validation
    if not own.train:
        names = ", ".join(map(str, plan.data)) or "the data"
        raise UsageError(f"There is nothing to train on in {names}.")
    mixed_in = _mix_in(plan, len(own.train), examples.of(plan.mix).train)
    return _Data(own.train, mixed_in, validation)


def _mix_in(plan: TrainingPlan, own_count: int, others: list[Json]) -> list[Json]:
    """Enough of the other data to make up its share of all examples, repeated if there is too little.

    For a share r beside n examples, m / (n + m) = r gives m = n r / (1 - r).
    """
    if plan.mix and not others:
        raise UsageError(f"There is nothing to mix in from {', '.join(map(str, plan.mix))}.")
    random.Random(plan.seed).shuffle(others)
    wanted = round(own_count * plan.mix_ratio / (1 - plan.mix_ratio))
    if plan.mix_ratio > 0:
        wanted = max(wanted, 1)
    return list(islice(cycle(others), wanted))


def _schedule(plan: TrainingPlan, example_count: int, processes: int) -> tuple[int, int]:
    """The number of steps, and how many examples each process accumulates, one at a time, for a step."""
    accumulation = math.ceil(min(plan.batch, example_count) / processes)
    steps_per_epoch = math.ceil(example_count / (accumulation * processes))
    steps = plan.steps or math.ceil(plan.epochs * steps_per_epoch)
    return steps, accumulation


def _last_checkpoint(output: Path) -> _Checkpoint | None:
    """The trainer writes its state last, so a checkpoint without a whole one was cut short."""
    checkpoints = []
    for path in output.glob("checkpoint-*/trainer_state.json"):
        try:
            state = json.loads(path.read_text())
        except ValueError:
            continue
        checkpoints.append(_Checkpoint(state["global_step"], str(path.parent)))
    return max(checkpoints, default=None)


def _with_adapter(model: Any, plan: TrainingPlan, checkpoint: _Checkpoint | None, tell: Tell) -> Any:
    if checkpoint:
        tell(f"Going on from step {checkpoint.step}.")
        return peft.PeftModel.from_pretrained(model, checkpoint.folder, is_trainable=True)
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=plan.rank, lora_alpha=LORA_ALPHA_PER_RANK * plan.rank, target_modules="all-linear"
    )
    return peft.get_peft_model(model, lora)


def _trainer(model: Any, tokenizer: Any, config: Any, data: _Data, tell: Tell) -> Any:
    trainer = trl.SFTTrainer(
        model,
        config,
        train_dataset=datasets.Dataset.from_list(data.training),
        eval_dataset=datasets.Dataset.from_list(data.validation) if data.validation else None,
        processing_class=tokenizer,
        callbacks=[Reporter(tell)],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _validation_loss(trainer: Any, data: _Data) -> float | None:
    if not data.validation:
        return None
    loss: float = trainer.evaluate()["eval_loss"]
    return loss


def _weighted_tokens(example: Json) -> int:
    return int((example["labels"] != NO_LOSS).sum())


@contextmanager
def _publishing(output: Path) -> Iterator[Path]:
    """A folder to write in. Its files then appear in `output`, each whole, and the one that makes an adapter last."""
    with tempfile.TemporaryDirectory(prefix=".", dir=output) as draft:
        yield Path(draft)
        for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == ADAPTER_FILE):
            path.replace(output / path.name)
