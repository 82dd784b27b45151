"""A source in MXFP4 keeps its codes, and other sources can be rounded to it."""

import gguf
import numpy as np
import pytest
from programs import bitwright_json, quantize
from runtimes import assert_close, llama_logits, mlx_logits, our_logits, relative_error, usual_error
from safetensors import safe_open
from safetensors.torch import load_file
from test_families import CALIBRATED, FOLDED, IDS
from test_moe_families import gguf_tensors

EXPERTS = "model.layers.1.mlp.experts."
GOALS = {
    "data-free": ("--bits", 4),
    "wider": ("--bits", 8),
    "folded": ("--bits", 4, *FOLDED),
    "budget": ("--bpw", 6, *CALIBRATED),
}


@pytest.fixture(scope="module")
def source(tiny_case):
    return tiny_case("gpt_oss-mxfp4")


@pytest.fixture(scope="module")
def blocks(source):
    """The bytes of the codes and of the exponents, by projection."""
    tensors = load_file(source / "model.safetensors")
    parts = {
        name: [tensors[f"{EXPERTS}{name}_proj_{part}"].numpy() for part in ("blocks", "scales")]
        for name in ("gate_up", "down")
    }
    both = parts.pop("gate_up")
    return parts | {"gate": [x[:, ::2] for x in both], "up": [x[:, 1::2] for x in both]}


@pytest.mark.parametrize("goal", GOALS)
def test_gguf_has_the_sources_codes(source, blocks, goal, tmp_path):
    stored = gguf_tensors(quantize(source, tmp_path / "out.gguf", *GOALS[goal]))
    for name, (pairs, exponents) in blocks.items():
        ours = stored[f"blk.1.ffn_{name}_exps.weight"].reshape(*exponents.shape, 17)
        codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*exponents.shape, 32)
        assert np.array_equal(ours[..., 0], exponents)
        assert np.array_equal(ours[..., 1:], codes[..., :16] | codes[..., 16:] << 4)


@pytest.mark.parametrize("goal", GOALS)
def test_mlx_has_the_sources_bytes(source, blocks, goal, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "mlx", *GOALS[goal])
    with safe_open(out / "model.safetensors", "np") as stored:
        for name, (pairs, exponents) in blocks.items():
            assert stored.get_tensor(f"{EXPERTS}{name}_proj.weight").tobytes() == pairs.tobytes()
            assert np.array_equal(stored.get_tensor(f"{EXPERTS}{name}_proj.scales"), exponents)


def test_a_budget_below_the_source_rounds_its_experts_again(source, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bpw", 3.5, *CALIBRATED)
    assert_close(mlx_logits(out, IDS), our_logits(source, IDS, out), 2e-3)


def test_llama_cpps_preset_has_experts_alone_in_mxfp4(tiny, tmp_path):
    source, out = tiny("qwen3_moe"), tmp_path / "out.gguf"
    result = bitwright_json("quantize", source, "-o", out, "--like", "MXFP4_MOE", *CALIBRATED)
    assert result["preset"] == "MXFP4_MOE"
    for tensor in gguf.GGUFReader(out).tensors:
        expected = {"MXFP4"} if "_exps" in tensor.name else {"Q8_0", "F32"}
        assert tensor.tensor_type.name in expected
    ours = our_logits(source, IDS, out)
    assert usual_error(llama_logits(out, IDS), ours) < 0.03
    assert usual_error(ours, our_logits(source, IDS)) < 0.25


def test_mlx_lm_runs_any_matrix_in_mxfp4(tiny, tmp_path):
    source = tiny("llama")
    options = ("--format", "mlx", "--bits", 8, "--pin", "*=mxfp4", "--pin", "*.o_proj=q8g64")
    out = quantize(source, tmp_path / "out", *options, *CALIBRATED)
    ours = our_logits(source, IDS, out)
    assert_close(mlx_logits(out, IDS), ours, 1e-3)
    assert relative_error(ours, our_logits(source, IDS)) < 0.4
