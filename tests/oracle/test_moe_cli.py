"""Mixtures of experts on the command line: the recipe by role, budgets, plans and reports."""

import json
import math
import shutil

import pytest
import torch
from programs import bitwright, bitwright_json, quantize, record
from safetensors.torch import load_file, save_file
from tiny_models import MOE_FAMILIES
from tokenizers import Tokenizer

SHORT = ("--effort", "fast", "--tokens", 256, "--seq-len", 64)
BY_ROLE = ("--recipe", "by-role", "--bits")
EXPERTS = "model.layers.1.mlp.experts"

# snr_mean as published for GLM-5.3, plainly rounded to MLX by the same rules at 4 bits.
PUBLISHED_DECIBELS = {
    "attention@8bit": 45.06,
    "dense_mlp@6bit": 32.97,
    "expert_down@5bit": 26.93,
    "expert_gate_up@4bit": 20.66,
    "shared_expert@6bit": 32.91,
}
FIDELITY_FIELDS = {"n": int, "worst": list} | dict.fromkeys(
    ["cos_mean", "cos_min", "cos_p5", "snr_mean"], float
)
EXPERT_FIELDS = dict.fromkeys(["min_tokens", "rtn_experts", "median_tokens"], int) | dict.fromkeys(
    ["gate_up_gptq", "gate_up_rtn", "down_gptq", "down_rtn", "seconds"], float
)


def report(out, view):
    return bitwright_json("report", out, "--as", view)


def field_types(entry):
    return {key: type(value) for key, value in entry.items()}


def planned(source, format_name, *arguments):
    return bitwright_json("plan", source, "--format", format_name, *arguments)


def test_the_recipe_gives_the_published_fidelity_and_search_adds_to_it(tiny, tmp_path):
    def run(name, *more):
        source = tiny("glm_moe_dsa", fp8=[128, 128])
        out = quantize(source, tmp_path / name, "--format", "mlx", *BY_ROLE, 4, *more)
        assert record(out)["tokens"]["statistics"] == 0
        return report(out, "fidelity")

    nearest, search = run("nearest", "--rounding", "nearest"), run("default")
    assert list(nearest) == list(search) == list(PUBLISHED_DECIBELS)
    assert [entry["n"] for entry in nearest.values()] == [10, 3, 4, 8, 3]
    for key, decibels in PUBLISHED_DECIBELS.items():
        assert field_types(nearest[key]) == FIDELITY_FIELDS
        assert nearest[key]["snr_mean"] == pytest.approx(decibels, abs=0.5), key
        assert search[key]["snr_mean"] >= nearest[key]["snr_mean"] + 0.8, key


def test_fidelity_is_that_of_the_weights_as_mlx_decodes_them(tiny, tmp_path):
    import mlx.core as mx

    source = tiny("qwen3_moe")
    out = quantize(source, tmp_path / "out", "--format", "mlx", *BY_ROLE, 3)
    weights, stored = (
        load_file(source / "model.safetensors"),
        mx.load(str(out / "model.safetensors")),
    )
    cosines, decibels = {}, []
    for layer in range(2):
        module = f"model.layers.{layer}.mlp.switch_mlp.down_proj"
        grid = [stored[f"{module}.{part}"].astype(mx.float32) for part in ("scales", "biases")]
        for expert, rows in enumerate(mx.dequantize(stored[f"{module}.weight"], *grid, 64, 4)):
            name = f"model.layers.{layer}.mlp.experts.{expert}.down_proj.weight"
            w, q = weights[name].double().flatten(), torch.tensor(rows.tolist()).double().flatten()
            cosines[name] = torch.cosine_similarity(w, q, dim=0).item()
            decibels.append(10 * math.log10(w.square().sum() / (w - q).square().sum()))
    entry = report(out, "fidelity")["expert_down@4bit"]
    assert entry["cos_min"] == pytest.approx(min(cosines.values()), abs=2e-5)
    assert entry["snr_mean"] == pytest.approx(sum(decibels) / 8, abs=0.03)
    assert cosines[entry["worst"][0]] == pytest.approx(entry["cos_min"], abs=2e-5)


@pytest.mark.parametrize(
    ("format_name", "bits", "expected"),
    [
        ("mlx", 2, "q2g32 q3g32 q4g64 q6g64 q8g64 bf16"),
        ("mlx", 5, "q5g64 q6g64 q8g64 q6g64 q8g64 bf16"),
        ("mlx", 6, "q6g64 q8g64 q8g64 q6g64 q8g64 bf16"),
        ("gguf", 2, "Q2_K Q3_K Q4_K Q6_K Q8_0 bf16"),
        ("gguf", 4, "Q4_K Q5_K Q6_K Q6_K Q8_0 bf16"),
        ("compressed-tensors", 4, "int4g128 int4g128 int8g128 int8g128 int8g128 bf16"),
    ],
)
def test_the_recipe_has_an_answer_in_each_format(tiny, format_name, bits, expected):
    result = planned(tiny("deepseek_v3"), format_name, *BY_ROLE, bits)
    types = {name.removesuffix(".weight"): codec for name, codec in result["tensors"].items()}
    found = [
        types.get(f"{EXPERTS}.*") or types[f"{EXPERTS}.*.{kind}_proj"] for kind in ("up", "down")
    ]
    modules = ("1.mlp.shared_experts.up_proj", "0.mlp.down_proj", "1.self_attn.o_proj")
    found += [types[f"model.layers.{module}"] for module in modules] + [types["lm_head"]]
    assert " ".join(found).lower() == expected.lower()
    assert not any("fell back" in warning for warning in result["warnings"])


def test_the_recipe_follows_its_base_in_a_dense_model_and_yields_to_pins(tiny):
    types = planned(tiny(), "gguf", *BY_ROLE, 3, "--pin", "*.1.*up_proj=Q8_0")["tensors"]
    modules = ("0.mlp.up_proj", "0.mlp.down_proj", "0.self_attn.v_proj", "1.mlp.up_proj")
    found = [types[f"model.layers.{module}.weight"] for module in modules]
    assert [*found, types["lm_head.weight"]] == ["Q3_K", "Q4_K", "Q4_K", "Q8_0", "Q5_K"]


def test_the_recipe_respects_shapes(tiny):
    result = planned(tiny("qwen3_moe", moe_intermediate_size=96), "gguf", *BY_ROLE, 4)
    assert result["tensors"][f"{EXPERTS}.*.down_proj.weight"] == "Q5_0"
    assert any(f"{EXPERTS}.*.down_proj" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--recipe by-role --bits 8", "from 2 to 6"),
        ("--recipe by-role --bits 1", "from 2 to 6"),
        ("--recipe by-role --bpw 4", "only with --bits"),
        ("--bits 4 --mtp drop", "keep or strip"),
        ("--bits 4 --mtp keep", "--mtp strip"),
        ("--bits 4 --pin *.0.up_proj=q2g32 --pin *.1.up_proj=q8g64", "fuses"),
    ],
)
def test_a_wrong_call_names_its_cause(tiny, arguments, cause):
    call = ("plan", tiny("glm_moe_dsa", mtp=True), "--format", "mlx", *arguments.split())
    assert cause in bitwright(*call, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        ("compressed-tensors", True),
        ("compressed-tensors --mtp strip", False),
        ("gguf", True),
        ("gguf --mtp strip", False),
        ("gguf --mtp KEEP", True),
        ("mlx", False),
    ],
)
def test_prediction_layers_are_kept_or_said_to_be_dropped(tiny, arguments, kept):
    result = planned(tiny("glm_moe_dsa", mtp=True), *arguments.split(), "--bits", 8)
    assert any(".layers.2." in name for name in result["tensors"]) == kept
    assert any("left out the multi-token" in warning for warning in result["warnings"]) != kept
    assert not any("fell back" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("arguments", "width", "expected"),
    [
        ("--scheme W4A16_ASYM", 256, "int4g128"),
        ("--scheme NVFP4A16 --runtime transformers", 256, "int4g128"),
        ("--scheme W4A16", 192, "int4g64"),
        ("--scheme W8A16", 96, "int8g32"),
    ],
)
def test_experts_keep_their_groups_in_a_fallback(tiny, arguments, width, expected):
    source = tiny("qwen3_moe", moe_intermediate_size=width)
    types = planned(source, "compressed-tensors", *arguments.split())["tensors"]
    assert {codec for name, codec in types.items() if ".experts." in name} == {expected}


def test_shared_indexers_need_mlx_vlm(tiny):
    source = tiny("glm_moe_dsa", indexer_types=["full", "shared"])
    call = ("plan", source, "--format", "mlx", *BY_ROLE, 4)
    assert "--runtime mlx-vlm" in bitwright(*call, status=2).stderr
    assert bitwright_json(*call, "--runtime", "mlx-vlm")["bytes"] > 0


def test_windows_stay_within_the_indexers_top_k(tiny):
    source = tiny("glm_moe_dsa")
    goal = ("--bpw", 6, "--types", "q4g64,q8g64", "--effort", "fast", "--tokens", 128)
    default = planned(source, "mlx", *goal)
    assert (default["tokens"]["seq_len"], default["warnings"]) == (128, [])
    done = bitwright("eval", source, source, "--tokens", 128, "--seq-len", 129)
    assert "top-k of 128" in done.stderr


def test_default_tokens_grow_with_sparsity(tiny):
    def tokens(experts, *more):
        shape = {"num_experts": experts, "moe_intermediate_size": 32, "num_hidden_layers": 1}
        goal = ("--bpw", 8, "--types", "q4g32", "--effort", "fast", "--seq-len", 64, *more)
        return planned(tiny("qwen3_moe", **shape), "mlx", *goal)["tokens"]["statistics"]

    assert [tokens(4), tokens(32), tokens(32, "--tokens", 256)] == [4096, 8192, 256]


@pytest.mark.parametrize(
    ("family", "format_name", "bpw"),
    [(family, "gguf", 5) for family in MOE_FAMILIES]
    + [
        ("granitemoe", "mlx", 5),
        ("glm_moe_dsa", "mlx", 5),
        ("deepseek_v3", "compressed-tensors", 7),
    ],
)
def test_a_budget_is_met_and_used(tiny, tmp_path, family, format_name, bpw):
    source, out = tiny(family), tmp_path / "out"
    result = bitwright_json(
        "quantize", source, "-o", out, "--format", format_name, "--bpw", bpw, *SHORT
    )
    assert 0.995 * bpw <= result["bpw"] <= bpw
    assert result["predicted_kl"] > 0
    names = [unit["name"] for unit in record(out)["costs"]["units"]]
    assert len(set(names)) == len(names)
    assert report(out, "experts")["1"]["median_tokens"] > 0
    assert any(key.startswith("expert_down@") for key in report(out, "fidelity"))
    text = ("--tokens", result["tokens"]["check"], "--seq-len", 64)
    (again,) = bitwright_json("eval", source, out, *text)["results"]
    assert again["kl"] == pytest.approx(result["kl"], rel=1e-3)


@pytest.mark.parametrize("score", ["fisher", "relative-mse"])
def test_matrices_that_no_pass_scores_get_fixed_types(tiny, tmp_path, score):
    source, plan = tiny("glm_moe_dsa", mtp=True), tmp_path / "plan.json"
    goal = ("--mtp", "keep", "--bpw", 6, "--types", "Q3_K,Q4_K,Q6_K")
    types = planned(source, "gguf", *goal, "--score", score, *SHORT, "-o", plan)["tensors"]
    assert types["model.layers.0.self_attn.kv_b_proj.weight:key_up"] == "Q8_0"
    assert types["model.layers.2.mlp.experts.*.down_proj.weight"] == "Q4_K"
    assert types["model.layers.2.eh_proj.weight"] == "Q6_K"
    assert (
        planned(source, "gguf", *goal, "--costs", tmp_path / "plan.costs.json")["tensors"] == types
    )


def test_a_calibrated_run_rounds_prediction_layers_without_running_them(tiny, tmp_path):
    goal = ("--format", "gguf", "--mtp", "keep", *BY_ROLE, 4, "--rounding", "gptq")
    out = quantize(tiny("glm_moe_dsa", mtp=True), tmp_path / "out", *goal, *SHORT)
    assert list(report(out, "experts")) == ["1"]
    fidelity = report(out, "fidelity")
    assert (fidelity["mtp_projection@8bit"]["n"], fidelity["expert_down@5bit"]["n"]) == (1, 8)


def test_a_plan_lists_experts_once_and_is_obeyed(tiny, tmp_path):
    source, plan = tiny("qwen3_moe"), tmp_path / "plan.json"
    planned(source, "mlx", "--bits", 4, "--pin", f"{EXPERTS}.2.up_proj=q6g64", "-o", plan)
    edited = json.loads(plan.read_text())
    assert {name: codec for name, codec in edited["tensors"].items() if EXPERTS in name} == {
        f"{EXPERTS}.*.gate_proj.weight": "q4g64",
        f"{EXPERTS}.*.up_proj.weight": "q6g64",
        f"{EXPERTS}.*.down_proj.weight": "q4g64",
    }
    edited["tensors"][f"{EXPERTS}.*.down_proj.weight"] = "q8g32"
    plan.write_text(json.dumps(edited))
    out = quantize(source, tmp_path / "out", "--plan", plan, "--rounding", "nearest")
    assert report(out, "fidelity")["expert_down@8bit"]["n"] == 4
    assert "--rounding gptq" in bitwright("report", out, "--as", "experts", status=2).stderr


def test_error_feedback_beats_plain_rounding_in_the_experts_report(tiny, tmp_path):
    goal = ("--format", "mlx", *BY_ROLE, 4, "--rounding", "gptq")
    out = quantize(tiny("mixtral"), tmp_path / "out", *goal, "--seq-len", 64)
    layers, kept = report(out, "experts"), record(out)
    assert list(layers) == ["0", "1"]
    for entry, sums in zip(layers.values(), kept["experts"], strict=True):
        assert field_types(entry) == EXPERT_FIELDS
        assert sum(sums["tokens"]) == 2 * kept["tokens"]["statistics"]
        for part in ("gate_up", "down"):
            assert 0 < entry[f"{part}_gptq"] < entry[f"{part}_rtn"] < 0.02
            assert 0 < sums["held_out"][part]["shipped"] < sums["held_out"][part]["plain"]
    assert not any("experts saw" in warning for warning in kept["warnings"])


def starve_experts(folder, marker):
    """In layer 0, routes no token to expert 0, and only `marker` to expert 1."""
    tensors = {
        name: value.clone() for name, value in load_file(folder / "model.safetensors").items()
    }
    tensors["model.layers.0.self_attn.o_proj.weight"].zero_()
    tensors["model.layers.0.post_attention_layernorm.weight"].fill_(1)
    table, router = tensors["model.embed_tokens.weight"], tensors["model.layers.0.mlp.gate.weight"]
    table[:, 0], table[:, 1] = 0, 0.1
    table[Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(marker), 0] = 0.2
    router[:2] = 0
    router[:2, 1], router[1, 0] = -10, 7
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    "goal",
    [
        "--format gguf --bpw 5",
        "--format mlx --bpw 5 --score relative-mse",
        "--scheme NVFP4",
    ],
)
def test_an_expert_with_no_tokens_and_one_with_three(tiny, tmp_path, goal):
    source, text = shutil.copytree(tiny("qwen3_moe"), tmp_path / "model"), tmp_path / "text.txt"
    starve_experts(source, "~")
    text.write_text("a~b~c~ " + " ".join(f"The keeper lit lamp {n}." for n in range(60)))
    out = quantize(source, tmp_path / "out", *goal.split(), *SHORT, "--calibration", text)
    kept = record(out)
    assert kept["experts"][0]["tokens"][:2] == [0, 3]
    assert report(out, "experts")["0"]["min_tokens"] == 0
    assert math.isfinite(kept["evaluation"]["kl"])
    assert any("--tokens" in warning and "saw none" in warning for warning in kept["warnings"])
    for kind in ("gate", "up", "down"):
        roles = [f"0.expert.{expert}.{kind}" for expert in range(4)]
        experts = [tensor for tensor in kept["tensors"] if tensor["role"] in roles]
        assert len({tensor["type"] for tensor in experts}) == 1
        errors = [tensor["error_energy"] for tensor in experts]
        assert max(errors[:2]) < 1.5 * max(errors[2:])
