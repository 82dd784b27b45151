"""transformers loads our compressed-tensors folders and agrees with us, and we read its own."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4 import base as nvfp4
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    disable_quantization,
)
from compressed_tensors.quantization.lifecycle import forward
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from programs import pin_arguments, quantize
from runtimes import assert_close, load_transformers, our_logits, transformers_logits
from tiny_encoder import write_encoder
from tiny_models import FAMILIES, edit_config, token_ids
from transformers import AutoModel, AutoModelForCausalLM

IDS = token_ids()
OPTIONS = ["--format", "compressed-tensors", "--tokens", 1024, "--seq-len", 128]
INTEGERS = [
    *(f"int{bits}{group}" for bits in (4, 8) for group in ("", "a", "g32", "g64a", "g128")),
    *("int4g64", "int4g128a", "int2g32a", "int3g64", "int3a", "int5g128a", "int6", "int7g32a"),
]
ROUND_INPUTS = ["fp8", "fp8block", "w8a8", "nvfp4"]
MIX = {
    "*.0.self_attn.[qkv]_proj.weight": "int4g32a",
    "*.0.self_attn.o_proj.weight": "bf16",
    "*.1.self_attn.[qkv]_proj.weight": "int3g64",
    "*.1.*mlp.*.weight": "int8",
}


def write(source, out, *arguments):
    return quantize(source, out, *OPTIONS, *arguments)


def write_type(source, out, name, *arguments):
    """Stores every layer in this type."""
    write(source, out, "--bits", 16, *pin_arguments({"*layers.*": name}), *arguments)
    assert list(settings(out)["config_groups"]) == [name]
    return out


def settings(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


@torch.no_grad()
def logits_of(model):
    return model(torch.tensor([IDS]), use_cache=False).logits[0].numpy()


@pytest.fixture(autouse=True)
def nvfp4_in_float32(monkeypatch):
    """The library decodes NVFP4 to bfloat16, whatever the model's type."""
    unpack = partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)
    monkeypatch.setattr(nvfp4, "unpack_fp4_from_uint8", unpack)


def assert_same_weights(source, out):
    """Compares logits with inputs left in float on both sides, and changes `out` to do so.

    Through several layers of rounded inputs, the last bit of a sum grows into other roundings.
    """
    model = load_transformers(out)
    model.apply(disable_quantization)
    theirs = logits_of(model)
    config = settings(out)
    for group in config["config_groups"].values():
        group["input_activations"] = None
    edit_config(out, quantization_config=config)
    assert_close(theirs, our_logits(source, IDS, out), 1e-4)


@pytest.mark.parametrize("name", [*INTEGERS, "nvfp4a16"])
def test_weight_only_types(tiny, tmp_path, name):
    out = write_type(tiny(), tmp_path / "out", name)
    assert_close(transformers_logits(out, IDS), our_logits(tiny(), IDS, out), 1e-4)


@pytest.mark.parametrize("name", ROUND_INPUTS)
def test_weights_of_types_that_round_inputs(tiny, tmp_path, name):
    source = tiny("granitemoehybrid")
    assert_same_weights(source, write_type(source, tmp_path / "out", name))


@pytest.mark.parametrize("name", ROUND_INPUTS)
def test_rounded_inputs(tiny, tmp_path, monkeypatch, name):
    """In the last MLP alone, a value that is a near tie changes only its own position."""
    if name == "w8a8":  # as vLLM's kernel; the library divides the largest input by 127.5

        def per_token(value, **_):
            return value.abs().amax(-1, keepdim=True) / 127, None

        monkeypatch.setattr(forward, "compute_dynamic_scales_and_zp", per_token)
    out = write(tiny(), tmp_path / "out", "--bits", 16, *pin_arguments({"*.1.mlp.*": name}))
    ours = our_logits(tiny(), IDS, out)
    model = load_transformers(out)
    assert np.mean(np.abs(logits_of(model) - ours).max(1) < 1e-4) > 0.8
    model.apply(disable_quantization)
    assert np.abs(logits_of(model) - ours).max(1).min() > 1e-3


def test_a_mix_of_every_storage_format(tiny, tmp_path):
    pins = {"*.0.mlp.*": "fp8", "*.1.mlp.*": "nvfp4", "*.o_proj.*": "w8a8", "lm_head*": "int8g64"}
    out = write(tiny(), tmp_path / "out", "--bits", 4, *pin_arguments(pins))
    assert len(settings(out)["config_groups"]) == 5
    assert settings(out)["format"] == "mixed-precision"
    assert_same_weights(tiny(), out)


def test_fp8_blocks_with_a_partial_last_row(tiny, tmp_path):
    source = tiny(intermediate_size=192)
    pins = pin_arguments({"*.up_proj.*": "fp8block"})
    out = write(source, tmp_path / "out", "--bits", 16, "--runtime", "transformers", *pins)
    assert_same_weights(source, out)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_mix_in_every_family(tiny, tmp_path, family):
    source = tiny(family, attention_bias=True, tie_word_embeddings=family.startswith("granite"))
    out = write(source, tmp_path / "out", "--bits", 4, *pin_arguments(MIX))
    assert len(settings(out)["config_groups"]) == 4
    assert_close(transformers_logits(out, IDS), our_logits(source, IDS, out), 1e-4)


@pytest.mark.parametrize("name", ["int3a", "int4"])
def test_rows_that_end_inside_a_word(tiny, tmp_path, name):
    source = tiny(intermediate_size=172, dtype="float16")
    out = write_type(source, tmp_path / "out", name, "--runtime", "transformers")
    assert_close(transformers_logits(out, IDS), our_logits(source, IDS, out), 1e-4)


def test_an_encoder_loads_with_automodel(tiny, tmp_path):
    source = write_encoder(tiny("qwen3"), tmp_path / "source")
    out = write(source, tmp_path / "out", "--bits", 4, *pin_arguments(MIX))
    model, report = AutoModel.from_pretrained(out, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    with torch.no_grad():
        hidden = model(torch.tensor([IDS])).last_hidden_state[0].numpy()
    assert_close(hidden, our_logits(source, IDS, out), 1e-4)


@pytest.mark.parametrize("bits", [8, 16])
def test_cache_scales_load_and_span_the_cache(tiny, tmp_path, bits):
    out = write(tiny(), tmp_path / "out", "--bits", bits, "--kv-cache", "fp8")
    with torch.no_grad():
        cache = load_transformers(tiny())(torch.tensor([IDS]), use_cache=True).past_key_values
    for layer, cached in zip(load_transformers(out).model.layers, cache.layers, strict=True):
        attention = layer.self_attn
        for scale, seen in [(attention.k_scale, cached.keys), (attention.v_scale, cached.values)]:
            assert 0.6 < 448 * scale.item() / seen.abs().max().item() < 1.6


def calibrate_weights(module):
    """The plainest observer: each group's own range."""
    arguments, weight = module.quantization_scheme.weights, module.weight
    rows, groups = module.weight_scale.shape
    tiles = weight.reshape(rows, len(weight) // rows, groups, -1)
    whole = None
    if hasattr(module, "weight_global_scale"):
        whole = module.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
    scale, zero = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), arguments, whole)
    module.weight_scale.copy_(scale)
    module.weight_zero_point.copy_(zero)


@pytest.mark.parametrize(
    "scheme", ["W4A16", "W4A16_ASYM", "W8A8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4A16"]
)
@torch.no_grad()
def test_we_read_what_the_library_writes(tiny, tmp_path, scheme):
    """This is how llm-compressor saves a model."""
    model = AutoModelForCausalLM.from_pretrained(tiny())
    config = QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            calibrate_weights(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    assert np.isfinite(our_logits(tiny(), IDS, tmp_path)).all()  # with its inputs' settings too
    assert_same_weights(tiny(), tmp_path)
