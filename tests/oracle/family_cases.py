"""A tiny model of every family. The registry may have none that is missing here."""

from tiny_models import FAMILIES, GRANITE, LATENT, MOE_FAMILIES, ROUTED
from tiny_vision import VISION_MODELS, family_of

YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 32}
LONG_ROPE = {
    "partial_rotary_factor": 0.75,
    "max_position_embeddings": 2048,
    "original_max_position_embeddings": 256,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1 + pair / 50 for pair in range(24)],
        "long_factor": [1 + pair / 3 for pair in range(24)],
    },
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
SIGMOID_EXPERTS = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "routed_scaling_factor": 1.5,
}
INDEXER = {"index_n_heads": 4, "index_head_dim": 64, "index_topk": 256}
LFM = {
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "tie_word_embeddings": True,
}
NEMOTRON = {
    "num_hidden_layers": 4,
    "head_dim": 128,
    "mamba_num_heads": 8,
    "mamba_head_dim": 32,
    "ssm_state_size": 64,
    "n_groups": 2,
    "chunk_size": 32,
}
GRANITE_MAMBA = GRANITE | {
    "layer_types": ["mamba", "attention"],
    "position_embedding_type": "nope",
    "mamba_n_heads": 8,
    "mamba_d_head": 64,
    "mamba_d_state": 32,
    "mamba_chunk_size": 32,
    "shared_intermediate_size": 512,
    "time_step_limit": ...,
}
LAGUNA = EXPERTS | {
    "head_dim": 64,
    "num_attention_heads_per_layer": [4, 8],
    "sliding_window": 24,
    "layer_types": ["full_attention", "sliding_attention"],
    "shared_expert_intermediate_size": 256,
    "moe_routed_scaling_factor": 1.5,
    "rope_theta": ...,
    "partial_rotary_factor": 0.75,  # for the type of layer that has none of its own
    "rope_parameters": {
        "full_attention": YARN
        | {"rope_theta": 5000.0, "beta_fast": 4.0, "partial_rotary_factor": 0.5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1000.0},
    },
}
QWEN_NEXT = EXPERTS | {
    "head_dim": 64,
    "partial_rotary_factor": 0.25,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "shared_expert_intermediate_size": 256,
    "rms_norm_eps": 1e-6,
}
GPT_OSS = ROUTED | {
    "head_dim": 128,
    "sliding_window": 16,
    "rope_scaling": YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": True},
}

# By model_type, a dash and what is special: the options of `write_model`.
TEXT_MODELS = {name: {} for name in FAMILIES | MOE_FAMILIES} | {
    "deepseek_v32": LATENT
    | INDEXER
    | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    "glm4_moe": SIGMOID_EXPERTS | {"head_dim": 128, "attention_bias": True, "use_qk_norm": True},
    "glm4_moe_lite": LATENT,
    "glm_moe_dsa-shared": INDEXER | {"num_hidden_layers": 3, "index_topk_pattern": "FSF"},
    "gpt_oss": GPT_OSS,
    "gpt_oss-mxfp4": GPT_OSS | {"mxfp4": True},
    "granitemoehybrid-mamba": GRANITE_MAMBA,
    "granitemoehybrid-experts": GRANITE_MAMBA | ROUTED,
    "hunyuan_v1_dense": {
        "head_dim": 64,
        "rope_scaling": {"type": "dynamic", "alpha": 50.0, "factor": 1.0},
    },
    "laguna": LAGUNA,
    "lfm2": LFM | {"block_ff_dim": 640},
    "lfm2_moe": LFM | EXPERTS | {"num_dense_layers": 1},
    "minimax_m2": ROUTED | {"head_dim": 64, "rotary_dim": 32},
    "nemotron_h": NEMOTRON | {"hybrid_override_pattern": "M-*-"},
    "nemotron_h-experts": NEMOTRON
    | SIGMOID_EXPERTS
    | {"hybrid_override_pattern": "ME*E", "moe_shared_expert_intermediate_size": 512},
    "phi3": LONG_ROPE | {"pad_token_id": None},
    "qwen3_next": QWEN_NEXT,
    "smollm3": {"num_hidden_layers": 4, "pad_token_id": None},
}
CASES = [*TEXT_MODELS, *VISION_MODELS]

# What no stock runtime loads, and words of the refusal.
REFUSED = {
    ("gpt_oss", "compressed-tensors"): "only as floats",
    ("qwen4", "gguf"): "llama.cpp has no architecture",
}
# What conda-forge's llama.cpp does not load, with the tower if there is one.
NEWER_LLAMA = {
    *("deepseek_v32", "gemma4_unified", "glm_moe_dsa-shared", "laguna", "muse_glimmer"),
    *("qwen4_exp", "qwen4_moe"),
}
# Where mlx-vlm alone loads the MLX folder.
WITHOUT_MLX_LM = {"glm_moe_dsa-shared", "idefics3", "qwen4", "qwen4_exp", "qwen4_moe"}


def with_format(form, names=CASES):
    return [name for name in names if (family_of(name), form) not in REFUSED]


def mlx_options(name):
    return ("--format", "mlx", *["--runtime", "mlx-vlm"] * (name in WITHOUT_MLX_LM))
