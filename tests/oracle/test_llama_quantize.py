"""llama-quantize's flags and files, held against llama-quantize itself."""

import struct

import pytest
from gguf_files import PROSE, as_gguf, imatrix_of, stock, tensors_of, types_of
from programs import bitwright, bitwright_json, quantize

FLAGS = {
    "first match": ["--tensor-type", r"blk\.1\.ffn=q2_k", "--tensor-type", "FFN_(up|down)=Q6_K"],
    "tables": ["--token-embedding-type", "q3_k", "--output-tensor-type", "q8_0"],
    "head alone": ["--output-tensor-type", "q5_k"],
    "table first": ["--tensor-type", "embd=q6_k", "--token-embedding-type", "q2_k"],
}


@pytest.fixture(params=["checkpoint", "gguf"])
def given(request):
    """The model as bitwright is given it."""
    return as_gguf if request.param == "gguf" else lambda checkpoint: checkpoint


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("flags", FLAGS.values(), ids=FLAGS)
def test_the_flags_give_the_types_that_they_give_there(tiny, given, tmp_path, flags, tied):
    model = tiny(tie_word_embeddings=tied, intermediate_size=288)  # which K-quants do not divide
    usual = types_of(stock(as_gguf(model), tmp_path / "usual.gguf", "Q4_0"))
    theirs = types_of(stock(as_gguf(model), tmp_path / "theirs.gguf", "Q4_0", *flags))
    ours = types_of(quantize(given(model), tmp_path / "ours.gguf", "--like", "Q4_0", *flags))
    changed = {name: kind for name, kind in theirs.items() if kind != usual[name]}
    assert changed
    assert {name: ours[name] for name in changed} == changed
    assert {ours[name] for name in ours.keys() - changed.keys()} <= {"Q4_0", "F32"}


def test_types_pass_to_llama_quantize_and_back(tiny, given, tmp_path):
    model = tiny("qwen3_moe")
    theirs = stock(as_gguf(model), tmp_path / "theirs.gguf", "Q3_K_M")
    ours = quantize(given(model), tmp_path / "ours.gguf", "--plan", theirs, "--rounding", "search")
    assert types_of(ours) == types_of(theirs)
    bitwright("report", ours, "--as", "tensor-types", "-o", tmp_path / "types.txt")
    flag = ("--tensor-type-file", tmp_path / "types.txt")
    assert types_of(stock(as_gguf(model), tmp_path / "again.gguf", "Q8_0", *flag)) == types_of(ours)
    call = ("quantize", given(tiny()), "-o", tmp_path / "other.gguf", "--plan", theirs)
    assert "does not fit this model" in bitwright(*call, status=2).stderr


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_an_imatrix_lowers_the_kl_alike_in_both_formats(tiny, given, tmp_path, family):
    model = tiny(family)
    files = [quantize(given(model), tmp_path / "none.gguf", "--bits", 3)]
    for name in ("imatrix.gguf", "imatrix.dat"):
        flag = ("--imatrix", imatrix_of(as_gguf(model), tmp_path / name))
        files.append(quantize(given(model), tmp_path / f"by-{name}.gguf", "--bits", 3, *flag))
    text = ("--text", PROSE, "--seq-len", 128)
    none, newer, older = (x["kl"] for x in bitwright_json("eval", model, *files, *text)["results"])
    assert newer < (0.97 if family == "llama" else 0.99) * none  # flipped routes are a floor
    assert older == pytest.approx(newer, rel=0.02)
    assert tensors_of(files[0])["token_embd.weight"] == tensors_of(files[1])["token_embd.weight"]


def entry(name, values):
    head = struct.pack(f"<ii{len(name)}sii", 1, len(name), name.encode(), 1, len(values))
    return head + struct.pack(f"<{len(values)}f", *values)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an imatrix"),
        (entry("blk.0.attn_q.weight", [1] * 256)[:-1], "cut short"),
        (entry("blk.0.attn_q.weight", [1] * 255), "of another model"),
        (entry("blk.9.attn_q.weight", [1] * 256), "names none"),
        (entry("blk.0.attn_q.weight", [float("nan")] * 256), "not finite"),
    ],
    ids=range(5),
)
def test_a_bad_imatrix_is_refused(tiny, tmp_path, data, cause):
    (tmp_path / "imatrix").write_bytes(data)
    call = ("quantize", tiny(), "-o", tmp_path / "a.gguf", "--bits", 4)
    assert cause in bitwright(*call, "--imatrix", tmp_path / "imatrix", status=2).stderr


def test_flags_that_would_do_nothing_are_told(tiny, tmp_path):
    call = ("quantize", tiny(), "-o", tmp_path / "out", "--bits", 4, "--force", "--format")
    assert "matches no matrix" in bitwright(*call, "gguf", "--tensor-type", "nothing=q4_0").stderr
    flag = ("--imatrix", imatrix_of(as_gguf(tiny()), tmp_path / "imatrix.gguf"))
    said = bitwright("plan", tiny(), "--like", "Q4_K_M", "--tokens", 1024, *flag).stderr
    assert "this run rounds on text" in said
    for flags, cause in [
        (("gguf", "--tensor-type", "(=q4_0"), "regular expression"),
        (("gguf", "--tensor-type", "attn"), "REGEX=TYPE"),
        (("gguf", "--output-tensor-type", "q9"), "no type"),
        (("gguf", "--imatrix", PROSE, "--rounding", "gptq"), "only with --rounding search"),
        (("mlx", "--tensor-type", "attn=q4_0"), "--format gguf"),
    ]:
        assert cause in bitwright(*call, *flags, status=2).stderr
