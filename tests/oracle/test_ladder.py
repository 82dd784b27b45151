"""Several sizes from one command, and the goals that work a size out: --like and --fit."""

import json
import re

import gguf
import numpy as np
import pytest
from programs import ROOT, bitwright, bitwright_json, llama_tool, quantize
from runtimes import llama_logits, mlx_logits, our_logits, relative_error
from test_cli import refused
from test_ranks import quantize_on
from test_resume import DEEP, ROUNDING, TEXT, stop_at
from tiny_models import token_ids

PRESETS = [
    "IQ1_S",
    "IQ1_M",
    *("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "Q2_K_S", "Q2_K", "IQ3_XXS", "IQ3_XS", "IQ3_S"),
    *("IQ3_M", "Q3_K_S", "Q3_K_M", "Q3_K_L", "IQ4_XS", "Q4_K_S"),
    *("Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K"),
]


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_a_gguf_ladder_is_measured_once_and_each_size_is_what_it_would_be_alone(tiny, tmp_path):
    out, ids = tmp_path / "out", token_ids()
    done = bitwright(
        "quantize", tiny(), "-o", out, "--format", "gguf", "--bpw", "6,3.5,4.5", *TEXT, "--json"
    )
    assert done.stderr.count("measure: done") == 1
    results = json.loads(done.stdout)["results"]
    assert [size["kl"] for size in results] == sorted({size["kl"] for size in results})[::-1]
    assert {file.name for file in out.glob("*.gguf")} == {size["file"] for size in results}
    for size, bits in zip(results, (3.5, 4.5, 6), strict=True):
        file = out / size["file"]
        stated, tag = re.fullmatch(rf"{tiny().name}-(\d\.\d\d)bpw-(\w+)\.gguf", file.name).groups()
        assert 0.99 * bits <= float(stated) <= bits
        file_type = gguf.GGUFReader(file).fields["general.file_type"].contents()
        assert gguf.LlamaFileType(file_type).name == f"MOSTLY_{tag}"
        assert relative_error(llama_logits(file, ids), our_logits(tiny(), ids, file)) < 0.05
        alone = quantize(tiny(), tmp_path / tag, "--format", "gguf", "--bpw", bits, *TEXT)
        assert (alone / file.name).read_bytes() == file.read_bytes()
        assert bitwright_json("report", file, "--as", "fidelity")


def test_each_size_in_another_format_is_a_whole_model_in_its_own_folder(tiny, tmp_path):
    out, ids = tmp_path / "out", token_ids()
    sizes = bitwright_json("quantize", tiny(), "-o", out, "--format", "mlx", "--bits", "8,3")
    folders = [out / size["file"] for size in sizes["results"]]
    assert set(out.iterdir()) == {*folders, out / "README.md", out / "bitwright.json"}
    for folder, bits in zip(folders, (3, 8), strict=True):
        assert json.loads((folder / "config.json").read_text())["quantization"]["bits"] == bits
        assert relative_error(mlx_logits(folder, ids), our_logits(tiny(), ids, folder)) < 0.02
        assert (folder / "README.md").exists()
    assert folders[0].name in refused("report", out, "--as", "fidelity")


def test_sizes_of_a_vision_model_each_find_their_tower(tiny_vision, tmp_path):
    out = quantize(tiny_vision("gemma3"), tmp_path / "out", "--format", "gguf", "--bits", "4,8")
    assert len(list(out.glob("mmproj-*.gguf"))) == 1
    assert len(list(out.glob("*bpw-*.gguf"))) == 2


@pytest.mark.parametrize("goal", ["--format mlx --bpw 40,50", "--like Q3_K_S,IQ3_S"])
def test_two_goals_that_come_to_one_size_give_one_model(tiny, tmp_path, goal):
    out = tmp_path / "out"
    (size,) = bitwright_json("quantize", tiny(), "-o", out, *goal.split(), *TEXT)["results"]
    assert (out / size["file"]).exists()
    assert size["file"] in (out / "README.md").read_text().partition("Running it")[2]


def test_the_other_commands_take_a_ladder_in_parts(tiny_vision, tmp_path):
    source, options = tiny_vision("gemma3"), ("--format", "gguf", "--shard-size", "400KB", *TEXT)
    out = quantize(source, tmp_path / "out", "--bpw", "4,6", *options)
    firsts = sorted(out.glob("*-00001-of-*"))
    for models in ([out], sorted(out.glob("*.gguf"))):
        results = bitwright_json("eval", source, *models, "--tokens", 64)["results"]
        assert [result["path"] for result in results] == list(map(str, firsts))
    assert str(firsts[0]) in refused("inspect", out)
    assert bitwright_json("report", firsts[0], "--as", "fidelity")
    assert "--bpw 7" in bitwright("plan", "--costs", out / "bitwright.json", "--bpw", "5,7").stdout


@pytest.mark.parametrize("form", ["gguf", "mlx"])
def test_only_a_ladder_needs_its_record_to_be_read(tiny, tmp_path, form):
    one = quantize(tiny(), tmp_path / "one", "--format", form, "--bits", 4)
    ladder = quantize(tiny(), tmp_path / "ladder", "--format", form, "--bits", "4,8")
    calls = [("inspect",), ("eval", "--tokens", 64, tiny())]
    whole = [bitwright_json(*call, one) for call in calls]
    for text in ("{", json.dumps({"bitwright": "record", "version": 99})):
        for out in (one, ladder):
            (out / "bitwright.json").write_text(text)
        assert [bitwright_json(*call, one) for call in calls] == whole
        assert all("bitwright.json" in refused(*call, ladder) for call in calls)


@pytest.mark.parametrize(
    ("sizes", "sign", "note"),
    [
        ("4,5,6", ROUNDING, "resuming the rounding"),
        ("4,4.3,4.6,4.9,5.2,5.5,5.8,6.1,7", ".bitwright-*/size-*", "which an earlier run finished"),
    ],
    ids=["within a walk", "between two"],
)
def test_a_stopped_ladder_goes_on(tiny, tmp_path, sizes, sign, note):
    source, options = tiny("llama", **DEEP), ("--format", "gguf", "--bpw", sizes, *TEXT)
    expected = tree(quantize(source, tmp_path / "whole", *options))
    call = ("quantize", source, "-o", tmp_path / "out", *options)
    stop_at(sign, tmp_path, call)
    assert not (tmp_path / "out").exists()
    assert note in bitwright(*call).stderr
    assert tree(tmp_path / "out") == expected


def test_a_walk_goes_on_with_all_its_sizes_in_less_memory(tiny, tmp_path):
    call = ("quantize", tiny("llama", **DEEP), "--format", "gguf", "--bpw", "4,5,6", *TEXT)
    call += ("-o", tmp_path / "out")
    less = ("--memory", bitwright_json(*call, "--dry-run")["memory_bytes"] - 1)
    stop_at(ROUNDING, tmp_path, call)
    said = bitwright(*call, *less).stderr
    assert "resuming the rounding" in said
    assert said.count("round: done") == 1
    assert len(list((tmp_path / "out").glob("*.gguf"))) == 3


@pytest.mark.parametrize("family", ["mixtral", "gemma3_text"])
def test_sizes_share_one_walk_and_come_out_as_they_do_alone(tiny, tmp_path, family):
    options = ("--format", "gguf", *TEXT)
    said = bitwright(
        "quantize", tiny(family), "-o", tmp_path / "out", "--bpw", "5,6.5", *options
    ).stderr
    assert (said.count("round: done"), said.count("check: done")) == (1, 1)
    for bits, file in zip((5, 6.5), sorted((tmp_path / "out").glob("*.gguf")), strict=True):
        alone = quantize(tiny(family), tmp_path / str(bits), "--bpw", bits, *options)
        assert file.read_bytes() == (alone / file.name).read_bytes()


def test_ranks_make_a_ladder(tiny, tmp_path):
    out = quantize_on(2, tiny(), tmp_path / "out", "--format", "gguf", "--bpw", "4,6", *TEXT)
    small, large = (json.loads(file.read_text()) for file in sorted(out.glob("*.bitwright.json")))
    assert small["evaluation"]["kl"] > 2 * large["evaluation"]["kl"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o out.gguf --bpw 4,5", "need a folder"),
        ("-o out --format gguf --bpw 4,5,4.0", "twice"),
        ("-o out --format gguf --bpw 0.5,5", "--bpw 0.5: "),
        ("-o out --format mlx --bits 4,7", "7"),
        (
            "-o out --format mlx --bpw " + ",".join(str(4 + n / 100) for n in range(65)),
            "at most 64",
        ),
        ("-o out --like Q4_K_M,Q4_K_XXL", "Q4_K_S"),
        ("-o out --format mlx --fit 100KB", "lower --context"),
        ("-o out --format mlx --fit 1GB --context 0", "--context"),
        ("-o out --format mlx --bpw 4 --context 512", "only with --fit"),
    ],
)
def test_a_wrong_size_is_refused_before_any_is_made(tiny, tmp_path, arguments, cause):
    message = refused("quantize", tiny(), *arguments.split(), cwd=tmp_path)
    assert cause in message
    assert "measur" not in message
    assert not list(tmp_path.iterdir())


def write_imatrix(model, file):
    """llama-quantize chooses some types by whether it has one."""
    writer = gguf.GGUFWriter(file, "imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for tensor in gguf.GGUFReader(model).tensors:
        if len(tensor.shape) > 1:
            stacked = int(np.prod(tensor.shape[2:]))
            sums = np.ones((stacked, int(tensor.shape[0])), np.float32)
            writer.add_tensor(f"{tensor.name}.in_sum2", sums)
            writer.add_tensor(f"{tensor.name}.counts", np.ones((stacked, 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def llama_bytes(model, imatrix, preset):
    log = llama_tool("quantize", "--dry-run", "--imatrix", imatrix, model, preset).stderr
    chosen = dict(re.findall(r"\] +(\S+) +- \[.*MiB \((\w+)\)", log))
    assert chosen
    size = model.stat().st_size
    for tensor in gguf.GGUFReader(model).tensors:
        if tensor.name in chosen:
            kind = gguf.GGMLQuantizationType[chosen[tensor.name].upper()]
            block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            size += tensor.n_elements // block * block_bytes - tensor.n_bytes
    return size


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"num_hidden_layers": 17}),
        ("llama", {"num_hidden_layers": 9, "num_key_value_heads": 1, "tie_word_embeddings": True}),
        ("qwen2", {"num_hidden_layers": 8, "hidden_size": 384, "num_attention_heads": 6}),
        ("mixtral", {"num_hidden_layers": 8, "num_local_experts": 8}),
        ("qwen3_moe", {"num_hidden_layers": 8}),
        ("deepseek_v3", {"num_hidden_layers": 3, "n_routed_experts": 4}),
    ],
)
def test_like_is_the_size_of_llama_cpps_own_file(tiny, tmp_path, family, config):
    source = tiny(family, **config)
    floats = quantize(source, tmp_path / "floats.gguf", "--bits", 16)
    imatrix = write_imatrix(floats, tmp_path / "imatrix.gguf")
    expected = sorted(llama_bytes(floats, imatrix, preset) for preset in PRESETS)
    # Latent attention keeps 8 bits for its keys, which the smallest presets have no room for.
    status = 2 if family == "deepseek_v3" else 0
    done = bitwright("plan", source, "--like", ",".join(PRESETS), "--dry-run", status=status)
    found = sorted(map(int, re.findall(r"the size of \w+ is (\d+) bytes", done.stderr)))
    assert found == pytest.approx(expected, abs=256)  # of headers


def test_like_names_its_files_after_the_presets(tiny, tmp_path):
    out = quantize(tiny(), tmp_path / "out", "--like", "q4_k,IQ4_XS,F32", *TEXT)
    tags = {file.stem.rpartition("-")[2] for file in out.glob("*.gguf")}
    assert tags == {"Q4_K_M", "IQ4_XS", "F32"}


@pytest.mark.parametrize("model", ["llama", "deepseek_v3", "gemma3", "qwen3_5", "gemma4-sharing"])
def test_fit_leaves_what_llama_cpp_takes_for_its_cache(tiny, tiny_vision, tmp_path, model):
    source = tiny(model) if model in ("llama", "deepseek_v3") else tiny_vision(model)
    file = quantize(source, tmp_path / "model.gguf", "--bits", 8)
    run = ("-m", file, "-c", 16384, "-n", 1, "-p", "a", "-no-cnv", "--no-warmup", "-v")
    log = llama_tool("completion", *run, "-fit", "off").stderr
    taken = 2**20 * sum(map(float, re.findall(r"(?:KV|RS) buffer size = +([\d.]+) MiB", log)))
    room = 0.8 * sum(file.stat().st_size for file in tmp_path.glob("*.gguf"))
    goal = ("--format", "gguf", "--fit", round(taken + room), "--context", 16384)
    size = bitwright_json("quantize", source, "-o", tmp_path / "out", *goal, "--dry-run")["bytes"]
    assert size == pytest.approx(room, abs=20_000)  # the log has hundredths of a MiB


def test_plan_with_no_goal_predicts_kl_against_size(tiny, tmp_path):
    costs = tmp_path / "costs.json"
    curve = bitwright_json("plan", tiny(), "--format", "gguf", *TEXT, "-o", costs)["curve"]
    assert len(curve) > 10
    assert [point["bytes"] for point in curve] == sorted({point["bytes"] for point in curve})
    losses = [point["predicted_kl"] for point in curve]
    assert losses == sorted(set(losses))[::-1]
    assert "predicted KL" in bitwright("plan", "--costs", costs).stdout
    some = curve[2::6]
    sizes = ",".join(str(point["bytes"]) for point in some)
    plans = bitwright_json("plan", "--costs", costs, "--size", sizes)["results"]
    assert [plan["predicted_kl"] for plan in plans] == pytest.approx(losses[2::6])


@pytest.mark.parametrize(
    "entry", ["../record-v1.json", str(ROOT / "tests/fixtures/record-v1.json")]
)
def test_a_ladders_index_names_only_files_within_its_folder(tmp_path, entry):
    index = {"bitwright": "ladder", "version": 1, "records": [entry]}
    (tmp_path / "bitwright.json").write_text(json.dumps(index))
    assert "within that folder" in refused("report", tmp_path, "--as", "html")


def test_the_first_version_of_a_ladder_opens():
    card = bitwright("report", ROOT / "tests/fixtures/ladder-v1", "--as", "card").stdout
    assert len(re.findall(r"^\| \S+bpw-\w+\.gguf \|", card, re.MULTILINE)) == 2
