"""--rotate, in the llama.cpp that has prism.hadamard."""

import json

import pytest
from gguf import GGUFReader
from gguf_files import as_gguf, types_of
from programs import BUILD, NEWER_LLAMA, bitwright, bitwright_json, run
from runtimes import gguf_file, newer_llama_logits, our_logits, passage, usual_error
from uneven_models import edited, with_heavy_columns

TEXT = ("--effort", "fast", "--tokens", 1024, "--seq-len", 64)
FIXED = ("--format", "gguf", "--bits", 4, "--rounding", "gptq", *TEXT)
CASES = {
    "llama": ("llama", {}),
    "tied": ("qwen3", {"tie_word_embeddings": True}),
    "qwen3_moe": ("qwen3_moe", {}),
    "qwen3_next": ("qwen3_next", {}),
    "qwen3_5": ("qwen3_5", {}),
    "qwen3_5_moe": ("qwen3_5_moe", {}),
}


@pytest.fixture
def source(tiny, tmp_path):
    return with_heavy_columns(tiny(), tmp_path / "model")


def rotated_names(file):
    return GGUFReader(file).fields["prism.hadamard.weight_names"].contents()


@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_computes_what_we_do_and_loses_less(case, tiny_case, tmp_path):
    name, options = CASES[case]
    source = with_heavy_columns(tiny_case(name, **options), tmp_path / "model")
    plain = bitwright_json("quantize", source, "-o", tmp_path / "plain", *FIXED)
    out = tmp_path / "out"
    result = bitwright_json("quantize", source, "-o", out, *FIXED, "--rotate")
    assert result["kl"] < 0.85 * plain["kl"]
    names = rotated_names(gguf_file(out))
    assert any("attn_output" in name for name in names)
    assert any("ffn_down" in name for name in names)
    is_tied = "output.weight" not in types_of(gguf_file(out))
    assert ("prism.hadamard.tied_output" in GGUFReader(gguf_file(out)).fields) == is_tied
    ids, logits = newer_llama_logits(out, passage(source)[0])
    ours = our_logits(source, ids, out)
    assert usual_error(logits, ours) < 0.4 * usual_error(ours, our_logits(source, ids))


def test_each_input_takes_the_basis_that_costs_less(source, tmp_path):
    def onto_a_grid(tensors):  # which only the plain basis holds exactly
        for name in ("0.self_attn.k_proj", "0.mlp.up_proj", "1.self_attn.o_proj"):
            weights = tensors[f"model.layers.{name}.weight"]
            weights.copy_(weights.sign() / 32)

    model = edited(source, tmp_path / "on-a-grid", onto_a_grid)
    bitwright("quantize", model, "-o", tmp_path / "out.gguf", *FIXED, "--rotate")
    names = {name.removesuffix(".weight") for name in rotated_names(tmp_path / "out.gguf")}
    assert "blk.1.attn_output" not in names
    assert "blk.0.attn_output" in names
    for layer in (0, 1):
        for readers in (("attn_q", "attn_k", "attn_v"), ("ffn_gate", "ffn_up")):
            assert len({f"blk.{layer}.{reader}" in names for reader in readers}) == 1


def test_every_size_says_what_it_needs_and_meets_its_budget(source, tmp_path):
    out = tmp_path / "out"
    call = ("quantize", source, "-o", out, "--format", "gguf")
    first = bitwright_json(*call, "--bpw", "3.5,5", "--rotate", *TEXT)
    assert "give nonsense" in first["cautions"][-1]
    added = bitwright_json(*call, "--bpw", 4.2, "--add")
    for result, most in zip(added["results"], (3.5, 4.2, 5), strict=True):
        assert "-needs-b11556" in result["file"]
        assert "b11556" in result["oldest_runtime"]
        assert (out / result["file"]).stat().st_size == result["bytes"]
        assert 0.97 * most < result["bpw"] <= most
        assert result["rotated"] == len(rotated_names(out / result["file"]))
    card = (out / "README.md").read_text(encoding="utf-8")
    assert "b11556 or later" in card
    assert "ollama run" not in card


def test_a_rotated_file_is_scored_only_by_a_llama_cpp_that_knows_it(source, tmp_path):
    out = tmp_path / "out.gguf"
    ours = bitwright_json("quantize", source, "-o", out, *FIXED, "--rotate")
    call = ("eval", as_gguf(source), out, "--tokens", 2048, *TEXT[-2:])
    assert "--llama" in bitwright(*call, status=2).stderr
    (theirs,) = bitwright_json(*call, "--llama", NEWER_LLAMA)["results"]
    assert theirs["kl"] == pytest.approx(ours["kl"], rel=0.05)


def test_a_gpu_rotates_as_the_cpu_does(source, tmp_path):
    call = (
        "quantize",
        source,
        "-o",
        tmp_path / "out.gguf",
        *FIXED,
        "--rotate",
        "--force",
        "--json",
    )
    on_gpu = json.loads(run(BUILD / "bitwright_on_mock_gpu", *call, "--device", "cuda").stdout)
    assert on_gpu["kl"] == pytest.approx(json.loads(bitwright(*call).stdout)["kl"], rel=0.15)


def test_what_cannot_be_rotated_is_refused(tiny, tiny_case, source, tmp_path):
    def refusal(model, *options):
        out = tmp_path / "out"
        message = bitwright("quantize", model, "-o", out, "--rotate", *options, status=2).stderr
        assert not out.exists()
        return message

    assert "not granite" in refusal(tiny("granite"), *FIXED)
    assert "not qwen3vl" in refusal(tiny_case("qwen3_vl"), *FIXED)
    assert "--format gguf" in refusal(source, "--format", "mlx", "--bpw", 4)
    assert "--rounding gptq" in refusal(source, "--format", "gguf", "--bits", 4)
    assert "a checkpoint" in refusal(as_gguf(source), "--bpw", 4)
