"""vLLM's own matcher gives each of its modules the scheme that was planned. No model is run."""

import json
import os
from itertools import cycle
from pathlib import Path

import pytest
from programs import ROOT, pin_arguments, quantize, run
from tiny_encoder import write_encoder

# Our type: vLLM's view of its weights and inputs, and the class that runs it.
SCHEMES = {
    "int4g128": ["int4/group/128", None, "WNA16"],
    "int4g32a": ["int4/group/32/asymmetric", None, "WNA16"],
    "fp8": ["float8/channel", "float8/token", "W8A8Fp8"],
    "bf16": None,
    "int8": ["int8/channel", None, "WNA16"],
    "nvfp4": ["float4/tensor_group/16", "float4/tensor_group/16", "W4A4Fp4"],
    "w8a8": ["int8/channel", "int8/token", "W8A8Int8"],
    "int3g64": ["int3/group/64", None, "WNA16"],
    "fp8block": ["float8/block/128x128", "float8/group/128", "W8A8Fp8"],
    "nvfp4a16": ["float4/tensor_group/16", None, "W4A4Fp4"],
    "int8g64": ["int8/group/64", None, "WNA16"],
    "int8g128": ["int8/group/128", None, "WNA16"],
}

# vLLM's module: the checkpoint's modules that it holds.
ATTENTION = {
    "self_attn.qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.o_proj": ["self_attn.o_proj"],
}
DENSE = ATTENTION | {
    "mlp.gate_up_proj": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down_proj": ["mlp.down_proj"],
}
HYBRID = ATTENTION | {
    name: [name] for name in ("shared_mlp.input_linear", "shared_mlp.output_linear")
}
LATENT = {
    "self_attn.fused_qkv_a_proj": ["self_attn.q_a_proj", "self_attn.kv_a_proj_with_mqa"],
    "self_attn.q_b_proj": ["self_attn.q_b_proj"],
    "self_attn.kv_b_proj": ["self_attn.kv_b_proj"],
    "mlp.shared_experts.gate_up_proj": [
        "mlp.shared_experts.gate_proj",
        "mlp.shared_experts.up_proj",
    ],
}
LAYERS = 12  # enough for layer 1 to be a prefix of others
MIXTURES = {"mixtral": ATTENTION, "qwen3_moe": ATTENTION, "deepseek_v3": LATENT}
DELTA = {
    "linear_attn.in_proj_qkvz": ["linear_attn.in_proj_qkv", "linear_attn.in_proj_z"],
    "linear_attn.out_proj": ["linear_attn.out_proj"],
}
# What vLLM puts before the decoder's layers, and a module of the tower.
VISION = {
    "qwen3_5": ("language_model.model", "visual.blocks.1.attn.proj"),
    "qwen3_5_moe": ("language_model.model", "visual.merger.linear_fc1"),
    "qwen3_vl": ("language_model.model", "visual.deepstack_merger_list.0.linear_fc2"),
    "gemma3": (
        "language_model.model",
        "vision_tower.vision_model.encoder.layers.1.self_attn.qkv_proj",
    ),
    "gemma4-sharing": ("language_model.model", "vision_tower.encoder.layers.1.mlp.up_proj.linear"),
    "gemma4-experts": ("language_model.model", "vision_tower.encoder.layers.1.mlp.up_proj.linear"),
    "mistral3": ("language_model.model", "vision_tower.transformer.layers.1.attention.o_proj"),
    "idefics3": ("model.text_model", "model.vision_model.encoder.layers.1.self_attn.qkv_proj"),
}
# Modules whose names in vLLM are unusual, from "layers." on, and their names in the checkpoint.
RENAMED = {
    "granitemoehybrid-mamba": {
        "0.mixer.in_proj": "mamba.in_proj",
        "0.mixer.out_proj": "mamba.out_proj",
    },
    "laguna": {
        "1.mlp.shared_expert.up_proj": "mlp.shared_expert.up_proj",
        "1.mlp.experts.0.up_proj": "mlp.experts.*",
    },
    "lfm2_moe": {
        "0.short_conv.in_proj": "conv.in_proj",
        "0.feed_forward.w13": "feed_forward.w1",
        "1.feed_forward.experts.0.w1": "feed_forward.experts.*",
    },
    "minimax_m2": {"1.block_sparse_moe.experts.0.w2": "block_sparse_moe.experts.*"},
    "muse_glimmer": {
        "0.self_attn.output_gate_proj": "self_attn.gate_proj",
        "0.mlp.gate_up_proj": "mlp.gate_proj",
    },
    "nemotron_h-experts": {
        "0.mixer.in_proj": "mixer.in_proj",
        "1.mixer.experts.0.up_proj": "mixer.experts.*",
        "2.mixer.qkv_proj": "mixer.q_proj",
    },
    "qwen3_next": {"0.linear_attn.in_proj_qkvz": "linear_attn.in_proj_qkvz*"},
}
CASES = ["llama", "qwen3", "granitemoehybrid", "encoder", "scheme", *MIXTURES, *VISION, *RENAMED]
OPTIONS = ["--format", "compressed-tensors", "--tokens", 256, "--seq-len", 64]


def write_mix(source, out, modules, layers, head):
    """Returns the type that each of vLLM's modules was given."""
    types = cycle(SCHEMES)
    planned = {"model.embed_tokens": "bf16", "lm_head": head or "bf16"}
    pins = {"lm_head*": head} if head else {}
    for layer in range(layers):
        for module, parts in modules.items():
            planned[f"model.layers.{layer}.{module}"] = chosen = next(types)
            pins |= {f"*layers.{layer}.{part}.weight": chosen for part in parts}
    quantize(source, out, *OPTIONS, "--bits", 8, *pin_arguments(pins))
    return planned


def write_mixture(tiny, out, family):
    """The same with other experts in each layer, which vLLM asks for by the first one's names."""
    block, projections = "mlp", ["gate_proj", "up_proj", "down_proj"]
    if family == "mixtral":
        block, projections = "block_sparse_moe", ["w1", "w2", "w3"]
    types, planned, pins = cycle(["int8g64", "fp8", "int4g128"]), {}, {}
    for layer, experts in enumerate(["int4g128", "bf16", "fp8"], start=1):
        prefix = f"model.layers.{layer}"
        planned |= {f"{prefix}.{block}.experts.0.{name}": experts for name in projections}
        planned[f"{prefix}.{block}.gate"] = "bf16"
        pins[f"{prefix}.{block}.experts.*"] = experts
        for module, parts in MIXTURES[family].items():
            planned[f"{prefix}.{module}"] = chosen = next(types)
            pins |= {f"{prefix}.{part}": chosen for part in parts}
    source = tiny(family, num_hidden_layers=4)
    quantize(source, out, "--format", "compressed-tensors", "--bits", 8, *pin_arguments(pins))
    return planned


def write_vision_mix(source, out, name):
    """The same with a tower in 8 bits, whose layers can have the names of the decoder's."""
    decoder, in_tower = VISION[name]
    planned = {in_tower: "bf16" if name == "gemma3" else "int8g128"}
    types, pins = cycle(["int4g128", "fp8", "int4g32a"]), {}
    for layer in range(4 if name == "gemma4-sharing" else 2):
        modules = DELTA if name.startswith("qwen3_5") and layer == 0 else ATTENTION
        for module, parts in modules.items():
            planned[f"{decoder}.layers.{layer}.{module}"] = chosen = next(types)
            pins[f"*layers.{layer}.{parts[0]}"] = chosen
    if name.startswith("qwen3_5"):
        planned[f"{decoder}.layers.0.linear_attn.in_proj_ba"] = "bf16"
    options = ("--format", "compressed-tensors", "--bits", 8, "--vision", "int8")
    quantize(source, out, *options, *pin_arguments(pins))
    return planned


def write_renamed(source, out, name):
    planned, pins = {}, {}
    for chosen, (module, stored) in zip(
        ["int4g128", "fp8", "int4g32a"], RENAMED[name].items(), strict=False
    ):
        planned[f"model.layers.{module}"] = "fp8" if "experts." in module else chosen
        pins[f"*layers.{module[0]}.{stored}"] = planned[f"model.layers.{module}"]
    quantize(source, out, "--format", "compressed-tensors", "--bits", 8, *pin_arguments(pins))
    return planned


@pytest.fixture(scope="module")
def matches(tiny, tiny_vision, tiny_case, tmp_path_factory):
    """For each case, the planned types and vLLM's schemes. Importing vLLM is slow, so ask once."""
    work = tmp_path_factory.mktemp("vllm")
    deep = tiny("llama", num_hidden_layers=LAYERS, intermediate_size=128)
    mixes = {
        "llama": (deep, DENSE, LAYERS, "int8g64"),
        "qwen3": (tiny("qwen3", tie_word_embeddings=True), DENSE, 2, None),
        "granitemoehybrid": (tiny("granitemoehybrid"), HYBRID, 2, "bf16"),
        "encoder": (write_encoder(tiny("qwen3"), work / "source"), DENSE, 2, None),
    }
    planned = {case: write_mix(mix[0], work / case, *mix[1:]) for case, mix in mixes.items()}
    planned |= {family: write_mixture(tiny, work / family, family) for family in MIXTURES}
    planned |= {name: write_vision_mix(tiny_vision(name), work / name, name) for name in VISION}
    planned |= {name: write_renamed(tiny_case(name), work / name, name) for name in RENAMED}
    quantize(tiny(), work / "scheme", *OPTIONS, "--scheme", "W4A16", "--kv-cache", "fp8")
    planned["scheme"] = {
        name: "int4g128" if ".layers." in name else "bf16" for name in planned["qwen3"]
    }

    request, answer = work / "request.json", work / "answer.json"
    request.write_text(json.dumps({str(work / case): list(planned[case]) for case in CASES}))
    script = Path(__file__).with_name("vllm_env") / "match.py"
    settings = os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}
    run(ROOT / ".env/vllm/bin/python", script, request, answer, env=settings)
    found = json.loads(answer.read_text())
    return {case: (planned[case], found[str(work / case)]) for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_every_module_gets_its_planned_scheme(matches, case):
    planned, found = matches[case]
    assert found == {name: SCHEMES[chosen] for name, chosen in planned.items()}
