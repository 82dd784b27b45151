"""Mixtures of experts in transformers' compressed-tensors loader and in mlx-vlm, and by peers."""

import json

import mlx_lm
import pytest
import torch
from compressed_tensors.quantization import disable_quantization
from mlx_vlm_runtime import mlx_vlm_logits
from programs import bitwright, llama_tool, pin_arguments, quantize
from runtimes import (
    assert_close,
    gguf_file,
    llama_logits,
    load_transformers,
    mlx_logits,
    our_logits,
    transformers_logits,
)
from safetensors import safe_open
from tiny_models import MOE_FAMILIES, edit_config, token_ids

IDS = token_ids()
TRANSFORMERS = ["--format", "compressed-tensors", "--runtime", "transformers"]
MLX_VLM = ["--format", "mlx", "--runtime", "mlx-vlm"]
# With few heads, many positions tie at a score of zero, and runtimes break ties differently.
SHARED_INDEXERS = {
    "num_hidden_layers": 3,
    "indexer_types": ["full", "shared", "full"],
    "index_n_heads": 32,
}
WITH_PACKED_EXPERTS = [family for family in MOE_FAMILIES if family != "granitemoe"]


pytestmark = pytest.mark.usefixtures("experts_in_float32")


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def groups_of(folder):
    return list(config_of(folder)["quantization_config"]["config_groups"])


def tensor_names(folder):
    with safe_open(folder / "model.safetensors", "pt") as file:
        return set(file.keys())


def assert_transformers_agrees(source, out):
    assert_close(transformers_logits(out, IDS), our_logits(source, IDS, out), 1e-4)


@pytest.mark.parametrize("family", WITH_PACKED_EXPERTS)
@pytest.mark.parametrize("experts", ["int4g32", "int3", "bf16"])
def test_experts_beside_other_types(tiny, tmp_path, family, experts):
    """The shared expert's type sorts before the routed ones', and must not be taken for it."""
    source = tiny(family, num_hidden_layers=3)
    pins = {"*.experts.*": experts, "*.o_proj.*": "int5g64a"}
    if "n_shared_experts" in MOE_FAMILIES[family]:
        pins["*.shared_experts.*"] = "int2g32"
    out = quantize(source, tmp_path / "out", *TRANSFORMERS, "--bits", 8, *pin_arguments(pins))
    assert groups_of(out)[0] == f"experts_{experts}".replace("bf16", "none")
    assert_transformers_agrees(source, out)


@pytest.mark.parametrize("family", ["mixtral", "deepseek_v3"])
@torch.no_grad()
def test_fp8_experts(tiny, tmp_path, family):
    """transformers does not round the experts' inputs, so neither side rounds any here."""
    out = quantize(tiny(family), tmp_path / "out", *TRANSFORMERS, "--scheme", "FP8_DYNAMIC")
    assert groups_of(out) == ["experts_fp8", "fp8"]
    model = load_transformers(out)
    model.apply(disable_quantization)
    theirs = model(torch.tensor([IDS]), use_cache=False).logits[0].numpy()
    settings = config_of(out)["quantization_config"]
    for group in settings["config_groups"].values():
        group["input_activations"] = None
    edit_config(out, quantization_config=settings)
    assert_close(theirs, our_logits(tiny(family), IDS, out), 1e-4)


@pytest.mark.parametrize("family", ["granitemoe", "mixtral", "qwen3_moe"])
def test_stacked_experts_are_written_as_published(tiny, tmp_path, family):
    outs = [
        quantize(tiny(family, **options), tmp_path / name, *TRANSFORMERS, "--bits", 4)
        for name, options in [("published", {}), ("stacked", {"stacked": True})]
    ]
    published, stacked = ((out / "model.safetensors").read_bytes() for out in outs)
    assert published == stacked
    assert_transformers_agrees(tiny(family, stacked=True), outs[1])


def test_granite_experts_stay_float(tiny, tmp_path):
    source, out = tiny("granitemoe"), tmp_path / "out"
    done = bitwright("quantize", source, "-o", out, *TRANSFORMERS, "--bits", 4)
    assert "the experts stay float" in done.stderr
    assert groups_of(out) == ["int4g128"]
    assert_transformers_agrees(source, out)


def test_an_fp8_source_leaves_no_trace(tiny, tmp_path):
    source = tiny("glm_moe_dsa", fp8=[128, 128], mtp=True, indexer_types=["full", "shared"])
    out = quantize(source, tmp_path / "out", *TRANSFORMERS, "--bits", 4)
    config = config_of(out)
    assert config["quantization_config"]["quant_method"] == "compressed-tensors"
    assert config["num_nextn_predict_layers"] == 0
    assert not any("scale_inv" in name or "layers.2." in name for name in tensor_names(out))
    assert_transformers_agrees(source, out)


def test_mlx_vlm_runs_shared_indexers_as_we_decode_them(tiny, tmp_path):
    source = tiny("glm_moe_dsa", **SHARED_INDEXERS)
    pins = pin_arguments({"*.experts.*.up_proj.*": "q5g32", "*.q_b_proj.*": "q6g128"})
    out = quantize(source, tmp_path / "out", *MLX_VLM, "--bits", 8, *pins)
    assert_close(mlx_vlm_logits(out, IDS), our_logits(source, IDS, out), 1e-3)


def test_mlx_vlm_follows_the_source_where_the_indexers_choose(tiny, tmp_path):
    source = tiny("glm_moe_dsa", **SHARED_INDEXERS)
    out = quantize(source, tmp_path / "out", *MLX_VLM, "--bits", 16)
    ids = token_ids(config_of(source)["index_topk"] + 64)
    assert_close(mlx_vlm_logits(out, ids), transformers_logits(source, ids), 1e-3)


@pytest.mark.parametrize("family", MOE_FAMILIES)
def test_we_read_what_mlx_lm_converts(tiny, tmp_path, family):
    """It quantizes indexers, and the routers that are plain linear layers."""
    source, out = tiny(family), tmp_path / "theirs"
    mlx_lm.convert(str(source), str(out), quantize=True, q_bits=4)
    assert any(name.endswith("switch_mlp.up_proj.scales") for name in tensor_names(out))
    assert_close(our_logits(source, IDS, out), mlx_logits(out, IDS), 1e-3)


@pytest.mark.parametrize("family", MOE_FAMILIES)
def test_we_read_what_llama_quantize_writes(tiny, tmp_path, family):
    source, out = tiny(family), tmp_path / "theirs.gguf"
    floats = quantize(source, tmp_path / "floats", "--format", "gguf", "--bits", 16)
    llama_tool("quantize", gguf_file(floats), out, "Q4_K_M")
    decoded = tmp_path / "decoded.gguf"  # because llama.cpp always rounds its experts' inputs
    llama_tool("quantize", "--allow-requantize", out, decoded, "F32")
    assert_close(our_logits(source, IDS, out), llama_logits(decoded, IDS), 1e-3)
