"""The Fisher score of each unit against the KL that rounding that unit alone really leaves.

Every gradient is right, or the units behind it would be off: a router's, a norm's after a branch,
and a shared cache's among them. Each token takes all experts, as no gradient foresees a new route.
"""

import json

import pytest
from programs import bitwright
from tiny_vision import VISION_MODELS

TWO_OF_TWO = {"num_local_experts": 2}
# Together with the vision models, these have every mixer and every way to route.
MODELS = {
    "deepseek_v3": {"n_routed_experts": 2, "n_group": 1},
    "gpt_oss": TWO_OF_TWO,
    "granitemoe": TWO_OF_TWO,
    "laguna": {"num_experts": 2},
    "lfm2": {},
    "minimax_m2": TWO_OF_TWO,
    "mixtral": TWO_OF_TWO,
    "nemotron_h": {},
}
OPTIONS = ("--format", "mlx", "--bpw", 12, "--types", "q5g32,bf16", "--rounding", "nearest")
# The score is an expectation, and one rounding of so few rows strays far from it.
ROW_FOR_EACH_HEAD = ("in_proj_a", "in_proj_b", "g_proj")


def costs(source, folder, score, tokens):
    plan = folder / f"{score}.json"
    text = ("--tokens", tokens, "--seq-len", 32)
    bitwright("plan", source, "-o", plan, *OPTIONS, *text, "--score", score)
    units = json.loads(plan.with_suffix(".costs.json").read_text())["units"]
    return {unit["name"]: unit["options"][0]["cost"] for unit in units}


def assert_predicted(source, folder):
    predicted, measured = costs(source, folder, "fisher", 8192), costs(source, folder, "kl", 1024)
    assert sum(predicted.values()) == pytest.approx(sum(measured.values()), rel=0.15)
    for name in [name for name in predicted if name.endswith(ROW_FOR_EACH_HEAD)]:
        assert 1 / 3 < predicted.pop(name) / measured.pop(name) < 3, name
    assert predicted == pytest.approx(measured, rel=0.5)


@pytest.mark.parametrize("name", MODELS)
def test_in_a_text_model(tiny_case, name, tmp_path):
    assert_predicted(tiny_case(name, **MODELS[name]), tmp_path)


@pytest.mark.parametrize(
    "name",
    ["gemma3", "gemma4-experts", "gemma4-sharing", "muse_glimmer", "qwen3_5_moe", "qwen4_exp"],
)
def test_in_a_vision_model(tiny_vision, name, tmp_path):
    routes = {"num_experts_per_tok", "top_k_experts"} & set(VISION_MODELS[name][0])
    parts = {"split_ngram_parts": 2} if name == "qwen4_exp" else {}  # with enough tokens for each
    assert_predicted(tiny_vision(name, **dict.fromkeys(routes, 4), **parts), tmp_path)
