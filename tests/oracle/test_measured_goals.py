"""The scores that run the model again, quality targets, and the plan for the KV cache."""

import json
import re

import mlx.core as mx
import mlx_lm
import numpy as np
import pytest
import torch
from mlx_lm.models.cache import QuantizedKVCache, make_prompt_cache
from programs import bitwright, bitwright_json, quantize
from tiny_models import token_ids

SHORT = ("--effort", "fast", "--tokens", 512, "--seq-len", 64)
TWO_WIDTHS = ("--format", "mlx", "--types", "q4g64,q8g64", "--rounding", "nearest")
PLAIN_8 = ("--format", "mlx", "--bits", 8)


def scored(source, folder, score, *options):
    """The option q4g64 of each unit, and the program's messages."""
    plan = folder / f"{score}.json"
    call = ("-o", plan, *TWO_WIDTHS, "--nominal-bits", 5, "--score", score, "--force")
    done = bitwright("plan", source, *call, "--effort", "fast", "--seq-len", 64, *options)
    units = json.loads(plan.with_suffix(".costs.json").read_text())["units"]
    return {unit["members"][0]: unit["options"][0] for unit in units}, done.stderr


def test_the_kl_score_is_the_kl_of_a_file_with_that_unit_rounded(tiny, tmp_path):
    options, messages = scored(tiny(), tmp_path, "kl", "--tokens", 4096)
    assert re.search(r"will take about .*\n(.|\n)*score kl: done", messages)
    for name in ("model.layers.0.self_attn.v_proj", "model.layers.1.mlp.down_proj", "lm_head"):
        alone = ("--format", "mlx", "--bits", 16, "--rounding", "nearest", "--pin", f"{name}=q4g64")
        out = quantize(tiny(), tmp_path / name, *alone)
        (result,) = bitwright_json("eval", tiny(), out, "--seq-len", 64)["results"]
        assert options[f"{name}.weight"]["cost"] == pytest.approx(result["kl"], rel=0.2)


def test_shapley_values_share_out_the_whole_kl_and_follow_the_seed(tiny, tmp_path):
    options, messages = scored(tiny(), tmp_path, "shapley", "--tokens", 2048)
    assert "will take about" in messages
    out = quantize(
        tiny(), tmp_path / "out", "--format", "mlx", "--bits", 4, "--rounding", "nearest"
    )
    (result,) = bitwright_json("eval", tiny(), out, "--seq-len", 64)["results"]
    assert sum(option["cost"] for option in options.values()) == pytest.approx(result["kl"], 0.15)
    assert all(0 < option["cost_error"] < option["cost"] for option in options.values())
    assert scored(tiny(), tmp_path, "shapley", "--tokens", 2048)[0] == options
    assert scored(tiny(), tmp_path, "shapley", "--tokens", 2048, "--seed", 1)[0] != options


def test_greedy_stays_within_the_goal_and_does_no_better_than_exact(tiny):
    call = ("plan", tiny(), *TWO_WIDTHS, "--nominal-bits", 5.5, "--score", "kl", *SHORT)
    greedy, exact = (bitwright_json(*call, "--solver", name) for name in ("greedy", "exact"))
    assert 5.3 < greedy["nominal_bits"] <= 5.5
    assert exact["predicted_kl"] <= greedy["predicted_kl"] < 1.2 * exact["predicted_kl"]


@pytest.mark.parametrize(
    ("goal", "key", "low", "high"),
    [(("--max-kl", 0.01), "kl", 0.008, 0.01), (("--min-ear", 0.97), "ear", 0.97, 0.974)],
)
def test_a_quality_target_holds_for_the_file_that_is_left(tiny, tmp_path, goal, key, low, high):
    out = tmp_path / "out.gguf"
    result = bitwright_json("quantize", tiny(), "-o", out, *goal, *SHORT)
    (seen,) = bitwright_json("eval", tiny(), out, "--seq-len", 64)["results"]
    assert low <= seen[key] == result[key] <= high
    attempts = json.loads(out.with_suffix(".bitwright.json").read_text())["attempts"]
    assert result["roundings"] == len(attempts) <= 3
    passed = [
        a for a in attempts if (a["measured"] <= high if key == "kl" else a["measured"] >= low)
    ]
    assert out.stat().st_size == result["bytes"] == min(attempt["bytes"] for attempt in passed)
    assert {file.name for file in tmp_path.iterdir()} == {"out.gguf", "out.bitwright.json"}


@pytest.mark.parametrize("command", ["quantize", "plan"])
def test_a_target_out_of_reach_fails_with_the_best_figure(tiny, tmp_path, command):
    call = ("-o", tmp_path / "out", "--format", "mlx", "--types", "q2g64,q3g64", "--max-kl", 1e-4)
    message = bitwright(command, tiny(), *call, *SHORT, status=1).stderr
    assert float(re.search(r"the best \w+ a KL of ([\d.]+)", message)[1]) > 0.01
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--format", "mlx", "--max-kl", 0], "above 0"),
        (["--format", "mlx", "--min-ear", 95], "below 1"),
        (["--format", "mlx", "--max-kl", 0.1, "--min-ear", 0.9], "one goal"),
        (["--format", "mlx", "--max-kl", 0.1, "--score", "relative-mse"], "predicts KL"),
        (["--format", "gguf", "--bits", 4, "--kv-bits", 4], "--format mlx"),
        ([*PLAIN_8, "--kv-bits", 1.5], "from 2 to 8"),
        ([*PLAIN_8, "--kv-bits", "nan"], "from 2 to 8"),
    ],
)
def test_refusals(tiny, tmp_path, options, cause):
    assert cause in bitwright("quantize", tiny(), "-o", tmp_path / "o", *options, status=2).stderr


def cache_kl(folder, entries, ids):
    """What mlx-lm loses by these widths, applied as docs/usage.md shows."""
    model, _ = mlx_lm.load(str(folder))
    model.set_dtype(mx.float32)
    cache = make_prompt_cache(model)
    for entry in entries:
        cache[entry["layer_idx"]] = QuantizedKVCache(entry["group_size"], entry["bits"])
    log_p, log_q = (
        torch.tensor(np.array(model(mx.array([ids]), cache=kept))).log_softmax(-1)
        for kept in (make_prompt_cache(model), cache)
    )
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean().item()


def test_the_cache_plan_beats_its_own_widths_in_reverse(tiny, tmp_path):
    source, out = tiny("qwen3", num_hidden_layers=6), tmp_path / "out"
    result = bitwright_json("quantize", source, "-o", out, *PLAIN_8, "--kv-bits", 4.5, *SHORT)
    entries = json.loads((out / "kv_config.json").read_text())
    widths = [entry["bits"] for entry in entries]
    assert [entry["layer_idx"] for entry in entries] == list(range(6))
    assert np.mean(widths) == result["kv_bits"] == 4.5
    kl = cache_kl(out, entries, token_ids(64))
    assert kl == pytest.approx(result["kv_predicted_kl"], rel=0.5)
    reverse = [entry | {"bits": bits} for entry, bits in zip(entries, widths[::-1], strict=True)]
    assert kl < cache_kl(out, reverse, token_ids(64))


@pytest.mark.parametrize("name", ["qwen3_5", "gemma3", "gemma4-sharing"])
def test_only_caches_that_mlx_lm_can_round_are_planned(tiny_vision, tmp_path, name):
    deeper = {"num_hidden_layers": 6, "layer_types": ["sliding_attention", "full_attention"] * 3}
    source = tiny_vision(name, **(deeper if name == "gemma4-sharing" else {}))  # 5 shares 3's
    out = quantize(source, tmp_path / "out", *PLAIN_8, "--kv-bits", 5, *SHORT)
    entries = json.loads((out / "kv_config.json").read_text())
    assert [entry["layer_idx"] for entry in entries] == [1]
    assert 0 < cache_kl(out, entries, token_ids(20)) < 0.05
