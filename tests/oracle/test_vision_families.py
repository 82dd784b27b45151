"""Every vision family on a tiny checkpoint, with its tower kept, in 8 bits and stripped."""

import json

import numpy as np
import pytest
import torch
from family_cases import NEWER_LLAMA, WITHOUT_MLX_LM, with_format
from mlx_vlm_runtime import mlx_vlm_logits
from programs import ROOT, bitwright, bitwright_json, quantize
from runtimes import (
    assert_close,
    llama_picture,
    llama_text_logits,
    llama_tokens,
    load_transformers,
    mlx_logits,
    needs_newer_llama,
    our_logits,
    passage,
    relative_error,
    source_tokens,
    transformers_logits,
    usual_error,
)
from tiny_models import token_ids
from tiny_tokenizers import MIXED_TEXT
from tiny_vision import IMAGE_TOKEN, PICTURE, VISION_MODELS, family_of, picture_inputs

pytestmark = pytest.mark.usefixtures("experts_in_float32")

IDS = [token % 500 for token in token_ids(96)]  # none of which stands for a picture
LOSSLESS = ("--bits", 8, "--pin", "*=f32")
FOLDED = ("--rounding", "gptq", "--tokens", 512, "--seq-len", 64, "--no-keep-basis")
WITH_GGUF = pytest.mark.parametrize("name", with_format("gguf", VISION_MODELS), indirect=True)
FLOAT_TOWERS = {"gemma3", "gemma4_unified", "muse_glimmer"}  # in compressed-tensors
TOWERS = {"keep": 0.003, "int8": 0.03}  # the error that each may leave in a picture's features


@pytest.fixture(scope="module", params=VISION_MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def source(name, tiny_vision):
    return tiny_vision(name)


@pytest.fixture(scope="module")
def original(source):
    return load_transformers(source)


@torch.no_grad()
def logits_of(model, ids, **picture):
    is_picture = (torch.tensor([ids]) == IMAGE_TOKEN).int()
    if picture and model.config.model_type.startswith("qwen"):
        picture["mm_token_type_ids"] = is_picture
    if picture and model.config.model_type == "gemma3":  # whose picture's tokens all see each other
        picture["token_type_ids"] = is_picture
    return model(input_ids=torch.tensor([ids]), use_cache=False, **picture).logits[0].numpy()


@pytest.fixture(scope="module")
def truth(original):
    return logits_of(original, IDS)


@torch.no_grad()
def features_of(model, name):
    """[tokens, width]. What deeper layers get of the picture lies beside the rest."""
    output = model.model.get_image_features(**picture_inputs(name)[0], return_dict=True)
    deeper = [
        layer[0] if isinstance(layer, tuple | list) else layer
        for layer in output.get("deepstack_features") or []
    ]
    return torch.cat([output.pooler_output[0], *deeper], -1).numpy()


@WITH_GGUF
def test_llama_cpp_runs_the_stripped_model(source, tmp_path):
    out = tmp_path / "out.gguf"
    result = bitwright_json("quantize", source, "-o", out, *LOSSLESS, "--vision", "strip")
    assert not list(tmp_path.glob("mmproj*"))
    text, ids = passage(source)
    logits = llama_text_logits(out, text, ids, needs_newer_llama(result))
    assert relative_error(logits, our_logits(source, ids)) < 3e-3


@pytest.mark.parametrize("name", ["gemma3", "gemma4-sharing"])
def test_llama_cpp_tokenizes_as_gemma(name, tiny_vision, tmp_path):
    source, out = tiny_vision(name), tmp_path / "out.gguf"
    result = bitwright_json("quantize", source, "-o", out, "--bits", 8, "--vision", "strip")
    assert result["warnings"] == []
    # Gemma's own vocabulary has no token that joins a line end to other text, as this one has.
    prose = (ROOT / "corpus" / "prose.txt").read_text(encoding="utf-8")[:2000]
    text = (MIXED_TEXT + prose).replace("\n", " ")
    assert llama_tokens(out, text) == source_tokens(source, text)


@pytest.mark.parametrize("vision", TOWERS)
@WITH_GGUF
def test_llama_cpp_sees_the_picture_as_transformers(name, source, original, vision, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "gguf", "--bits", 8, "--vision", vision)
    expected = features_of(original, name)
    found = llama_picture(out, PICTURE, name in NEWER_LLAMA).reshape(-1, expected.shape[1])
    if name == "muse_glimmer":  # whose decoder norms every input
        found /= np.sqrt(np.square(found).mean(1, keepdims=True))
    if family_of(name) == "mistral3":  # each row of the picture but the last ends in [IMG_BREAK]
        row_break = original.get_input_embeddings().weight[IMAGE_TOKEN - 1].detach().numpy()
        expected = np.insert(expected, [3, 6], row_break, axis=0)
    if family_of(name) == "gemma4":  # this llama.cpp has the last norm after the projection
        expected /= np.sqrt(np.square(expected).mean(1, keepdims=True))
    assert found.shape == expected.shape
    assert relative_error(found, expected) < TOWERS[vision]


def test_mlx_runs_the_stripped_model(name, source, truth, tmp_path):
    options = ("--format", "mlx", "--bits", 6, "--pin", "*.o_proj=q8g32", "--vision", "strip")
    out = quantize(source, tmp_path / "out", *options, *FOLDED)
    logits = (mlx_vlm_logits if name.startswith("qwen4") else mlx_logits)(out, IDS)
    assert_close(logits, our_logits(source, IDS, out), 2e-3)
    assert usual_error(logits, truth) < 0.15
    assert not list(out.glob("*processor*"))


@pytest.mark.parametrize("vision", [pytest.param("keep", marks=pytest.mark.slow), "int8"])
def test_mlx_vlm_runs_text_and_pictures(name, source, original, vision, tmp_path):
    options = ("--format", "mlx", "--bits", 16, "--pin", "*embed_tokens=q8g32", "--vision", vision)
    out = quantize(source, tmp_path / "out", *options)
    ours = our_logits(source, IDS, out)
    assert_close(mlx_vlm_logits(out, IDS), ours, 2e-3)
    if name not in WITHOUT_MLX_LM:
        assert_close(mlx_logits(out, IDS), ours, 2e-3)

    picture, count = picture_inputs(name)
    ids = [*IDS[:4], 509, *[IMAGE_TOKEN] * count, *IDS[4:10]]
    expected = logits_of(original, ids, **picture)
    assert relative_error(mlx_vlm_logits(out, ids, **picture), expected) < 0.05
    for file in source.glob("*processor*"):
        assert (out / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("vision", TOWERS)
def test_transformers_runs_the_compressed_model(name, source, original, truth, vision, tmp_path):
    options = ("--format", "compressed-tensors", "--bits", 8, "--pin", "*.o_proj=int4g32")
    out = quantize(source, tmp_path / "out", *options, "--vision", vision)
    model = load_transformers(out)
    logits = logits_of(model, IDS)
    assert_close(logits, our_logits(source, IDS, out), 2e-3)
    assert relative_error(logits, truth) < 0.3
    error = relative_error(features_of(model, name), features_of(original, name))
    assert error < TOWERS[vision]
    assert (error > 0) == (vision == "int8" and name not in FLOAT_TOWERS)


def test_transformers_runs_the_stripped_model_and_so_do_we(name, source, truth, tmp_path):
    options = ("--format", "compressed-tensors", "--vision", "strip")
    if name == "muse_glimmer":
        done = bitwright("quantize", source, "-o", tmp_path, *options, "--bits", 16, status=2)
        assert "transformers has no class" in done.stderr
        return
    done = bitwright("quantize", source, "-o", tmp_path / "text", *options, "--bits", 16)
    config = json.loads((tmp_path / "text" / "config.json").read_text())
    assert "text_config" not in config
    assert config["architectures"][0] in done.stderr
    assert "dropped vision_config" in done.stderr
    assert f'set model_type to "{config["model_type"]}"' in done.stderr
    assert_close(transformers_logits(tmp_path / "text", IDS), truth, 1e-5)

    # That is the family's text-only form, which serves as a source too.
    out = quantize(tmp_path / "text", tmp_path / "out", *options[:2], "--bits", 8)
    assert_close(transformers_logits(out, IDS), our_logits(tmp_path / "text", IDS, out), 2e-3)
