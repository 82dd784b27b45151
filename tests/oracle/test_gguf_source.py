"""A GGUF file as the source, with llama.cpp as the engine."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from gguf_files import PROSE, as_gguf, keys_of, stock, tensors_of, types_of
from programs import BUILD, NEWER_LLAMA, bitwright, bitwright_json, llama_tool, quantize, run
from runtimes import llama_logits, relative_error, transformers_logits
from test_hub import Hub
from test_resume import MEASURING, ROUNDING, start, stop_at, wait_for
from tiny_models import edit_config, token_ids

TEXT = ("--effort", "fast", "--tokens", 1024, "--seq-len", 64)
DEEP = {"num_hidden_layers": 6}
FEW = ("--types", "Q4_K,Q6_K")

# Between them: a tied table, a scaled stream, experts, heads as a third axis, and unread matrices.
CASES = {
    "llama": {},
    "granite": {"tie_word_embeddings": True},
    "qwen3_moe": {},
    "deepseek_v3": {},
}


@pytest.fixture
def source(tiny):
    return as_gguf(tiny())


def refusal(*call):
    (line,) = (x for x in bitwright(*call, status=2).stderr.splitlines() if x.startswith("error"))
    return line


@pytest.mark.parametrize("llama", [[], [NEWER_LLAMA]], ids=["conda", "newer"])
@pytest.mark.parametrize("family", CASES)
def test_the_cut_graph_gives_llama_cpp_s_logits(tiny, family, llama):
    source = as_gguf(tiny(family, **CASES[family]), "F32")
    assert float(run(BUILD / "traced_probe", source, *llama).stdout) < 0.02


@pytest.mark.parametrize("family", CASES)
def test_it_loses_about_what_a_checkpoint_s_run_loses(tiny, family, tmp_path):
    checkpoint = tiny(family, **CASES[family])
    source, files = (
        as_gguf(checkpoint),
        [tmp_path / f"{x}.gguf" for x in ("ours", "native", "plain")],
    )
    ours = bitwright_json("quantize", source, "-o", files[0], "--bpw", 4.5, *TEXT)
    assert 0.99 * 4.5 < ours["bpw"] <= 4.5
    assert ours["bytes"] == files[0].stat().st_size
    quantize(checkpoint, files[1], "--size", ours["bytes"], *TEXT)
    quantize(source, files[2], "--plan", files[0], "--rounding", "nearest")
    results = bitwright_json("eval", source, *files, "--tokens", 2048, *TEXT[-2:])["results"]
    own, native, plain = (result["kl"] for result in results)
    assert own == pytest.approx(ours["kl"], rel=1e-6)
    assert own < 1.4 * native
    assert own < 0.9 * plain
    ids = token_ids()
    assert relative_error(llama_logits(files[0], ids), transformers_logits(checkpoint, ids)) < 0.3


@pytest.mark.parametrize("name", ["token_embd", "blk.0.attn_v", "blk.1.ffn_down", "output"])
def test_a_probe_predicts_the_kl_of_rounding_one_matrix(tiny, tmp_path, name):
    pins = ("--pin", "*=f32", "--pin", f"{name}=Q3_K")
    call = ("quantize", as_gguf(tiny(), "F32"), "-o", tmp_path / "a.gguf", "--bpw", 40, *pins)
    result = bitwright_json(*call, *TEXT)
    assert 0.6 < result["predicted_kl"] / result["kl"] < 3  # later matrices make up for some


def test_eval_agrees_with_logits_taken_from_llama_cpp(source, tmp_path):
    theirs = stock(source, tmp_path / "theirs.gguf", "Q3_K_M")
    text = tmp_path / "text.txt"
    text.write_text(PROSE.read_text()[:150].strip())
    shown = llama_tool("tokenize", "-m", source, "-f", text, "--ids", "--log-disable").stdout
    ids = json.loads(shown)
    call = ("eval", source, theirs, "--text", text, "--seq-len", len(ids), "--tokens", len(ids))
    (found,) = bitwright_json(*call)["results"]
    p, q = (llama_logits(file, ids).astype(np.float64) for file in (source, theirs))
    p, q = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in (p, q))
    assert found["kl"] == pytest.approx((np.exp(p) * (p - q)).sum(1).mean(), rel=0.05)


def test_all_but_the_matrices_is_copied(tiny, tmp_path):
    source = as_gguf(tiny("qwen3_moe"))
    out = quantize(source, tmp_path / "a.gguf", "--bits", 4)
    before, after = keys_of(source), keys_of(out)
    for key in ("general.file_type", "general.quantization_version"):
        assert after.pop(key)
        before.pop(key, None)
    assert list(after.items()) == list(before.items())
    theirs = types_of(stock(source, tmp_path / "b.gguf", "Q4_K_M", "--pure"))
    assert types_of(out) == theirs
    kept = {name for name, kind in theirs.items() if kind == "F32"}
    assert "blk.0.ffn_gate_inp.weight" in kept
    assert all(tensors_of(out)[name] == tensors_of(source)[name] for name in kept)


@pytest.mark.parametrize("preset", ["Q4_K_M", "Q3_K_S"])
def test_a_preset_s_size_is_llama_quantize_s(tiny, tmp_path, preset):
    source = as_gguf(tiny("deepseek_v3"))
    forecast = bitwright_json(
        "quantize", source, "-o", tmp_path / "a", "--like", preset, "--dry-run"
    )
    assert forecast["bytes"] == stock(source, tmp_path / "b.gguf", preset).stat().st_size


@pytest.mark.parametrize("like", ["F16", "F32", "Q8_0"])
def test_each_kind_of_source_is_taken(tiny, tmp_path, like):
    call = ("quantize", as_gguf(tiny(), like), "-o", tmp_path / "a.gguf", "--like", "Q5_K_M")
    assert bitwright_json(*call, *TEXT)["kl"] < 0.01


def split(source, folder):
    folder.mkdir()
    llama_tool("gguf-split", "--split-max-tensors", 9, source, folder / "tiny")
    return sorted(folder.iterdir())


def test_any_part_of_a_split_source_gives_the_whole_one_s_file(source, tmp_path):
    parts = split(source, tmp_path / "parts")
    whole = quantize(source, tmp_path / "a.gguf", "--bpw", 5, *TEXT)
    joined = quantize(parts[1], tmp_path / "b.gguf", "--bpw", 5, *TEXT)
    assert joined.read_bytes() == whole.read_bytes()
    assert "the source" in refusal("quantize", parts[0], "-o", parts[1], "--bits", 4, "--force")
    parts[-1].unlink()
    call = ("quantize", parts[0], "-o", tmp_path / "c.gguf", "--bits", 4)
    assert f"{parts[-1]} is missing" in refusal(*call)


def test_a_ladder_has_a_card_takes_another_size_and_may_lie_beside_its_source(source, tmp_path):
    own = shutil.copy(source, tmp_path / "Tiny-BF16.gguf")
    made = bitwright_json("quantize", own, "-o", tmp_path, "--bpw", "3,6", "--force", *TEXT)
    small, large = made["results"]
    assert small["file"].startswith("Tiny-")
    assert small["kl"] > 4 * large["kl"]
    alone = quantize(own, tmp_path / "alone/a.gguf", "--bpw", 3, *TEXT)
    assert tensors_of(alone) == tensors_of(tmp_path / small["file"])
    added = bitwright_json("quantize", own, "-o", tmp_path, "--like", "Q8_0", "--add")["results"]
    card = (tmp_path / "README.md").read_text()
    assert [size["file"] in card for size in added] == [True] * 3
    assert "./Tiny-BF16.gguf" in card
    assert "<table" in bitwright("report", tmp_path, "--as", "html").stdout
    widest = tmp_path / added[-1]["file"]
    assert "is the source" in refusal("quantize", widest, "-o", tmp_path, "--bits", 4, "--force")
    assert own.read_bytes() == source.read_bytes()


def test_a_quality_target_and_a_fit_are_met(tiny, source, tmp_path):
    found = bitwright_json("quantize", source, "-o", tmp_path / "a.gguf", "--max-kl", 0.02, *TEXT)
    assert 0.01 < found["kl"] <= 0.02
    call = ("-o", tmp_path / "b.gguf", "--fit", "2MB", "--context", 512, "--dry-run")
    room = [bitwright_json("quantize", model, *call)["bytes"] for model in (source, tiny())]
    assert room[0] == pytest.approx(room[1], abs=11_000)  # llama.cpp tells hundredths of a MiB


def test_a_matrix_that_nothing_reads_keeps_eight_bits(tiny_case, tmp_path):
    source = as_gguf(tiny_case("glm4_moe", mtp=True))
    types = types_of(quantize(source, tmp_path / "a.gguf", "--bpw", 5, *TEXT))
    assert types["blk.2.nextn.eh_proj.weight"] == "Q8_0"


@pytest.mark.parametrize("moment", [MEASURING, ROUNDING])
def test_a_killed_run_goes_on_to_the_same_bytes(tiny, tmp_path, moment):
    source, options = as_gguf(tiny("qwen3_moe", **DEEP)), ("--bpw", 5, *FEW, *TEXT)
    call = ("quantize", source, "-o", tmp_path / "a.gguf", *options)
    stop_at(moment, tmp_path, call)
    assert "resuming the" in bitwright(*call).stderr
    whole = quantize(source, tmp_path / "b.gguf", *options)
    assert (tmp_path / "a.gguf").read_bytes() == whole.read_bytes()


def test_more_text_neither_lengthens_the_probes_nor_keeps_measuring_from_saving(tiny, tmp_path):
    source = as_gguf(tiny(num_hidden_layers=8))
    call = ("quantize", source, "-o", tmp_path / "a.gguf", "--bpw", 5, *FEW, "--effort", "max")
    call += ("--tokens", 24576)
    stop_at(MEASURING, tmp_path, call)
    assert "resuming the" in bitwright(*call).stderr
    assert json.loads((tmp_path / "a.bitwright.json").read_text())["tokens"]["scoring"] == 384


def children_of(process):
    found = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, check=False)
    return [int(word) for word in found.stdout.split()]


def test_a_crash_in_the_helper_is_told_and_the_run_resumes(tiny, tmp_path):
    call = ("quantize", as_gguf(tiny(**DEEP)), "-o", tmp_path / "a.gguf", "--bpw", 5, *TEXT)
    with start(*call) as process:
        wait_for(process, tmp_path, ROUNDING)
        for child in children_of(process):
            os.kill(child, signal.SIGSEGV)
        said = process.stderr.read()
        assert process.wait() == 1
    assert "error: llama.cpp crashed in its helper: Segmentation fault" in said
    assert not (tmp_path / "a.gguf").exists()
    assert "resuming the rounding" in bitwright(*call).stderr


def test_the_least_memory_gives_the_same_bytes(source, tmp_path):
    options = ("--bpw", 5, *TEXT)
    said = refusal("quantize", source, "-o", tmp_path / "a.gguf", *options, "--memory", "1MB")
    least = re.search(r"needs (\d+MB)", said)[1]
    look = ("quantize", source, "-o", tmp_path / "a.gguf", *options, "--dry-run")
    spilled = bitwright_json(*look, "--memory", f"{int(least[:-2]) + 100}MB")["disk_bytes"]
    assert spilled > 1.5 * bitwright_json(*look)["disk_bytes"]
    tight = quantize(source, tmp_path / "a.gguf", *options, "--memory", least)
    assert tight.read_bytes() == quantize(source, tmp_path / "b.gguf", *options).read_bytes()


def own_memory(pids):
    """Without mapped files, and with the memory that they share counted once."""
    private, shared = 0, 0
    for pid in pids:
        with contextlib.suppress(OSError):
            sizes = dict(re.findall(r"Rss(\w+):\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))
            private += int(sizes.get("Anon", 0))
            shared = max(shared, int(sizes.get("Shmem", 0)))
    return 1024 * (private + shared)


def peak_with_helpers(*call):
    peak = 0
    with start(*call) as process:
        while process.poll() is None:
            peak = max(peak, own_memory([process.pid, *children_of(process)]))
            time.sleep(0.02)
    assert process.returncode == 0
    return peak


def test_memory_does_not_grow_with_the_layers(tiny, tmp_path):
    calls = [
        ("quantize", as_gguf(tiny(num_hidden_layers=layers)), "-o", tmp_path / f"{layers}.gguf")
        for layers in (2, 20)
    ]
    options = ("--bpw", 5, *FEW, "--effort", "fast")
    forecast = bitwright_json(*calls[1], *options, "--dry-run")["memory_bytes"]
    few, many = (peak_with_helpers(*call, *options) for call in calls)
    assert many < min(1.15 * few, forecast)


def test_a_q8_0_source_is_not_widened(tiny, tmp_path):
    source = as_gguf(tiny(), "Q8_0")
    result = bitwright_json("quantize", source, "-o", tmp_path / "a.gguf", "--bpw", 20, *TEXT)
    assert result["bytes"] == source.stat().st_size


def test_it_runs_on_the_mock_gpu(tiny, tmp_path):
    source = as_gguf(tiny("qwen3_moe", tie_word_embeddings=True))
    call = (BUILD / "bitwright_on_mock_gpu", "quantize", source, "--bpw", 5, *TEXT, "--json")
    cpu, gpu = (
        json.loads(run(*call, "-o", tmp_path / device, "--device", device).stdout)
        for device in ("cpu", "cuda")
    )
    assert gpu["predicted_kl"] == pytest.approx(cpu["predicted_kl"], rel=0.2)
    assert gpu["kl"] == pytest.approx(cpu["kl"], rel=0.3)


def test_it_comes_from_the_hub_and_then_from_the_cache(source, tmp_path):
    parts = split(source, tmp_path / "parts")
    with Hub() as hub:
        wanted = {f"BF16/{part.name}": part.read_bytes() for part in parts}
        wanted["README.md"] = b"---\nlicense: mit\n---\n"
        hub.files = wanted | {"tiny-Q4_0.gguf": b"other"}
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
        call = ("quantize", f"acme/tiny/BF16/{parts[0].name}", "--bits", 4, "-o")
        forecast = bitwright_json(*call, tmp_path / "a", "--dry-run", env=env)
        assert forecast["download_bytes"] == sum(part.stat().st_size for part in parts)
        bitwright(*call, tmp_path / "a", env=env)
        assert set(hub.fetched()) == set(wanted)
        whole = bitwright(
            "quantize", "acme/tiny", *call[2:], tmp_path / "c.gguf", env=env, status=2
        )
        assert "acme/tiny/FILE.gguf" in whole.stderr
        page = f"https://huggingface.co/acme/tiny/blob/main/BF16/{parts[0].name}?download=true"
        offline = env | {"HF_HUB_OFFLINE": "1"}
        bitwright("quantize", page, *call[2:], tmp_path / "b.gguf", env=offline)
    (file,) = (tmp_path / "a").glob("*.gguf")
    assert file.read_bytes() == (tmp_path / "b.gguf").read_bytes()
    assert "license: mit" in (tmp_path / "a/README.md").read_text().replace('"', "")


def test_python_renders_chats_with_the_file_s_template(source, tmp_path, monkeypatch):
    import bitwright as package

    monkeypatch.setenv("BITWRIGHT_PROGRAM", str(BUILD / "bitwright"))
    template = tmp_path / "chat.jinja"
    template.write_text("{{ raise_exception('seen with ' + eos_token) }}")
    marked = quantize(source, tmp_path / "a.gguf", "--like", "BF16", "--chat-template", template)
    chats = [[{"role": "user", "content": line}] for line in PROSE.read_text().split("\n\n")[:20]]
    with pytest.raises(package.InputError, match=r"seen with \S"):
        package.quantize(marked, tmp_path / "b.gguf", bpw=5, calibration=chats, progress=False)
    options = {"effort": "fast", "tokens": 512, "seq_len": 64, "tensor_type": {"attn_v": "q8_0"}}
    result = package.quantize(source, tmp_path / "b.gguf", bpw=5, progress=False, **options)
    assert 0 < result.kl < 0.1
    assert "^blk\\.0\\.attn_v\\.weight$=Q8_0" in package.report(tmp_path / "b.gguf", "tensor-types")


def damaged(source, folder, change):
    (folder / "bad.gguf").write_bytes(change(source.read_bytes()))
    return folder / "bad.gguf"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:100], "cut short"),
        (lambda data: b"PK" + data[2:], "not a GGUF file"),
        (lambda data: data.replace(b"llama", b"lxama"), "architecture: 'lxama'; name a newer"),
        (lambda data: data.replace(b"1.ffn_up", b"1.ffn_op"), "blk.1.ffn_up.weight"),
        (lambda data: data[:-4096] + b"\xff" * 4096, "holds .?nan"),
    ],
)
def test_a_bad_source_gets_one_line_and_leaves_nothing(source, tmp_path, change, cause):
    bad = damaged(source, tmp_path, change)
    assert re.search(cause, refusal("quantize", bad, "-o", tmp_path / "a.gguf", "--bpw", 5, *TEXT))
    assert list(tmp_path.iterdir()) == [bad]


def test_what_cannot_be_meant_is_refused(tiny, source, tmp_path):
    call = ("-o", tmp_path / "out", "--bpw", 5)
    narrow = stock(source, tmp_path / "narrow.gguf", "Q6_K")
    assert "below 8 bits" in refusal("quantize", narrow, *call)
    assert "does not exist" in refusal("quantize", tmp_path / "none.gguf", *call)
    assert "says gguf" in refusal("quantize", source, *call, "--format", "mlx")
    assert "only with a checkpoint" in refusal("quantize", source, *call, "--score", "kl")
    assert "has no libllama" in refusal("quantize", source, *call, "--llama", tmp_path)
    assert "no GGUF model" in refusal("eval", source, tiny())
    assert "not made from this" in refusal("eval", source, as_gguf(tiny("qwen3_moe")))


def test_a_helper_is_built_once_for_an_installation(source, tmp_path):
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "a cache")}
    call = ("quantize", source, "-o", tmp_path / "a.gguf", "--bits", 4, "--force")
    call += ("--llama", Path(sys.base_prefix))
    assert "cannot start" in bitwright(*call, env=env | {"CXX": "no-such"}, status=2).stderr
    assert "building a helper" in bitwright(*call, env=env).stderr
    assert "building a helper" not in bitwright(*call, env=env).stderr
    assert len(list((tmp_path / "a cache/bitwright").iterdir())) == 1


def test_an_unknown_family_is_shown_the_way(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    edit_config(folder, model_type="tomorrow")
    said = refusal("quantize", folder, "-o", tmp_path / "a.gguf", "--bits", 4)
    assert re.search(r"`convert_hf_to_gguf.py .*`bitwright quantize model.gguf`", said)
