"""Tiny seeded checkpoints, built by transformers and saved as published models are."""

import copy
import json

import numpy as np
import torch
from tiny_tokenizers import VOCABULARY, write_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

# Every input width is a multiple of 256, so that every block type fits.
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5000.0,
    "tie_word_embeddings": False,
}
GRANITE = {
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.09,
    "logits_scaling": 1.5,
}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": None},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
    "granite": GRANITE,
    "granitemoehybrid": GRANITE
    | {
        "layer_types": ["attention", "attention"],
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 512,
        "position_embedding_type": "rope",
    },
}


def token_ids(count=96, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


@torch.no_grad()
def randomize(model, seed):
    """Uneven norms and real biases, which the default initialization leaves at one and zero."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if name.endswith("bias"):
            parameter.copy_(0.2 * noise)
        elif parameter.ndim == 1:
            parameter.copy_((0.3 * noise).exp())
        else:
            parameter.copy_(0.8 * noise / parameter.shape[-1] ** 0.5)


def edit_config(folder, **changes):
    """Sets keys of config.json; `...` removes one."""
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not ...}))


def write_model(
    folder,
    family="llama",
    *,
    dtype="bfloat16",
    tokenizer="byte-level",
    sharded=False,
    published=True,
    seed=0,
    **overrides,
):
    """Writes a checkpoint with `overrides` in its config, and returns `folder`.

    With `published`, config.json has the older spellings that models on the Hub use, such as a
    top-level rope_theta. Without, it is as transformers saves it, which mlx-lm can misread.
    """
    folder.mkdir(parents=True, exist_ok=True)
    settings = COMMON | FAMILIES[family] | write_tokenizer(folder, tokenizer) | overrides
    config = AutoConfig.for_model(family, **copy.deepcopy(settings))
    model = AutoModelForCausalLM.from_config(config)
    randomize(model, seed)
    model.to(getattr(torch, dtype))
    model.save_pretrained(folder, max_shard_size="1MB" if sharded else "1GB")
    if published:
        edit_config(folder, **settings, rope_parameters=...)
    return folder
