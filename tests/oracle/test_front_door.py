"""Every family that the program lists generates in every runtime, entered as its users enter it."""

import json
import re

import pytest
import test_families
import test_moe_families
from generation import (
    NEW_TOKENS,
    chat_prompt,
    error_from_source,
    llama_server_generation,
    mlx_lm_generation,
    mlx_vlm_generation,
    transformers_generation,
)
from programs import bitwright, quantize
from tiny_models import FAMILIES, MOE_FAMILIES
from tiny_vision import VISION_MODELS, family_of
from transformers import CONFIG_MAPPING, AutoConfig, AutoTokenizer

# Those that are also published with no tower, under a model_type of their own.
DECODERS = ["qwen3_5", "qwen3_5_moe", "gemma3", "gemma4-sharing", "mistral3-ministral"]
SOURCES = [*FAMILIES, *MOE_FAMILIES, *VISION_MODELS, *(f"{name}-alone" for name in DECODERS)]


@pytest.fixture
def source(name, tiny, tiny_vision):
    if name.endswith("-alone"):
        return tiny_vision(name.removesuffix("-alone"), decoder_alone=True)
    return tiny_vision(name) if name in VISION_MODELS else tiny(name)


def assert_follows_the_source(generation, source):
    assert generation.prompt == chat_prompt(AutoTokenizer.from_pretrained(source))
    assert len(generation.tokens) == NEW_TOKENS
    # Weights of 8 bits and sums in bfloat16 leave 0.01 to 0.05.
    assert error_from_source(generation, source) < 0.08


def test_every_family_of_the_program_has_cases(tiny_vision, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "config.json").write_text(json.dumps({"model_type": "unheard_of"}))
    refusal = bitwright("quantize", source, "-o", tmp_path / "out.gguf", "--bits", 4, status=2)
    words = re.findall(r"[\w-]+", refusal.stderr.split("unheard_of")[-1])
    listed = {word for word in words if word in CONFIG_MAPPING}

    cases = {case.family for case in [*test_families.CASES, *test_moe_families.CASES]}
    wrappers = {family_of(name) for name in VISION_MODELS}
    configs = [AutoConfig.from_pretrained(tiny_vision(name)) for name in VISION_MODELS]
    decoders = {config.text_config.model_type for config in configs}
    assert cases | wrappers <= listed <= cases | wrappers | decoders


@pytest.mark.parametrize("name", [name for name in SOURCES if name != "idefics3"])
def test_mlx_lm(source, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bits", 8)
    assert_follows_the_source(mlx_lm_generation(out), source)


@pytest.mark.parametrize("name", VISION_MODELS)
def test_mlx_vlm(source, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bits", 8)
    assert_follows_the_source(mlx_vlm_generation(out), source)


@pytest.mark.parametrize("name", SOURCES)
def test_transformers(source, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "compressed-tensors", "--bits", 8)
    assert_follows_the_source(transformers_generation(out), source)


@pytest.mark.parametrize("name", SOURCES)
def test_llama_server(source, tmp_path):
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8)
    assert_follows_the_source(llama_server_generation(out), source)
