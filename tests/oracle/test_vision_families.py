"""Every vision family on a tiny checkpoint, with its tower kept, in 8 bits and stripped."""

import json

import numpy as np
import pytest
import torch
from mlx_vlm_runtime import mlx_vlm_logits
from programs import ROOT, bitwright, bitwright_json, llama_tool, quantize
from runtimes import (
    assert_close,
    llama_logits,
    llama_picture,
    llama_tokens,
    load_transformers,
    mlx_logits,
    our_logits,
    relative_error,
    source_tokens,
    transformers_logits,
)
from tiny_models import token_ids
from tiny_tokenizers import MIXED_TEXT
from tiny_vision import IMAGE_TOKEN, PICTURE, VISION_MODELS, family_of, picture_inputs

pytestmark = pytest.mark.usefixtures("experts_in_float32")

IDS = [token % 500 for token in token_ids(96)]  # none of which stands for a picture
FOLDED = ("--rounding", "gptq", "--tokens", 512, "--seq-len", 64, "--no-keep-basis")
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
    if "image_grid_thw" in picture:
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


def test_logits_match_transformers(source, truth):
    assert_close(our_logits(source, IDS), truth, 2e-4)


def test_folds_leave_the_logits_in_llama_cpp(source, truth, tmp_path):
    lossless = ("--format", "gguf", "--bits", 8, "--pin", "*=f32")
    out = quantize(source, tmp_path / "out", *lossless, *FOLDED)
    assert_close(our_logits(source, IDS, out), truth, 1e-3)
    assert relative_error(llama_logits(out, IDS), truth) < 2e-3  # its GELU is a table of float16


@pytest.mark.parametrize("vision", ["int8", "strip"])
def test_llama_cpp_runs_the_decoder_as_we_decode_it(source, truth, vision, tmp_path):
    out = quantize(source, tmp_path / "out.gguf", "--bits", 6, "--vision", vision)
    assert (tmp_path / "mmproj-out.gguf").exists() == (vision != "strip")
    assert relative_error(llama_logits(out, IDS), truth) < 0.3
    # llama.cpp rounds the inputs of experts and of matrices with few rows, unless they are float.
    llama_tool("quantize", "--allow-requantize", out, tmp_path / "decoded.gguf", "F32")
    logits = llama_logits(tmp_path / "decoded.gguf", IDS)
    assert relative_error(logits, our_logits(source, IDS, out)) < 2e-3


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
def test_llama_cpp_sees_the_picture_as_transformers(name, source, original, vision, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "gguf", "--bits", 8, "--vision", vision)
    expected = features_of(original, name)
    found = llama_picture(out, PICTURE).reshape(-1, expected.shape[1])
    if family_of(name) == "mistral3":  # each row of the picture but the last ends in [IMG_BREAK]
        row_break = original.get_input_embeddings().weight[IMAGE_TOKEN - 1].detach().numpy()
        expected = np.insert(expected, [3, 6], row_break, axis=0)
    if family_of(name) == "gemma4":  # this llama.cpp has the last norm after the projection
        expected /= np.sqrt(np.square(expected).mean(1, keepdims=True))
    assert found.shape == expected.shape
    assert relative_error(found, expected) < TOWERS[vision]


def test_mlx_lm_runs_the_stripped_model(source, truth, tmp_path):
    options = ("--format", "mlx", "--bits", 6, "--pin", "*.o_proj=q8g32", "--vision", "strip")
    out = quantize(source, tmp_path / "out", *options, *FOLDED)
    logits = mlx_logits(out, IDS)
    assert_close(logits, our_logits(source, IDS, out), 2e-3)
    assert relative_error(logits, truth) < 0.2
    assert not list(out.glob("*processor*"))


@pytest.mark.parametrize("vision", TOWERS)
def test_mlx_vlm_runs_text_and_pictures(name, source, original, vision, tmp_path):
    options = ("--format", "mlx", "--bits", 16, "--pin", "*embed_tokens=q8g32", "--vision", vision)
    out = quantize(source, tmp_path / "out", *options)
    ours = our_logits(source, IDS, out)
    assert_close(mlx_vlm_logits(out, IDS), ours, 2e-3)
    if name != "idefics3":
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
    assert (error > 0) == (vision == "int8" and name != "gemma3")


def test_transformers_runs_the_stripped_model_and_so_do_we(source, truth, tmp_path):
    options = ("--format", "compressed-tensors", "--vision", "strip")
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
