"""Whole runs on checkpoints and text that make the statistics degenerate."""

import json
import shutil

import pytest
from programs import bitwright, bitwright_json
from safetensors.torch import load_file, save_file

SMALL = {"num_hidden_layers": 1, "intermediate_size": 256}
SHORT = ("--effort", "fast", "--tokens", 256, "--seq-len", 64, "--threads", 1)
GOALS = {
    "gguf": ("--format", "gguf", "--bpw", 6),
    "mlx": ("--format", "mlx", "--bpw", 6),
    "compressed-tensors": ("--format", "compressed-tensors", "--bpw", 9),
}
# Rounding alone leaves these models a KL of about 0.004 at these sizes.
SOUND_KL = 0.02


def scaled(tiny, folder, *edits):
    """A copy in which each (tensor of layer 0, rows, factor) is applied."""
    file = shutil.copytree(tiny(**SMALL), folder) / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    for name, rows, factor in edits:
        tensors[f"model.layers.0.{name}.weight"][rows] *= factor
    save_file(tensors, file)
    return folder


@pytest.mark.parametrize("goal", GOALS.values(), ids=GOALS)
@pytest.mark.parametrize(
    ("edit", "warning"),
    [
        (("input_layernorm", 5, 1e4), None),
        (("post_attention_layernorm", slice(128), 0), None),
        (("self_attn.v_proj", slice(64), 1e-9), None),
        (("mlp.up_proj", slice(None), 0), "said nothing about model.layers.0.mlp.down_proj"),
    ],
    ids=["loud channel", "dead block", "faint rows", "dead matrix"],
)
def test_odd_channels_leave_a_sound_model(tiny, tmp_path, goal, edit, warning):
    source = scaled(tiny, tmp_path / "source", edit)
    if edit[2] > 1:  # attention saturates, and no gradient foresees where it flips
        goal = (*goal[:2], "--bits", 5, "--rounding", "gptq")
    result = bitwright_json("quantize", source, "-o", tmp_path / "out", *goal, *SHORT)
    assert result["kl"] < SOUND_KL
    assert warning is None or any(warning in text for text in result["warnings"])


@pytest.mark.parametrize("goal", GOALS.values(), ids=GOALS)
def test_inputs_beyond_fp16_are_summed_and_reported(tiny, tmp_path, goal):
    source = scaled(tiny, tmp_path / "source", ("post_attention_layernorm", 5, 1e5))
    result = bitwright_json("quantize", source, "-o", tmp_path / "out", *goal, *SHORT)
    # One channel's sign now decides the output, so a few flips make up the KL.
    assert result["top1"] > 0.9
    assert any("FP16 is unsafe" in text for text in result["warnings"])


def test_a_stream_beyond_fp16_is_reported(tiny, tmp_path):
    source = scaled(tiny, tmp_path / "source", ("mlp.down_proj", 0, 2.0**18))
    result = bitwright_json("quantize", source, "-o", tmp_path / "out", *GOALS["mlx"], *SHORT)
    assert any("outputs of layer 0" in text and "FP16" in text for text in result["warnings"])


def with_loud_sums(tiny, folder):
    """The first 32 inputs of down_proj are one square, so they add up while each stays in range."""
    file = shutil.copytree(tiny(**SMALL), folder) / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    gate, up, down = (
        tensors[f"model.layers.0.mlp.{name}_proj.weight"] for name in ("gate", "up", "down")
    )
    gate[:32] = up[:32] = 40 * gate[0]
    down[:, :32] /= 1e5
    save_file(tensors, file)
    return folder


@pytest.mark.parametrize("score", ["fisher", "relative-mse"])
def test_a_budget_leaves_out_types_whose_sums_would_overflow(tiny, tmp_path, score):
    source, down = with_loud_sums(tiny, tmp_path / "source"), "model.layers.0.mlp.down_proj.weight"
    call = ("quantize", source, "-o", tmp_path / "a.gguf", "--bpw", 5.5, "--score", score, *SHORT)
    result = bitwright_json(*call, "--types", "Q4_K,Q5_K,Q5_1,Q6_K")
    units = json.loads((tmp_path / "a.bitwright.json").read_text())["costs"]["units"]
    menus = {unit["members"][0]: [option["type"] for option in unit["options"]] for unit in units}
    assert menus.pop(down) == ["Q6_K"]
    assert all(len(menu) == 4 for menu in menus.values())
    assert not result["warnings"]
    (warning,) = bitwright_json(*call, "--pin", "*down_proj=Q4_K", "--force")["warnings"]
    assert all(words in warning for words in (down, "Q4_K", "NaN"))


def test_stored_costs_do_not_bring_such_a_type_back(tiny, tmp_path):
    costs, source = tmp_path / "costs.json", with_loud_sums(tiny, tmp_path / "source")
    bitwright(
        "plan", tiny(**SMALL), "--format", "gguf", "--types", "Q4_K,Q6_K", *SHORT, "-o", costs
    )
    call = ("quantize", source, "-o", tmp_path / "a.gguf", "--costs", costs, "--bpw", 5, *SHORT)
    assert bitwright_json(*call)["tensors"]["model.layers.0.mlp.down_proj.weight"] == "Q6_K"


def test_inputs_beyond_float16_fail_a_gguf_in_that_type(tiny, tmp_path):
    edits = ("mlp.up_proj", slice(None), 2.0**17), ("mlp.down_proj", slice(None), 2.0**-7)
    call = ("quantize", scaled(tiny, tmp_path / "source", *edits), "-o", tmp_path / "a.gguf")
    assert "--like BF16" in bitwright(*call, "--like", "F16", *SHORT, status=1).stderr
    assert bitwright_json(*call, "--like", "BF16", *SHORT)["top1"] == 1


@pytest.mark.parametrize("goal", [("--bits", 8), ("--bpw", 6, *SHORT)])
def test_activations_beyond_float16_fail_a_model_that_would_run_in_it(tiny, tmp_path, goal):
    edits = ("mlp.up_proj", slice(None), 256), ("mlp.down_proj", 0, 1024)
    source = scaled(tiny, tmp_path / "source", *edits)
    call = ("quantize", source, "-o", tmp_path / "out", "--format", "mlx", *goal)
    assert "--dtype bfloat16" in bitwright(*call, "--dtype", "float16", status=1).stderr
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("score", ["fisher", "relative-mse"])
def test_a_budget_widens_a_matrix_whose_row_overflows_the_scales(tiny, tmp_path, score):
    """Beside such a row, the gate acts only by its sign, which no gradient shows."""
    source = scaled(tiny, tmp_path / "source", ("mlp.up_proj", 3, 1e8))
    goal = ("--format", "gguf", "--bpw", 9, "--score", score, "--pin", "*.gate_proj=Q8_0")
    result = bitwright_json("quantize", source, "-o", tmp_path / "out", *goal, *SHORT)
    assert result["tensors"]["model.layers.0.mlp.up_proj.weight"] == "bf16"
    assert result["top1"] > 0.9


@pytest.mark.parametrize("text", ["a", "Far fewer tokens than a row is wide."])
def test_a_few_tokens_are_enough_to_finish(tiny, tmp_path, text):
    (tmp_path / "text.txt").write_text(text)
    call = ("quantize", tiny(**SMALL), "-o", tmp_path / "out", *GOALS["gguf"], *SHORT)
    result = bitwright_json(*call, "--calibration", tmp_path / "text.txt")
    assert result["tokens"]["statistics"] < 64
    assert result["kl"] < SOUND_KL


@pytest.mark.parametrize("goal", GOALS.values(), ids=GOALS)
def test_a_budget_is_met_where_few_types_fit_the_widths(tiny, tmp_path, goal):
    source = tiny(num_hidden_layers=1, hidden_size=576, intermediate_size=172)
    result = bitwright_json("quantize", source, "-o", tmp_path / "out", *goal, *SHORT)
    assert result["bpw"] <= goal[-1]
    assert result["kl"] < SOUND_KL


def test_a_row_beyond_the_scales_is_refused_by_name(tiny, tmp_path):
    source = scaled(tiny, tmp_path / "source", ("mlp.up_proj", 3, 1e8))
    done = bitwright("quantize", source, "-o", tmp_path / "out.gguf", "--bits", 2, status=2)
    assert "model.layers.0.mlp.up_proj.weight" in done.stderr
    assert list(tmp_path.iterdir()) == [source]
