"""Embedders, classifiers, dynamic rope and prediction layers, in the runtimes that load them."""

import json
import shutil

import mlx.core as mx
import mlx_lm
import numpy as np
import pytest
import torch
import transformers
from gguf import GGUFReader
from programs import bitwright, quantize
from runtimes import (
    assert_close,
    gguf_file,
    llama_logits,
    load_transformers,
    mlx_logits,
    relative_error,
    source_tokens,
    transformers_logits,
)
from safetensors.torch import load_file, save_file
from servers import llama_server
from tiny_models import edit_config, randomize, token_ids
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

IDS = token_ids()
TEXT = "A short sentence"
CALIBRATED = ("--rounding", "gptq", "--tokens", 256, "--seq-len", 64)
GGUF = ("--format", "gguf", "--bits", 8)
FOLDERS = ["mlx", "compressed-tensors"]


def refusal(source, *arguments):
    return bitwright("plan", source, "--bits", 8, *arguments, status=2).stderr


def as_class(base, folder, kind, **settings):
    """Random weights of another class, with the sizes and the tokenizer of `base`."""
    shutil.copytree(base, folder)
    model = kind.from_config(AutoConfig.from_pretrained(base, **settings)).to(torch.bfloat16)
    randomize(model, 0)
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def first_output(folder, kind, ids):
    return load_transformers(folder, kind)(torch.tensor([ids]), use_cache=False)[0][0].numpy()


def add_modules(folder, pooling, *kinds):
    paths = {"Transformer": ""} | {k: f"{n}_{k}" for n, k in enumerate(["Pooling", *kinds], 1)}
    listed = [{"path": p, "type": f"sentence_transformers.models.{k}"} for k, p in paths.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def llama_vector(out):
    with llama_server(gguf_file(out), "--embeddings") as ask:
        return np.array(ask("v1/embeddings", input=TEXT)["data"][0]["embedding"])


def numbers_in(config):
    for key, value in config.items():
        if isinstance(value, dict):
            yield from numbers_in(value)
        elif type(value) in (int, float):
            yield key, value


@pytest.mark.parametrize("target", FOLDERS)
@pytest.mark.parametrize("name", ["gemma3", "granite"])
def test_numbers_in_a_config_keep_their_type(tiny, tiny_vision, tmp_path, name, target):
    linear = {"rope_type": "linear", "factor": 2}
    source = (
        tiny_vision(name) if name == "gemma3" else tiny(name, rope_theta=5000, rope_scaling=linear)
    )
    out = quantize(source, tmp_path / "out", "--format", target, "--bits", 8)
    before, after = (json.loads((f / "config.json").read_text()) for f in (source, out))
    types = {(key, value): type(value) for key, value in numbers_in(before)}
    assert all(types.get(pair, type(pair[1])) is type(pair[1]) for pair in numbers_in(after))
    AutoConfig.from_pretrained(out)


@pytest.mark.parametrize(
    ("family", "pooling", "pool"),
    [
        ("qwen3", {"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ("llama", {"pooling_mode": "mean"}, lambda states: states.mean(0)),
        ("qwen2", {"pooling_mode": ["cls"]}, lambda states: states[0]),
    ],
)
def test_llama_cpp_pools_an_embedder_as_its_modules_say(tiny, tmp_path, family, pooling, pool):
    source = add_modules(as_class(tiny(family), tmp_path / "in", AutoModel), pooling, "Normalize")
    truth = pool(first_output(source, AutoModel, source_tokens(source, TEXT)))
    out = quantize(source, tmp_path / "out", *GGUF, *CALIBRATED)
    assert relative_error(llama_vector(out), truth / np.linalg.norm(truth)) < 0.04


def test_no_fold_changes_the_states_of_an_embedder_with_a_head(tiny, tmp_path):
    def keeps_final_norm(source, out):
        goal = ("--format", "gguf", "--bits", 4, *CALIBRATED, "--no-keep-basis")
        tensors = GGUFReader(gguf_file(quantize(source, out, *goal))).tensors
        (norm,) = [tensor.data for tensor in tensors if tensor.name == "output_norm.weight"]
        stored = load_file(source / "model.safetensors")["model.norm.weight"]
        return np.array_equal(norm, stored.float())

    embedder = add_modules(shutil.copytree(tiny(), tmp_path / "in"), {"pooling_mode": "lasttoken"})
    assert keeps_final_norm(embedder, tmp_path / "embedder")
    assert not keeps_final_norm(tiny(), tmp_path / "generator")


@pytest.mark.parametrize(
    ("pooling", "kinds", "cause"),
    [
        ({"pooling_mode_lasttoken": True}, ["Dense"], '"Dense" module'),
        ({"pooling_mode_weightedmean_tokens": True}, [], "pooling by weightedmean"),
        ({"pooling_mode": ["cls", "mean"]}, [], "pooling by cls and mean"),
    ],
)
def test_a_step_that_llama_cpp_lacks_is_refused(tiny, tmp_path, pooling, kinds, cause):
    source = add_modules(shutil.copytree(tiny(), tmp_path / "in"), pooling, *kinds)
    assert cause in refusal(source, "--format", "gguf")


@pytest.mark.parametrize("target", FOLDERS)
def test_a_folder_keeps_an_embedder_s_modules(tiny, tmp_path, target):
    source = as_class(tiny("qwen3"), tmp_path / "in", AutoModel)
    add_modules(source, {"pooling_mode": "max"}, "Dense", "Normalize")
    (source / "2_Dense").mkdir()
    (source / "2_Dense/config.json").write_text('{"in_features": 256, "out_features": 8}')
    save_file({"linear.weight": torch.randn(8, 256)}, source / "2_Dense/model.safetensors")
    out = quantize(source, tmp_path / "out", "--format", target, "--bits", 8)
    for file in [source / "modules.json", *source.glob("*/*")]:
        assert (out / file.relative_to(source)).read_bytes() == file.read_bytes()
    if target == "mlx":
        states = np.array(mlx_lm.load(str(out))[0].model(mx.array([IDS]))[0].astype(mx.float32))
    else:
        states = first_output(out, AutoModel, IDS)
    assert relative_error(states, first_output(source, AutoModel, IDS)) < 0.04


@pytest.mark.parametrize(
    ("family", "task", "settings"),
    [
        ("llama", "Sequence", {"num_labels": 1}),
        ("qwen2", "Sequence", {"num_labels": 5, "tie_word_embeddings": True}),
        ("qwen3", "Token", {"num_labels": 3}),
    ],
)
def test_transformers_loads_a_classifier(tiny, tmp_path, family, task, settings):
    kind = getattr(transformers, f"AutoModelFor{task}Classification")
    source = as_class(tiny(family), tmp_path / "in", kind, **settings)
    goal = ("--format", "compressed-tensors", "--bits", 8, *CALIBRATED)
    out = quantize(source, tmp_path / "out", *goal)
    assert "model.layers.0.mlp.up_proj.weight_packed" in load_file(out / "model.safetensors")
    assert relative_error(first_output(out, kind, IDS), first_output(source, kind, IDS)) < 0.1
    assert "classifier" in refusal(source, "--format", "mlx")


def test_a_classifier_stays_one_without_its_tower(tiny_vision, tmp_path):
    kind = AutoModelForSequenceClassification
    labels = {0: "no", 1: "maybe", 2: "yes"}
    source = as_class(tiny_vision("gemma3"), tmp_path / "in", kind, id2label=labels)
    goal = ("--format", "compressed-tensors", "--bits", 16, "--vision", "strip")
    out = quantize(source, tmp_path / "out", *goal)
    config = AutoConfig.from_pretrained(out)
    assert (config.architectures, config.id2label) == (
        ["Gemma3TextForSequenceClassification"],
        labels,
    )
    assert_close(first_output(out, kind, IDS), first_output(source, kind, IDS), 1e-3)


def test_a_reward_head_of_two_layers_is_kept_for_vllm(tiny, tmp_path):
    source = shutil.copytree(tiny("qwen2"), tmp_path / "in")
    shapes = {"0.weight": (256, 256), "0.bias": (256,), "2.weight": (1, 256), "2.bias": (1,)}
    head = {f"score.{name}": torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    tensors = {name: t.clone() for name, t in load_file(source / "model.safetensors").items()}
    save_file(tensors | head, source / "model.safetensors")
    edit_config(source, architectures=["Qwen2ForRewardModel"])
    out = quantize(source, tmp_path / "out", "--format", "compressed-tensors", "--bits", 8)
    written = load_file(out / "model.safetensors")
    assert all(torch.equal(written[name], tensor) for name, tensor in head.items())
    assert "two layers" in refusal(
        source, "--format", "compressed-tensors", "--runtime", "transformers"
    )


def test_llama_cpp_ranks_with_a_qwen3_classifier(tiny, tmp_path):
    kind = AutoModelForSequenceClassification
    source = as_class(tiny("qwen3"), tmp_path / "in", kind, num_labels=4)
    scores = np.exp(first_output(source, kind, source_tokens(source, TEXT)))
    out = quantize(source, tmp_path / "out", *GGUF)
    with llama_server(gguf_file(out), "--embeddings") as ask:
        (reply,) = ask("embeddings", content=TEXT, embd_normalize=-1)
    assert_close(reply["embedding"][0][:4], scores / scores.sum(), 0.01)


@pytest.mark.parametrize(
    ("family", "task", "settings", "cause"),
    [
        ("llama", "Sequence", {}, "llama does not support a classifier"),
        ("qwen3", "Sequence", {"num_labels": 1}, "softmax"),
        ("qwen3", "Sequence", {"problem_type": "multi_label_classification"}, "softmax"),
        ("qwen3", "Token", {}, "a score for each token"),
    ],
)
def test_a_head_that_llama_cpp_would_run_wrongly_is_refused(
    tiny, tmp_path, family, task, settings, cause
):
    kind = getattr(transformers, f"AutoModelFor{task}Classification")
    assert cause in refusal(
        as_class(tiny(family), tmp_path / "in", kind, **settings), "--format", "gguf"
    )


@pytest.mark.parametrize(
    ("family", "target", "beyond"),
    [
        *[
            (name, "mlx", True)
            for name in ("llama", "mistral", "qwen2", "qwen3", "granite", "granitemoe")
        ],
        ("qwen3_moe", "mlx", False),
        ("llama", "compressed-tensors", True),
        ("llama", "gguf", False),
    ],
)
def test_dynamic_rope_is_followed_as_far_as_the_runtime_can(tiny, tmp_path, family, target, beyond):
    source = shutil.copytree(tiny(family), tmp_path / "in")
    edit_config(source, max_position_embeddings=64, rope_scaling={"type": "dynamic", "factor": 4.0})
    out = tmp_path / "out"
    done = bitwright("quantize", source, "-o", out, "--format", target, "--bits", 16)
    assert ("only for the first 64 tokens" in done.stderr) != beyond
    ids = IDS if beyond else IDS[:64]
    logits = {"gguf": llama_logits, "mlx": mlx_logits}.get(target, transformers_logits)(out, ids)
    assert relative_error(logits, transformers_logits(source, ids)) < 0.01


def test_a_budget_for_vllm_offers_experts_one_scale_a_row_only_if_named(tiny, tmp_path):
    def offered(name, *arguments):
        goal = ("--format", "compressed-tensors", "--bpw", 8, "--tokens", 128, "--seq-len", 64)
        bitwright("plan", tiny("qwen3_moe"), *goal, "-o", tmp_path / f"{name}.json", *arguments)
        units = json.loads((tmp_path / f"{name}.costs.json").read_text())["units"]
        experts = [unit for unit in units if unit["name"].startswith("experts::")]
        return {option["type"] for unit in experts for option in unit["options"]}

    usual = offered("usual")
    assert "int4g128" in usual
    assert not usual & {"int4", "int8"}
    assert offered("named", "--types", "int4,int8") == {"int4", "int8"}


def with_prediction_layers(base, folder, count):
    shutil.copytree(base, folder)
    tensors = {name: t.clone() for name, t in load_file(base / "model.safetensors").items()}
    last = "model.language_model.layers.1."
    for name in [name for name in tensors if last in name]:
        for index in range(count):
            tensors[name.replace(last, f"mtp.layers.{index}.")] = tensors[name].flip(0)
    torch.manual_seed(0)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        tensors[f"mtp.{norm}.weight"] = torch.rand(256).bfloat16()
    tensors["mtp.fc.weight"] = torch.randn(256, 512).bfloat16() / 20
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return tensors


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe"])
def test_llama_cpp_drafts_with_qwen_s_prediction_layer(tiny_vision, tmp_path, name):
    source = tmp_path / "in"
    stored = with_prediction_layers(tiny_vision(name), source, 1)
    goal = (*GGUF, "--vision", "strip")
    kept = tmp_path / "kept"
    assert "Ollama" in bitwright("quantize", source, "-o", kept, *goal).stderr
    written = {tensor.name: tensor.data for tensor in GGUFReader(gguf_file(kept)).tensors}
    for ours, theirs in [
        ("enorm", "pre_fc_norm_embedding"),
        ("hnorm", "pre_fc_norm_hidden"),
        ("shared_head_norm", "norm"),
    ]:
        assert_close(
            written[f"blk.2.nextn.{ours}.weight"], stored[f"mtp.{theirs}.weight"].float() + 1, 0
        )
    stripped = quantize(source, tmp_path / "stripped", *goal, "--mtp", "strip")
    assert_close(llama_logits(kept, IDS), llama_logits(stripped, IDS), 1e-4)
    with llama_server(gguf_file(kept), "--spec-type", "draft-mtp") as ask:
        reply = ask("completion", prompt=IDS[:8], n_predict=8, grammar="root ::= [a-z]{99}")
    assert reply["timings"]["draft_n"] > 0


def test_more_prediction_layers_than_llama_cpp_drafts_with_are_left_out(tiny_vision, tmp_path):
    with_prediction_layers(tiny_vision("qwen3_5"), tmp_path / "in", 2)
    done = bitwright("plan", tmp_path / "in", "--format", "gguf", "--bits", 8)
    assert "left out the multi-token-prediction layers (2 stored)" in done.stderr
    assert "loads only one" in refusal(tmp_path / "in", "--format", "gguf", "--mtp", "keep")
