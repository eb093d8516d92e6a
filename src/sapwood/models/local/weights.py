"""Load a model and its tokenizer, in the form that runs fastest on this machine."""

import functools
import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from sapwood.errors import UsageError

# The number of rows that oneDNN lays the weights out for: a token and the longest guess after it.
PACKED_BATCH_SIZE = 16


def load_weights(name: str, training_dtype: Any = None) -> tuple[Any, Any]:
    """The model and its tokenizer.

    For training, the weights are left plain, and the trainer moves them to their device.
    """
    transformers.logging.disable_progress_bar()
    if sys.stderr.isatty():
        # A first download is gigabytes, and should not look like a hang.
        huggingface_hub.utils.enable_progress_bars()
    try:
        return _load(name, training_dtype)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"The local model {name!r} could not be loaded: {cause}\n"
            "Give a chat model's name on the Hugging Face hub, a model's folder or a PEFT adapter's folder."
        ) from error


def _load(name: str, training_dtype: Any) -> tuple[Any, Any]:
    folder = Path(name).expanduser()
    source = str(folder) if folder.is_dir() else name
    is_adapter = (folder / "adapter_config.json").is_file()
    base = source
    if is_adapter:
        import peft

        base = peft.PeftConfig.from_pretrained(source).base_model_name_or_path
    # The config comes first: it fails fastest, and with the clearest message.
    _require_supported_layers(base)
    has_own_tokenizer = (folder / "tokenizer_config.json").is_file()
    tokenizer = _load_tokenizer(source if has_own_tokenizer else base)

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    dtype = training_dtype or _fastest_dtype(accelerator)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype, trust_remote_code=False)
    if training_dtype:
        return model, tokenizer
    if is_adapter:
        model = peft.PeftModel.from_pretrained(model, source, torch_device="cpu").merge_and_unload()
    if accelerator is None and _cpu_has_bfloat16():
        _pack(model)
    return model.to(accelerator or "cpu").eval(), tokenizer


def _require_supported_layers(source: str) -> None:
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    if any(transformers.DynamicCache(config=config).is_linear):
        raise ValueError("models with recurrent layers are not supported.")


def _load_tokenizer(source: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if not tokenizer.chat_template:
        raise ValueError("it has no chat template.")
    return tokenizer


def _fastest_dtype(accelerator: Any) -> Any:
    if accelerator is not None:
        return "auto"
    return torch.bfloat16 if _cpu_has_bfloat16() else torch.float32


def _cpu_has_bfloat16() -> bool:
    """Without these instructions a CPU emulates bfloat16, which is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def _pack(model: Any) -> None:
    """Put the weights in oneDNN's layout once. Otherwise torch does it again for every token."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), PACKED_BATCH_SIZE)
            layer.forward = functools.partial(_packed_linear, weight, layer.bias)


def _packed_linear(weight: Any, bias: Any, inputs: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
