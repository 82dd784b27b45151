"""Every family with experts, on tiny checkpoints, against transformers, llama.cpp and mlx-lm."""

import itertools
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
import pytest
import torch
from programs import bitwright, llama_tool, pin_arguments, quantize
from runtimes import (
    assert_close,
    gguf_file,
    llama_logits,
    mlx_logits,
    our_logits,
    transformers_logits,
    usual_error,
)
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from test_families import (
    FOLDED,
    GGUF_TYPES,
    IDS,
    LOSSLESS_GGUF,
    MLX_TYPES,
    NEW_CONFIG,
    TIED,
    WIDE_HEADS,
    WINDOW,
    YARN,
    Case,
    assert_rounded_as_its_bits_allow,
    assert_rounded_as_well_as_by_mlx,
    mlx_types,
    read_tensors,
    relative_error,
    rope,
)

DEEPSEEK_YARN = YARN | {"type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0}
FP8 = {"fp8": [128, 128]}
THREE_LAYERS = {"num_hidden_layers": 3}

CASES = [
    Case("granitemoe-tied", TIED),
    Case("granitemoe-biases-stacked", NEW_CONFIG | {"attention_bias": True, "stacked": True}),
    Case("mixtral-window-sharded", {"sliding_window": WINDOW, "sharded": True}),
    Case("qwen3_moe-wide-fp8", WIDE_HEADS | FP8),
    Case("qwen3_moe-stacked-f16", NEW_CONFIG | {"stacked": True, "dtype": "float16"}),
    Case("deepseek_v3-yarn", rope(DEEPSEEK_YARN)),
    Case(
        "deepseek_v3-no-query-rank-new-config",
        NEW_CONFIG | {"q_lora_rank": None, "n_shared_experts": 2, "norm_topk_prob": False},
    ),
    Case("glm_moe_dsa-plain"),
]

# Some runtime cannot run each of these, so transformers alone is their oracle.
RARE_CASES = [
    Case("mixtral-yarn-wide-stacked", rope(YARN) | WIDE_HEADS | {"stacked": True}),
    Case(
        "qwen3_moe-dense-layers-window",
        {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"norm_topk_prob": False, "use_sliding_window": True, "sliding_window": WINDOW},
    ),
    Case(
        "deepseek_v3-halves-biases-uneven-yarn",
        rope(DEEPSEEK_YARN | {"mscale": 0.7})
        | {"rope_interleave": False, "attention_bias": True, "rms_norm_eps": 1e-2}
        | {"n_group": 4, "topk_group": 2, "num_experts_per_tok": 3},
    ),
    Case(
        "glm_moe_dsa-shared-indexer-fp8",
        THREE_LAYERS
        | {"index_topk_pattern": "FSF", "mlp_layer_types": ["sparse", "dense", "sparse"]}
        | {"fp8": [32, 64]},
    ),
    Case("llama-fp8", FP8),
]


@dataclass
class Subject:
    case: Case
    source: Path
    truth: np.ndarray


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def subject(request, tiny):
    source = tiny(request.param.family, **request.param.options)
    return Subject(request.param, source, transformers_logits(source, IDS))


def gguf_tensors(out):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(gguf_file(out)).tensors}


def deal(types, subject):
    """Pins that give each matrix, or each projection of a layer's experts, the next of `types`."""
    names = set()
    for file in subject.source.glob("*.safetensors"):
        with safe_open(file, "pt") as tensors:
            names |= {re.sub(r"experts\.\d+\.", "experts.*.", name) for name in tensors.keys()}  # noqa: SIM118
    fixed = re.compile(r"norm|bias|scale|router|\.gate\.|indexer|kv_b_proj")
    matrices = sorted(name for name in names if not fixed.search(name))
    start = 2 * CASES.index(subject.case)
    return dict(zip(matrices, itertools.islice(itertools.cycle(types), start, None), strict=False))


def test_logits_match_transformers(subject):
    assert_close(our_logits(subject.source, IDS), subject.truth, 1e-4)


@pytest.mark.parametrize("case", RARE_CASES, ids=lambda case: case.name)
def test_rare_settings_match_transformers(case, tiny):
    source = tiny(case.family, **case.options)
    assert_close(our_logits(source, IDS), transformers_logits(source, IDS), 1e-4)


def test_folds_change_the_weights_but_not_the_logits(subject, tmp_path):
    source, ids = subject.source, subject.case.runtime_ids
    out = quantize(source, tmp_path / "out", *LOSSLESS_GGUF, *FOLDED)
    stored = gguf_tensors(out)
    original = read_tensors(source)
    for ours, theirs in [
        ("attn_norm", "input_layernorm"),
        ("ffn_norm", "post_attention_layernorm"),
    ]:
        before = np.array(original[f"model.layers.1.{theirs}.weight"].astype(mx.float32))
        assert relative_error(stored[f"blk.1.{ours}.weight"], before) > 1e-3, (
            f"{ours} is not folded"
        )
    assert_close(our_logits(source, IDS, out), subject.truth, 1e-4)
    assert_close(llama_logits(out, ids), subject.truth[: len(ids)], 1e-3)


def test_llama_cpp_runs_every_type_as_we_decode_it(subject, tmp_path):
    source, ids, pins = subject.source, subject.case.runtime_ids, deal(GGUF_TYPES, subject)
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8, *pin_arguments(pins))
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(out).tensors} >= {*pins.values()}
    ours = our_logits(source, ids, out)
    assert usual_error(llama_logits(out, ids), ours) < 0.03
    assert_rounded_as_its_bits_allow(source, out)
    # Experts never go through BLAS, so only as floats do they leave their inputs unrounded.
    llama_tool("quantize", "--allow-requantize", out, tmp_path / "decoded.gguf", "F32")
    assert_close(llama_logits(tmp_path / "decoded.gguf", ids), ours, 1e-3)


def test_mlx_lm_runs_every_type_as_we_decode_it(subject, tmp_path):
    source, ids, pins = subject.source, subject.case.runtime_ids, deal(MLX_TYPES, subject)
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bits", 8, *pin_arguments(pins))
    assert mlx_types(out) >= set(pins.values())
    logits = mlx_logits(out, ids)
    assert_close(logits, our_logits(source, ids, out), 1e-3)
    assert_rounded_as_well_as_by_mlx(source, out)


def test_mlx_lm_stays_near_the_source_after_folds_and_rounding(subject, tmp_path):
    out = quantize(subject.source, tmp_path / "out", "--format", "mlx", "--bits", 8, *FOLDED)
    assert usual_error(mlx_logits(out, subject.case.runtime_ids), subject.truth) < 0.04


def test_folds_leave_the_indexers_inputs_alone(tiny, tmp_path):
    """No logit shows this below index_topk positions, and llama.cpp never runs the indexer."""
    source = tiny("glm_moe_dsa", dtype="float32")
    stored = gguf_tensors(quantize(source, tmp_path / "out", *LOSSLESS_GGUF, *FOLDED))
    original = {name: np.array(tensor) for name, tensor in read_tensors(source).items()}
    for ours, theirs in [
        (("indexer.attn_k", "attn_norm"), ("self_attn.indexer.wk", "input_layernorm")),
        (("indexer.proj", "attn_norm"), ("self_attn.indexer.weights_proj", "input_layernorm")),
        (
            ("indexer.attn_q_b", "attn_q_a_norm"),
            ("self_attn.indexer.wq_b", "self_attn.q_a_layernorm"),
        ),
    ]:
        after = np.multiply(*(stored[f"blk.1.{name}.weight"] for name in ours))
        before = np.multiply(*(original[f"model.layers.1.{name}.weight"] for name in theirs))
        assert relative_error(after, before) < 1e-5, ours


@pytest.mark.parametrize("width", [128, 256])
def test_single_stacked_and_transposed_experts_give_the_same_file(tiny, tmp_path, width):
    """The hidden size is 256, so each width makes one of the two stacks square."""
    single = tiny("qwen3_moe", moe_intermediate_size=width)
    stacked = tiny("qwen3_moe", moe_intermediate_size=width, stacked=True)
    transposed = shutil.copytree(stacked, tmp_path / "transposed")
    tensors = load_file(stacked / "model.safetensors")
    turned = {name: t.mT.contiguous() if t.ndim == 3 else t for name, t in tensors.items()}
    save_file(turned, transposed / "model.safetensors")
    files = set()
    for number, source in enumerate([single, stacked, transposed]):
        out = quantize(source, tmp_path / str(number), "--format", "mlx", "--bits", 4)
        files.add((out / "model.safetensors").read_bytes())
    assert len(files) == 1


def test_llama_cpp_loads_a_kept_prediction_layer(tiny, tmp_path):
    source = tiny("glm_moe_dsa", mtp=True)
    out = quantize(source, tmp_path / "out", *LOSSLESS_GGUF, *FOLDED, "--mtp", "keep")
    stored = gguf_tensors(out)
    assert "blk.2.nextn.eh_proj.weight" in stored
    # The prediction layer shares the head, which must therefore carry no fold.
    norm = read_tensors(source)["model.norm.weight"].astype(mx.float32)
    assert np.array_equal(stored["output_norm.weight"], norm)
    assert_close(llama_logits(out, IDS), transformers_logits(tiny("glm_moe_dsa"), IDS), 1e-3)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_fp8_decodes_as_torch_does(tiny, tmp_path, dtype):
    name = "model.layers.0.mlp.up_proj.weight"
    tensors = load_file(tiny("llama") / "model.safetensors")
    scale = torch.tensor(0.003)
    codes = (tensors[name] / scale).to(dtype)
    logits = []
    for changes in [{name: codes, f"{name}_scale": scale}, {name: codes.float() * scale}]:
        source = shutil.copytree(tiny("llama"), tmp_path / str(len(logits)))
        save_file(tensors | changes, source / "model.safetensors")
        logits.append(our_logits(source, IDS))
    assert_close(*logits, 0)


def test_a_missing_fp8_scale_stops_the_run(tiny, tmp_path):
    source = shutil.copytree(tiny("llama", **FP8), tmp_path / "source")
    tensors = load_file(tiny("llama", **FP8) / "model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight_scale_inv"]
    save_file(tensors, source / "model.safetensors")
    out = tmp_path / "out.gguf"
    done = bitwright("quantize", source, "-o", out, "--bits", 4, status=2)
    assert "model.layers.1.mlp.up_proj.weight is FP8" in done.stderr
    assert not out.exists()
