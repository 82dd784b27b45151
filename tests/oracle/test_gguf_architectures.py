"""The tiny model that llama.cpp writes of each of its architectures, as a GGUF source."""

import json
import subprocess

import pytest
from programs import BUILD, NEWER_LLAMA, bitwright_json, newer_llama, run

TEXT = ("--effort", "fast", "--tokens", 1024, "--seq-len", 64)
LLAMA = ("--llama", NEWER_LLAMA)

# bitwright has no family for any of them.
SOME = [
    "gpt2-dense",
    "jamba-dense",
    "mistral-large4-moe",
    "plamo3-dense",
    "kimi-linear-moe",
    "hrm_text-dense",
]


def write_models(folder, *which):
    run(newer_llama("bin/test-llama-archs"), "--seed", 1, "--out", folder, *which)
    return sorted(folder.glob("*.gguf"))


def outcome(source, folder):
    """ "better" or "worse" than plain rounding to the same types; or why there is no file."""
    ours, plain = folder / "ours.gguf", folder / "plain.gguf"
    call = (BUILD / "bitwright", "quantize", source, "-o", ours, "--bpw", 5, "--force", "--json")
    words = map(str, (*call, *TEXT, *LLAMA))
    done = subprocess.run(list(words), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return ("refused: " if done.returncode == 2 else "failed: ") + done.stderr.splitlines()[-1]
    options = ("--plan", ours, "--rounding", "nearest", "--force", *LLAMA)
    bitwright_json("quantize", source, "-o", plain, *options)
    (found,) = bitwright_json("eval", source, plain, "--tokens", 2048, *TEXT[-2:], *LLAMA)[
        "results"
    ]
    return "better" if json.loads(done.stdout)["kl"] < found["kl"] else "worse"


@pytest.mark.parametrize("name", SOME)
def test_a_model_that_we_have_no_code_for_is_walked_rightly_and_rounded_well(name, tmp_path):
    write_models(tmp_path, "--arch", f"^{name.rpartition('-')[0]}$")
    source = tmp_path / f"{name}.gguf"
    assert float(run(BUILD / "traced_probe", source, NEWER_LLAMA).stdout) < 0.02
    assert outcome(source, tmp_path) == "better"


@pytest.mark.slow
def test_nine_in_ten_go_through_and_the_rest_are_refused(tmp_path):
    (tmp_path / "all").mkdir()
    outcomes = {file.stem: outcome(file, tmp_path) for file in write_models(tmp_path / "all")}
    print(*(f"{name}: {result}" for name, result in outcomes.items()), sep="\n")
    assert not [name for name, result in outcomes.items() if result.startswith("failed")]
    assert list(outcomes.values()).count("better") >= 0.9 * len(outcomes)
