"""Qwen4's table of n-grams, stored and configured in the ways that checkpoints have it."""

import json
import re
import shutil

import pytest
import torch
from mlx_vlm_runtime import mlx_vlm_logits
from programs import bitwright, least_memory, peak_of, quantize
from runtimes import assert_close, load_transformers, our_logits, transformers_logits
from safetensors.torch import load_file, save_file
from tiny_models import token_ids

pytestmark = pytest.mark.usefixtures("experts_in_float32")

END_OF_TEXT, END_OF_TURN = 2, 7
IDS = [token % 500 for token in token_ids(48)]
IDS[15], IDS[30] = END_OF_TEXT, END_OF_TURN
FOR_MLX = ("--format", "mlx", "--bits", 8, "--vision", "strip")


@pytest.fixture
def source(tiny_vision, tmp_path):
    return shutil.copytree(tiny_vision("qwen4_exp"), tmp_path / "source")


def rewrite_table(folder, rewrite):
    """`rewrite` turns the whole table into tensors, by their names within its module."""
    file = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    shards = {int(m[1]): name for name in tensors if (m := re.search(r"\.shard_(\d+)\.", name))}
    module = shards[0].removesuffix("shard_0.weight")
    table = torch.cat([tensors.pop(shards[number]) for number in sorted(shards)])
    parts = {module + name: part.clone() for name, part in rewrite(table).items()}
    save_file(tensors | parts, file, {"format": "pt"})


def in_shards(table, *cuts):
    return {f"shard_{i}.weight": part for i, part in enumerate(table.tensor_split(cuts))}


def test_mlx_vlm_ends_ngrams_where_the_model_does_whatever_ends_generation(source, tmp_path):
    settings = {"eos_token_id": [END_OF_TURN, END_OF_TEXT], "top_k": 20}
    (source / "generation_config.json").write_text(json.dumps(settings))
    out = quantize(source, tmp_path / "out", *FOR_MLX)
    assert_close(mlx_vlm_logits(out, IDS), our_logits(source, IDS, out), 2e-3)
    written = json.loads((out / "generation_config.json").read_text())
    assert written == settings | {"eos_token_id": [END_OF_TEXT, END_OF_TURN]}


def test_vllm_gets_one_end_of_text_and_generation_keeps_them_all(tiny_vision, tmp_path):
    source = tiny_vision("qwen4_exp", eos_token_id=[END_OF_TEXT, END_OF_TURN])
    options = ("--format", "compressed-tensors", "--bits", 8)
    out = quantize(source, tmp_path / "out", *options)
    model = load_transformers(out)
    assert model.config.text_config.eos_token_id == END_OF_TEXT
    assert model.generation_config.eos_token_id == [END_OF_TEXT, END_OF_TURN]
    assert "--kv-cache" in bitwright("plan", source, *options, "--kv-cache", "fp8", status=2).stderr


@pytest.mark.parametrize("cuts", [(), (100, 3001), (1500, 3000)])
def test_uneven_shards_reach_mlx_vlm(source, tmp_path, cuts):
    truth = our_logits(source, IDS)
    rewrite_table(source, lambda table: in_shards(table, *cuts))
    assert_close(our_logits(source, IDS), truth, 0)
    out = quantize(source, tmp_path / "out", *FOR_MLX)
    assert_close(mlx_vlm_logits(out, IDS), our_logits(source, IDS, out), 2e-3)


def test_fp8_shards_share_one_scale(source, tmp_path):
    def as_fp8(table):
        return (64 * table).to(torch.float8_e4m3fn)

    floats = shutil.copytree(source, tmp_path / "floats")
    rewrite_table(floats, lambda table: {"weight": as_fp8(table).bfloat16() / 64})
    scale = {"weight_scale": torch.tensor([1 / 64])}
    rewrite_table(source, lambda table: in_shards(as_fp8(table), 2000) | scale)
    assert_close(our_logits(source, IDS), our_logits(floats, IDS), 0)


def test_stored_multipliers_outlive_a_change_of_the_vocabulary(source, tmp_path):
    model = load_transformers(source).bfloat16()
    model.resize_token_embeddings(520, mean_resizing=False)
    model.save_pretrained(source)
    assert_close(our_logits(source, IDS), transformers_logits(source, IDS), 2e-4)
    out = quantize(source, tmp_path / "out", *FOR_MLX)
    assert_close(mlx_vlm_logits(out, IDS), our_logits(source, IDS, out), 2e-3)


@pytest.mark.slow
def test_a_table_and_its_streams_stay_under_a_cap_below_the_table_s_floats(tiny_vision, tmp_path):
    source = tiny_vision("qwen4_exp", ngram_vocab_size_base=500_000, hc_count=8)
    options = ("--format", "gguf", "--bits", 4, "--rounding", "gptq", "--tokens", 1024)
    call = ("quantize", source, "-o", tmp_path / "out", *options, "--effort", "fast")
    cap = least_memory(*call)
    small = ("quantize", tiny_vision("qwen4_exp", hc_count=8), *call[2:])
    assert cap == least_memory(*small)
    assert peak_of(*call, "--memory", cap) <= cap
