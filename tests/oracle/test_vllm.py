"""vLLM's CPU build loads our folders, and gives the probabilities that we work out from them.

Only `make test-vllm` runs this, since it has to compile vLLM.
"""

import os
from pathlib import Path

import pytest
from generation import centred
from programs import ROOT, pin_arguments, quantize
from runtimes import our_logits, program_logits, usual_error
from tiny_models import token_ids

IDS = token_ids(48)
VLLM = Path(os.environ.get("BITWRIGHT_VLLM", ROOT / ".env/vllm-cpu"))
OPTIONS = ("--format", "compressed-tensors", "--tokens", 512, "--seq-len", 64)
# The error that each may leave. Sums in bfloat16 leave 0.01, and change how inputs are rounded.
# vLLM has no CPU kernels for W8A16 or NVFP4, and needs AMX for FP8_BLOCK and integer experts.
SCHEMES = {"W4A16": 0.02, "W4A16_ASYM": 0.02, "W8A8": 0.06, "FP8_DYNAMIC": 0.12}


def error_in_vllm(source, out):
    script = Path(__file__).with_name("vllm_env") / "cpu/score.py"
    found = program_logits([VLLM / "bin/python", script, out], IDS)
    return usual_error(centred(found), centred(our_logits(source, IDS, out)))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme(tiny, tmp_path, scheme):
    out = quantize(tiny(), tmp_path / "out", *OPTIONS, "--scheme", scheme)
    assert error_in_vllm(tiny(), out) < SCHEMES[scheme]


def test_a_mix_with_a_quantized_head(tiny, tmp_path):
    pins = {"*.0.self_attn.q_proj": "int4g32a", "*.0.mlp.*": "bf16", "*.1.mlp.*": "w8a8"}
    pins |= {"*.1.self_attn.o_proj": "fp8", "lm_head": "int4g64"}
    out = quantize(tiny("qwen3"), tmp_path / "out", *OPTIONS, "--bits", 4, *pin_arguments(pins))
    assert error_in_vllm(tiny("qwen3"), out) < 0.04


def test_cache_scales(tiny, tmp_path):
    out = quantize(tiny(), tmp_path / "out", *OPTIONS, "--scheme", "W4A16", "--kv-cache", "fp8")
    assert error_in_vllm(tiny(), out) < 0.1  # our own logits have no rounding of the cache


@pytest.mark.parametrize("family", ["qwen2", "granite", "granitemoehybrid"])
def test_a_dense_family(tiny, tmp_path, family):
    out = quantize(tiny(family), tmp_path / "out", *OPTIONS, "--scheme", "W4A16")
    assert error_in_vllm(tiny(family), out) < 0.02


@pytest.mark.parametrize("name", ["gemma3", "mistral3-ministral"])
def test_a_vision_model_without_its_tower(tiny_vision, tmp_path, name):
    source = tiny_vision(name)
    out = quantize(source, tmp_path / "out", *OPTIONS, "--scheme", "W4A16", "--vision", "strip")
    assert error_in_vllm(source, out) < 0.02


def test_float_experts_beside_integers(tiny, tmp_path):
    pins = pin_arguments({"*.self_attn.*": "int4g128"})
    out = quantize(tiny("qwen3_moe"), tmp_path / "out", *OPTIONS, "--bits", 16, *pins)
    assert error_in_vllm(tiny("qwen3_moe"), out) < 0.04
