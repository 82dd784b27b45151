"""The LoRA adapter of a loaded model, from peft or from transformers' own add_adapter."""

import json
import math
import re
from pathlib import Path
from typing import Any

from ._errors import InputError

# In a state dict: peft's own tensors, and the modules that it wraps the base model's in.
ADAPTER_TENSOR = re.compile(r"\.(lora_\w+|modules_to_save|trainable_tokens_\w+)\.")
WRAPPER = re.compile(r"\.(base_layer|original_module|token_adapter)(?=\.)")


def without_adapters(tensors: dict[str, Any]) -> dict[str, Any]:
    return {WRAPPER.sub("", key): x for key, x in tensors.items() if not ADAPTER_TENSOR.search(key)}


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise InputError(f"{otherwise}; call merge_and_unload() first")


def unmerged_in(layer: Any) -> set[str]:
    if layer.disable_adapters:
        return set()
    return (set(layer.active_adapters) & set(layer.r)) - set(layer.merged_adapters)


def live_adapter(model: Any) -> str | None:
    """The one that the forward pass adds to the weights. Refuses what its files could not say."""
    wraps = any(hasattr(module, "base_layer") for module in model.modules())
    if not wraps and not hasattr(model, "get_base_model"):
        return None
    configs = getattr(model, "peft_config", {})
    is_lora = [config.peft_type == "LORA" and not config.use_dora for config in configs.values()]
    require(is_lora and all(is_lora), "only LoRA is merged as it is read")
    from peft.tuners.lora import LoraLayer

    layers = [module for module in model.modules() if isinstance(module, LoraLayer)]
    live = {name for layer in layers for name in unmerged_in(layer)}
    require(len(live) <= 1, "several adapters are in use")
    for name in {name for layer in layers for name in layer.merged_adapters}:
        whole = configs[name].modules_to_save or getattr(
            configs[name], "trainable_token_indices", 0
        )
        require(name not in live and not whole, "the adapter is only half merged")
    if not live:
        return None
    [name] = live
    power = 0.5 if configs[name].use_rslora else 1
    for layer in (layer for layer in layers if name in layer.r):
        usual = layer.lora_alpha[name] / layer.r[name] ** power
        is_whole = unmerged_in(layer) and math.isclose(layer.scaling[name], usual)
        require(is_whole, "the adapter has been rescaled")
    return name


def save_adapter(model: Any, name: str, folder: Path, has_base: bool) -> None:
    """The program merges it in float32, which keeps changes that bfloat16 would round away."""
    from peft import get_peft_model_state_dict
    from safetensors.torch import save_file

    tensors = get_peft_model_state_dict(
        model, adapter_name=name, save_embedding_layers=False if has_base else "auto"
    )
    start = "" if hasattr(model, "get_base_model") else "base_model.model."
    copies = {start + key: value.cpu().contiguous().clone() for key, value in tensors.items()}
    save_file(copies, folder / "adapter_model.safetensors", metadata={"format": "pt"})
    settings = json.dumps(model.peft_config[name].to_dict(), default=sorted)  # it has sets
    (folder / "adapter_config.json").write_text(settings)
