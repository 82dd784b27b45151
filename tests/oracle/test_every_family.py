"""Every family of the registry, calibrated, in each format's stock runtime."""

import json
import re
import sys

import pytest
import torch
from family_cases import CASES, NEWER_LLAMA, REFUSED, WITHOUT_MLX_LM, mlx_options, with_format
from mlx_vlm_runtime import mlx_vlm_logits
from programs import BUILD, ROOT, bitwright, bitwright_json, quantize, run
from runtimes import (
    assert_close,
    llama_text_logits,
    mlx_logits,
    needs_newer_llama,
    our_logits,
    passage,
    relative_error,
    transformers_logits,
    usual_error,
)
from tiny_models import token_ids

pytestmark = pytest.mark.usefixtures("experts_in_float32")

FEEDBACK = ("--rounding", "gptq", "--seq-len", 64)
CALIBRATED = (*FEEDBACK, "--tokens", 1024)
FORMATS = ["gguf", "mlx", "compressed-tensors"]


def in_turn(form):
    """`make test` calibrates each case in one format, and `make test-all` in all."""
    turn = CASES[FORMATS.index(form) :: len(FORMATS)]
    cases = [
        name if name in turn else pytest.param(name, marks=pytest.mark.slow)
        for name in with_format(form)
    ]
    return pytest.mark.parametrize("name", cases, indirect=True)


@pytest.fixture(scope="module", params=CASES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def source(name, tiny_case):
    return tiny_case(name)


@pytest.fixture(scope="module")
def truth(source):
    return transformers_logits(source, passage(source)[1])


def usual_kl(logits, truth):
    log_p, log_q = (torch.tensor(x).double().log_softmax(-1) for x in (truth, logits))
    return (log_p.exp() * (log_p - log_q)).sum(-1).median().item()


def assert_beats_plain_rounding(logits, truth, source, out, options):
    plain = quantize(source, out.with_name("plain"), *options)
    assert usual_kl(logits, truth) < usual_kl(our_logits(source, passage(source)[1], plain), truth)


def test_logits_match_transformers(source):
    ids = [token % 500 for token in token_ids(96)]  # none of which stands for a picture
    ids[40] = 2  # which ends a text
    assert_close(our_logits(source, ids), transformers_logits(source, ids), 2e-4)


@pytest.mark.parametrize("name", with_format("gguf"), indirect=True)
def test_llama_cpp_matches_transformers_in_floats_with_scales_folded(name, source, truth, tmp_path):
    out = tmp_path / "out"
    lossless = ("--format", "gguf", "--bits", 8, "--pin", "*=f32", "--no-keep-basis")
    result = bitwright_json("quantize", source, "-o", out, *lossless, *FEEDBACK, "--tokens", 256)
    text, ids = passage(source)
    assert_close(our_logits(source, ids, out), truth, 1e-3)
    assert needs_newer_llama(result) == (name in NEWER_LLAMA)
    assert result["oldest_runtime"] in (out / "README.md").read_text(encoding="utf-8")
    logits = llama_text_logits(out, text, ids, name in NEWER_LLAMA)
    assert relative_error(logits, truth) < 3e-3  # its GELU is a table of float16


@in_turn("gguf")
def test_calibrated_gguf(name, source, truth, tmp_path):
    out, options = tmp_path / "out", ("--format", "gguf", "--bits", 3)
    quantize(source, out, *options, *CALIBRATED)
    text, ids = passage(source)
    logits = llama_text_logits(out, text, ids, name in NEWER_LLAMA)
    assert usual_error(logits, our_logits(source, ids, out)) < 0.06  # it may round activations
    assert_beats_plain_rounding(logits, truth, source, out, options)


@in_turn("mlx")
def test_calibrated_mlx(name, source, truth, tmp_path):
    options = (*mlx_options(name), "--bits", 3)
    out = quantize(source, tmp_path / "out", *options, *CALIBRATED)
    _, ids = passage(source)
    logits = (mlx_vlm_logits if name in WITHOUT_MLX_LM else mlx_logits)(out, ids)
    assert_close(logits, our_logits(source, ids, out), 2e-3)
    assert_beats_plain_rounding(logits, truth, source, out, options)


@in_turn("compressed-tensors")
def test_calibrated_compressed_tensors(source, truth, tmp_path):
    out, options = tmp_path / "out", ("--format", "compressed-tensors", "--bits", 4)
    quantize(source, out, *options, *CALIBRATED)
    _, ids = passage(source)
    logits = transformers_logits(out, ids)
    assert_close(logits, our_logits(source, ids, out), 2e-3)
    assert_beats_plain_rounding(logits, truth, source, out, options)


@pytest.mark.parametrize(("family", "form"), REFUSED)
def test_a_format_that_no_runtime_loads_is_refused(tiny_case, family, form, tmp_path):
    options = ("-o", tmp_path / "out", "--format", form, "--bits", 4)
    done = bitwright("quantize", tiny_case(family), *options, status=2)
    assert REFUSED[family, form] in done.stderr


def test_long_rope_keeps_the_context_that_its_magnitude_needs(tiny_case, tmp_path):
    options = ("-o", tmp_path / "out", "--format", "mlx", "--bits", 8)
    done = bitwright("quantize", tiny_case("phi3", sliding_window=64), *options)
    assert "first 64 tokens\n" in done.stderr
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert config["max_position_embeddings"] == 2048


def test_every_family_of_the_registry_has_a_case(tiny_case):
    tested = set()
    for name in CASES:
        config = json.loads((tiny_case(name) / "config.json").read_text())
        tested |= {config["model_type"], config.get("text_config", config)["model_type"]}
    families = json.loads(run(BUILD / "family_probe").stdout)
    assert {family[key] for family in families for key in ("decoder", "wrapper")} - {""} == tested


def test_the_readme_has_the_registrys_table():
    table = run(sys.executable, ROOT / "scripts" / "family_table.py", BUILD / "family_probe").stdout
    assert table in (ROOT / "README.md").read_text(encoding="utf-8"), "run `make family-table`"


def test_only_families_know_the_names_of_families():
    families = json.loads(run(BUILD / "family_probe").stdout)
    names = {family[key] for family in families for key in ("decoder", "wrapper")} - {""}
    naming = re.compile(f'"({"|".join(names)})"')
    reading = re.compile(r'(text|at|value|mentions)\("model_type"')
    files = {file for file in (ROOT / "src").rglob("*.*") if "family" not in file.parts[-3:]}
    texts = {file.name: re.sub("//.*", "", file.read_text(encoding="utf-8")) for file in files}
    # llama.cpp names its tokenizers after families.
    found = {name for name, text in texts.items() if naming.search(text)}
    assert found == {"pre_tokenizer.cpp", "vocabulary.cpp"}
    # `inspect` shows it.
    assert [name for name, text in texts.items() if reading.search(text)] == ["folder_model.cpp"]
