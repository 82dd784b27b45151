"""The command line's contract: goals, exit status, streams, and what happens to OUT."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess

import pytest
from programs import BUILD, ROOT, bitwright, bitwright_json, quantize, run
from safetensors.torch import load_file

SHORT = ("--effort", "fast", "--tokens", 256, "--seq-len", 64)
DATA_FREE = ("--format", "mlx", "--bits", 4)
FIXTURES = ROOT / "tests" / "fixtures"


def weight_bytes(folder):
    files = [*folder.glob("*.safetensors"), *folder.glob("*.gguf")]
    return sum(file.stat().st_size for file in files)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def refused(*arguments, **options):
    done = bitwright(*arguments, status=2, **options)
    assert done.stdout == ""
    return done.stderr


@pytest.mark.parametrize("command", ["quantize", "plan", "eval", "edit", "inspect", "report"])
def test_help_has_an_example(command):
    assert f"\n  bitwright {command} " in bitwright(command, "--help").stdout


def test_a_kept_measurement_serves_another_budget_and_nothing_else(tiny, tmp_path):
    source, work = shutil.copytree(tiny(), tmp_path / "model"), tmp_path / "work"
    call = ("quantize", source, "--format", "mlx", *SHORT, "--force", "-o")

    def reuses(*arguments):
        done = bitwright(*call, tmp_path / "out", "--work", work, "--bpw", 5, *arguments)
        assert ("using the measurement" in done.stderr) != ("cannot be used" in done.stderr)
        return "using the measurement" in done.stderr

    bitwright(*call, tmp_path / "larger", "--work", work, "--bpw", 6)
    (kept,) = work.iterdir()
    assert reuses()
    bitwright(*call, tmp_path / "afresh", "--bpw", 5)
    assert contents(tmp_path / "out") == contents(tmp_path / "afresh")

    max(kept.iterdir(), key=lambda file: file.stat().st_size).unlink()
    assert "damaged" in refused(*call, tmp_path / "out", "--work", work, "--bpw", 5)
    for other in ["--seed 1", "--no-keep-basis", "--dtype float16", "--types q4g64,q8g64"]:
        assert not reuses(*other.split()), other
    (source / "model.safetensors").touch()
    assert not reuses()


def test_saved_work_of_other_arithmetic_is_not_used_and_the_run_says_why(tiny, tmp_path):
    def notes(threads, **variables):
        goal = ("--format", "mlx", "--bpw", 5, *SHORT, "--work", tmp_path, "--threads", threads)
        return bitwright("plan", tiny(), *goal, env=os.environ | variables).stderr

    assert "cannot be used" not in notes(1)
    assert "made with other --threads" in notes(2)
    lesser = {"ONEDNN_MAX_CPU_ISA": "SSE41", "ATEN_CPU_CAPABILITY": "default"}
    assert "made with another processor" in notes(2, **lesser)


def test_any_change_to_the_sources_makes_another_build(tmp_path):
    def identity():
        cmake = (ROOT / ".env/build/bin/cmake", f"-DROOT={tmp_path}", f"-DOUT={tmp_path}/id.cpp")
        run(*cmake, "-P", ROOT / "cmake/identity.cmake")
        return (tmp_path / "id.cpp").read_text()

    shutil.copytree(ROOT / "src", tmp_path / "src")
    first = identity()
    assert identity() == first
    (tmp_path / "src/round/method.h").write_text("// another method")
    assert identity() != first


@pytest.mark.parametrize(
    ("options", "pin", "matrix"),
    [
        ("--format gguf", "blk.1.ffn_down.weight=Q8_0", "model.layers.1.mlp.down_proj.weight"),
        ("--format gguf", "token_embd=Q8_0", "model.embed_tokens.weight"),
        ("--format gguf", "output.weight=Q8_0", "model.embed_tokens.weight"),
        ("--format gguf", "BLK.0.attn_v*=Q8_0", "model.layers.0.self_attn.v_proj.weight"),
        ("--format mlx", "lm_head=q8g64", "model.embed_tokens.weight"),
    ],
)
def test_a_pin_takes_stored_names_and_a_tied_head(tiny, options, pin, matrix):
    goal = (*options.split(), "--bits", 4, "--pin", pin)
    tensors = bitwright_json("plan", tiny(tie_word_embeddings=True), *goal)["tensors"]
    assert [name for name, codec in tensors.items() if "8" in codec] == [matrix]


def test_a_size_needs_no_b():
    costs = ("plan", "--costs", FIXTURES / "costs-v1.json", "--size")
    for short, whole in [
        ("29.8k", "29800"),
        ("30K", "30000"),
        ("29.125Ki", "29824"),
        ("4G", "4GB"),
    ]:
        assert bitwright_json(*costs, short) == bitwright_json(*costs, whole)


def test_a_shells_glob_may_follow_calibration(tiny, tmp_path):
    files = [ROOT / "corpus" / name for name in ("code.txt", "prose.txt")]
    bitwright(
        "quantize",
        "--calibration",
        *files,
        tiny(),
        "-o",
        tmp_path,
        *DATA_FREE,
        "--rounding",
        "gptq",
        *SHORT,
    )
    record = json.loads((tmp_path / "bitwright.json").read_text())
    assert record["settings"]["calibration"] == ["code.txt", "prose.txt"]


def test_version():
    assert re.fullmatch(r"bitwright \d+\.\d+\.\d+\n", bitwright("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--format mlx", "give a goal"),
        ("--bits 4", "give --format"),
        ("--format onnx --bits 4", "gguf or mlx or compressed-tensors"),
        ("--format mlx --bits 4 --bpw 4", "one goal"),
        ("--format mlx --size 4,2GB", "a comma parts two sizes"),
        ("--format mlx --bpw nan", "above 0"),
        ("--format mlx --bpw four", "--bpw"),
        ("--format mlx --bits 7", "7"),
        ("--format mlx --bpw 4 --group-size 64", "only with --bits"),
        ("--format mlx --bpw 4 --types Q4_K", "q4_k"),
        ("--format mlx --bpw 4 --tokens 0", "--tokens"),
        ("--format mlx --bpw 4 --threads 0", "--threads"),
        ("--format mlx --bpw 4 --calibration absent.txt", "absent.txt"),
        ("--format mlx --bpw 4 --pin nothing=q8g64", "matches no matrix"),
        ("--format mlx --bits 4 --effort extreme", "standard or fast or max"),
        ("--format mlx --bits 4 --frobnicate", "no option --frobnicate; see --help"),
        ("--formt mlx --bits 4", "did you mean --format?"),
        ("--format mlx --bpw 4 --calib=a.txt", "did you mean --calibration?"),
        ("--format gguf Q4_K_M", "--like Q4_K_M"),
        ("--format gguf --bits iq4_xs", "--like iq4_xs"),
        ("--format gguf --bits 4 --column text", "only with --calibration"),
        ("--format mlx --bits 4 --kv-cache fp8", "compressed-tensors"),
        ("--format mlx --bits 4 --runtime vllm", "use mlx-lm"),
        ("--format mlx --bits 4 --tensor-parallel 2", "compressed-tensors"),
        ("--format gguf --bits 4 --runtime vllm", "--runtime does not apply"),
        ("--format gguf --bits 4 --tensor-parallel 2", "compressed-tensors"),
        ("--format gguf --bits 4 --kv-cache fp8", "compressed-tensors"),
        ("--format gguf --bits 4 --dtype float16", "--format mlx"),
        ("--format gguf --scheme W4A16", "--scheme says compressed-tensors"),
        ("--scheme W4A16 --pin *q_proj=fp8 --pin *v_proj=bf16", "fuses"),
    ],
)
def test_a_wrong_call_names_its_cause_and_writes_nothing(tiny, tmp_path, arguments, cause):
    assert cause in refused("quantize", tiny(), "-o", tmp_path / "out", *arguments.split())
    assert list(tmp_path.iterdir()) == []


def test_other_wrong_calls(tiny, tmp_path):
    assert "give a command" in refused()
    assert "did you mean quantize?" in refused("quantise", tiny())
    assert "did you mean --out?" in refused("quantize", tiny(), "--outt", tmp_path)
    assert "is empty" in refused("plan", tiny(), *DATA_FREE, "--rounding", "")
    assert "does not exist" in refused("inspect", tmp_path / "absent")
    assert "does not exist" in refused("eval", tiny(), tmp_path / "absent")
    assert "bitwright.json" in refused("report", tmp_path, "--as", "selection")
    assert "--costs" in refused("plan", "--format", "mlx", "--bpw", 4)


@pytest.mark.parametrize("format_name", ["gguf", "mlx", "compressed-tensors"])
def test_a_budget_is_met_and_used(tiny, tmp_path, format_name):
    out, size = tmp_path / "out", 1_400_000
    result = bitwright_json(
        "quantize", tiny(), "-o", out, "--format", format_name, "--size", "1.4MB", *SHORT
    )
    assert 0.995 * size <= weight_bytes(out) == result["bytes"] <= size
    assert result["bpw"] == 8 * result["bytes"] / bitwright_json("inspect", tiny())["parameters"]
    assert result["kl"] > 0
    assert 0 < result["top1"] <= 1
    assert 0 < result["ear"] < 1
    assert bitwright_json("inspect", out)["bytes"] == result["bytes"]


def test_the_smallest_size_counts_a_pinned_head_and_does_fit(tiny, tmp_path):
    def arguments(size, *more):
        goal = ("--format", "gguf", "--size", size)
        return ("quantize", tiny(), "-o", tmp_path / "out", *goal, *SHORT, *more)

    def smallest(*more):
        return int(re.search(r"is (\d+) bytes", refused(*arguments(1000, *more)))[1])

    pin = ("--pin", "lm_head=bf16")
    size = smallest(*pin)
    assert size > smallest()
    refused(*arguments(size - 1, *pin))
    assert bitwright_json(*arguments(size, *pin))["bytes"] == size


def test_matrices_that_vllm_fuses_share_a_type(tiny):
    goal = ("--format", "compressed-tensors", "--bits", 4)
    tensors = bitwright_json("plan", tiny(), *goal, "--pin", "*.0.*v_proj=int8g128")["tensors"]
    wide = {name.split(".")[-2] for name, codec in tensors.items() if codec == "int8g128"}
    assert wide == {"q_proj", "k_proj", "v_proj"}


def test_equal_runs_give_equal_bytes_and_the_seed_matters(tiny, tmp_path):
    def run(name, *more):
        goal = (*DATA_FREE, "--rounding", "gptq")
        return contents(quantize(tiny(), tmp_path / name, *goal, *SHORT, *more))

    first = run("first")
    assert run("second") == first
    assert run("seeded", "--seed", 1)["model.safetensors"] != first["model.safetensors"]


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        ("--format mlx", True),
        ("--format mlx --no-keep-basis", False),
        ("--format compressed-tensors", True),
        ("--format compressed-tensors --no-keep-basis", False),
    ],
)
def test_keep_basis_leaves_the_norms_alone(tiny, tmp_path, arguments, kept):
    def norm(folder):
        return load_file(folder / "model.safetensors")["model.layers.0.input_layernorm.weight"]

    goal = ("--bits", 4, "--rounding", "gptq", "--tokens", 256, "--seq-len", 64)
    out = quantize(tiny(), tmp_path / "out", *arguments.split(), *goal)
    assert norm(out).equal(norm(tiny())) == kept


def test_an_edited_plan_is_obeyed(tiny, tmp_path):
    plan, out = tmp_path / "plan.json", tmp_path / "model.gguf"
    bitwright("plan", tiny(), "--format", "gguf", "--bits", 4, "-o", plan)
    edited = json.loads(plan.read_text())
    edited["tensors"]["lm_head.weight"] = "q8_0"
    plan.write_text(json.dumps(edited, indent=1), encoding="utf-8-sig", newline="\r\n")
    quantize(tiny(), out, "--plan", plan, "--rounding", "nearest")
    types = {tensor["name"]: tensor["type"] for tensor in bitwright_json("inspect", out)["tensors"]}
    assert (types["output.weight"], types["token_embd.weight"]) == ("Q8_0", "Q4_K")


def test_stored_costs_are_planned_from_without_a_model():
    costs = ("plan", "--costs", FIXTURES / "costs-v1.json")
    assert bitwright_json(*costs, "--size", 30000)["bytes"] == 25856
    assert bitwright_json(*costs, "--size", 30000, "--pin", "*down_proj=fp8")["bytes"] == 29824
    assert "25856 bytes" in refused(*costs, "--size", 25855)


def test_a_gguf_name_implies_the_format_and_has_its_record_beside_it(tiny, tmp_path):
    out = tmp_path / "new" / "tiny.gguf"
    done = bitwright("quantize", tiny(), "-o", out, "--bits", 8)
    assert sorted(contents(out.parent)) == ["tiny.bitwright.json", "tiny.gguf"]
    assert re.search(rf"^bytes +{out.stat().st_size}\b", done.stdout)
    assert re.search(r"done in [\d.]+ s", done.stderr)
    assert "\r" not in done.stderr
    assert "--force" in refused("quantize", tiny(), "-o", out, "--bits", 8)


@pytest.mark.parametrize("out", ["home/model", "home/model/", "home", "link", "link/..", "blobs"])
@pytest.mark.parametrize("force", [(), ("--force",)])
def test_out_never_replaces_the_source(tiny, tmp_path, out, force):
    source = shutil.copytree(tiny(), tmp_path / "home" / "model")
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "blobs").mkdir()
    weights = source / "model.safetensors"
    weights.symlink_to(weights.rename(tmp_path / "blobs" / "0"))
    assert "the source" in refused("quantize", source, "-o", out, *DATA_FREE, *force, cwd=tmp_path)
    assert contents(source) == contents(tiny())


def test_out_never_holds_the_work_folder(tiny, tmp_path):
    call = ("quantize", tiny(), "-o", tmp_path / "out", *DATA_FREE, "--force")
    assert "--work" in refused(*call, "--work", tmp_path / "out" / "work")


def test_a_write_that_fails_leaves_nothing(tiny, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    call = ("quantize", tiny(), "-o", tmp_path / "a" / "out", *DATA_FREE)
    assert "cannot write" in bitwright(*call, status=1, preexec_fn=limit).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_stopped_before_it_finishes_a_layer_leaves_nothing(tiny, tmp_path, stop):
    call = ("quantize", tiny(), "-o", tmp_path / "out", "--format", "mlx", "--bpw", "4")
    with subprocess.Popen(
        [BUILD / "bitwright", *call],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as process:
        assert any("corpus" in line for line in process.stderr)
        assert list(tmp_path.iterdir()) != []
        process.send_signal(stop)
        assert process.wait() == -stop
    assert list(tmp_path.iterdir()) == []


def test_eval_ranks_several_models(tiny, tmp_path):
    models = [quantize(tiny(), tmp_path / f"{bits}.gguf", "--bits", bits) for bits in (3, 8)]
    text = ("--text", ROOT / "docs" / "usage.md", "--tokens", 256, "--seq-len", 64)
    result = bitwright_json("eval", tiny(), *models, *text)
    narrow, wide = result["results"]
    assert result["tokens"] == 256
    assert narrow["bytes"] == models[0].stat().st_size
    assert narrow["kl_p99"] > narrow["kl"] > 10 * wide["kl"] > 0
    assert 0 < narrow["kl_error"] < narrow["kl"]
    assert narrow["ear"] < wide["ear"] < 1
    assert wide["perplexity"] == pytest.approx(wide["source_perplexity"], rel=0.02)
