"""Every family that the program lists generates in every runtime, entered as its users enter it."""

import pytest
from family_cases import CASES, NEWER_LLAMA, WITHOUT_MLX_LM, mlx_options, with_format
from generation import (
    NEW_TOKENS,
    chat_prompt,
    error_from_source,
    llama_server_generation,
    mlx_lm_generation,
    mlx_vlm_generation,
    transformers_generation,
)
from programs import quantize
from tiny_vision import VISION_MODELS
from transformers import AutoTokenizer

# Those that are also published with no tower, under a model_type of their own.
DECODERS = ["qwen3_5", "qwen3_5_moe", "gemma3", "gemma4-sharing", "mistral3-ministral"]
SOURCES = [*CASES, *(f"{name}-alone" for name in DECODERS)]


@pytest.fixture
def source(name, tiny_case):
    if name.endswith("-alone"):
        return tiny_case(name.removesuffix("-alone"), decoder_alone=True)
    return tiny_case(name)


def assert_follows_the_source(generation, source):
    tokenizer = AutoTokenizer.from_pretrained(source)
    assert generation.prompt == chat_prompt(tokenizer)
    assert len(generation.tokens) == NEW_TOKENS or generation.tokens[-1] == tokenizer.eos_token_id
    # Weights of 8 bits and sums in bfloat16 leave 0.01 to 0.05.
    assert error_from_source(generation, source) < 0.08


@pytest.mark.parametrize("name", [name for name in SOURCES if name not in WITHOUT_MLX_LM])
def test_mlx_lm(source, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bits", 8)
    assert_follows_the_source(mlx_lm_generation(out), source)


@pytest.mark.parametrize("name", sorted({*VISION_MODELS, *WITHOUT_MLX_LM}))
def test_mlx_vlm(name, source, tmp_path):
    out = quantize(source, tmp_path / "out", *mlx_options(name), "--bits", 8)
    assert_follows_the_source(mlx_vlm_generation(out), source)


@pytest.mark.parametrize("name", with_format("compressed-tensors", SOURCES))
def test_transformers(source, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "compressed-tensors", "--bits", 8)
    assert_follows_the_source(transformers_generation(out), source)


@pytest.mark.parametrize("name", sorted({*with_format("gguf", SOURCES)} - NEWER_LLAMA))
def test_llama_server(source, tmp_path):
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8)
    assert_follows_the_source(llama_server_generation(out), source)
