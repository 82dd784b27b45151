"""Tiny seeded checkpoints, built by transformers and saved as published models are."""

import copy
import json

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tiny_layouts import add_mtp_layer, store_as_fp8, store_as_mxfp4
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
ROUTED = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 256}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 256,
    "kv_lora_rank": 256,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 256,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "moe_layer_freq": 1,
    "rms_norm_eps": 1e-6,
}
MOE_FAMILIES = {
    "granitemoe": GRANITE | ROUTED,
    "mixtral": ROUTED,
    "qwen3_moe": {
        "head_dim": 64,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 256,
        "norm_topk_prob": True,
    },
    "deepseek_v3": LATENT | {"n_routed_experts": 8, "n_group": 2},
    "glm_moe_dsa": LATENT | {"index_n_heads": 4, "index_head_dim": 64, "index_topk": 128},
}


def token_ids(count=96, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


def is_centred(model, name):
    """Whether this is the weight of a norm that adds 1 to it, and so starts from zeros."""
    return "norm" in name and not model.get_parameter(name).any()


@torch.no_grad()
def randomize(model, seed):
    """Uneven norms and real biases, which the default initialization leaves at one and zero."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if name.endswith("bias"):
            parameter.copy_(0.2 * noise)
        elif name.endswith("A_log"):  # slow enough for the state to last beyond a chunk
            parameter.copy_(noise - 3)
        elif parameter.ndim == 1:
            parameter.copy_((0.3 * noise).exp() - 0.75 * is_centred(model, name))
        else:
            parameter.copy_(0.8 * noise / parameter.shape[-1] ** 0.5)
    for name, buffer in model.named_buffers():
        if name.endswith(("e_score_correction_bias", "expert_bias")):
            buffer.data = 0.1 * torch.randn(buffer.shape, generator=generator)


def edit_config(folder, **changes):
    """Sets keys of config.json; `...` removes one."""
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not ...}))


def rewrite_weights(folder, layers, mtp, fp8, mxfp4):
    file = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    if mtp:
        add_mtp_layer(tensors, layers)
        edit_config(folder, num_nextn_predict_layers=1)
    if fp8:
        edit_config(folder, quantization_config=store_as_fp8(tensors, fp8))
    if mxfp4:
        edit_config(folder, quantization_config=store_as_mxfp4(tensors))
    save_file(tensors, file, {"format": "pt"})


def write_model(
    folder,
    family="llama",
    *,
    dtype="bfloat16",
    tokenizer="byte-level",
    sharded=False,
    published=True,
    stacked=False,
    mtp=False,
    fp8=None,
    mxfp4=False,
    seed=0,
    **overrides,
):
    """Writes a checkpoint with `overrides` in its config, and returns `folder`.

    With `published`, config.json has the older spellings that models on the Hub use, such as a
    top-level rope_theta. Without, it is as transformers saves it, which mlx-lm can misread.
    `stacked` saves experts as transformers holds them in memory. `mtp` adds a layer for multi-token
    prediction, and `fp8` is the [rows, columns] of a block of FP8 weights; both need one shard.
    `mxfp4` stores gpt-oss's experts as they are published. An override of `...` removes a key.
    """
    folder.mkdir(parents=True, exist_ok=True)
    usual = COMMON | (FAMILIES | MOE_FAMILIES).get(family, {})
    settings = usual | write_tokenizer(folder, tokenizer) | overrides
    given = {key: copy.deepcopy(value) for key, value in settings.items() if value is not ...}
    config = AutoConfig.for_model(family, **given)
    model = AutoModelForCausalLM.from_config(config)
    model.to(getattr(torch, dtype))
    randomize(model, seed)
    model.save_pretrained(
        folder, max_shard_size="1MB" if sharded else "1GB", save_original_format=not stacked
    )
    if published:
        edit_config(folder, **settings)
    if published and family != "glm_moe_dsa" and "rope_parameters" not in settings:  # newer ones
        edit_config(folder, rope_parameters=...)
    if mtp or fp8 or mxfp4:
        rewrite_weights(folder, config.num_hidden_layers, mtp, fp8, mxfp4)
    return folder
