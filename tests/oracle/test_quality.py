"""The method still pays: ceilings on a real model's KL, and adapters that still fit.

docs/benchmarks.md has the figures behind the ceilings.
"""

import os
import re

import gguf
import numpy as np
import pytest
from programs import ROOT, bitwright_json, llama_tool, quantize

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAST = ("--effort", "fast")
GGUF_BYTES, GGUF_CEILING = 90_000_000, 0.0375
MLX_BYTES, MLX_CEILING = 75_790_402, 0.096

# The widths of the inputs and the outputs of the matrices that the adapter changes.
ADAPTED = {
    "attn_v": (576, 192),
    "attn_output": (576, 576),
    "ffn_up": (576, 1536),
    "ffn_down": (1536, 576),
}
RANK, ADAPTER_SPREAD = 8, 0.09


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("quality")


@pytest.fixture(scope="module")
def default_gguf(folder):
    out = folder / "default.gguf"
    return out, bitwright_json("quantize", MODEL, "-o", out, "--size", GGUF_BYTES, *FAST)


def test_gguf_stays_under_its_ceiling(default_gguf):
    assert default_gguf[1]["kl"] < GGUF_CEILING


@pytest.mark.slow
def test_mlx_stays_under_its_ceiling(folder):
    goal = ("--format", "mlx", "--size", MLX_BYTES, *FAST)
    assert bitwright_json("quantize", MODEL, "-o", folder / "mlx", *goal)["kl"] < MLX_CEILING


def write_adapter(file):
    writer, draws = gguf.GGUFWriter(file, "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", RANK)
    for layer in range(30):
        for name, (inputs, outputs) in ADAPTED.items():
            for factor, shape in [("a", (RANK, inputs)), ("b", (outputs, RANK))]:
                values = draws.normal(0, ADAPTER_SPREAD, shape).astype(np.float32)
                writer.add_tensor(f"blk.{layer}.{name}.weight.lora_{factor}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


@pytest.fixture(scope="module")
def adapted(folder):
    """A file's KL under an adapter, from the source under the same; and llama-quantize's."""
    floats = quantize(MODEL, folder / "floats.gguf", "--bits", 16)
    imatrix, stock = folder / "imatrix.gguf", folder / "stock.gguf"
    text = ("-f", ROOT / "corpus" / "encyclopedia.txt", "-c", 512, "--chunks", 8, "--no-ppl")
    llama_tool("imatrix", "-m", floats, *text, "-o", imatrix)
    llama_tool("quantize", "--imatrix", imatrix, floats, stock, "IQ4_XS")
    assert 0.98 * stock.stat().st_size < GGUF_BYTES <= stock.stat().st_size

    adapter = ("--lora", write_adapter(folder / "adapter.gguf"))
    scoring = ("-c", 512, "-b", 512, "--kl-divergence-base", folder / "logits")
    llama_tool(
        "perplexity", "-m", floats, *adapter, *scoring, "-f", ROOT / "LICENSE", "--chunks", 4
    )

    def kl(model, *more):
        done = llama_tool("perplexity", "-m", model, *more, *scoring, "--kl-divergence")
        return float(re.search(r"Mean +KLD: +([\d.]+)", done.stdout + done.stderr)[1])

    assert kl(floats) > 0.3  # how far the adapter moves the source
    return lambda file: kl(file, *adapter), kl(stock, *adapter)


@pytest.mark.slow
def test_the_sources_adapter_fits_our_file_better_than_llama_quantizes(default_gguf, adapted):
    kl, stock = adapted
    assert kl(default_gguf[0]) <= stock


@pytest.mark.slow
def test_it_does_not_once_scales_are_folded(folder, adapted):
    kl, stock = adapted
    folded = quantize(MODEL, folder / "folded.gguf", "--size", GGUF_BYTES, *FAST, "--no-keep-basis")
    assert kl(folded) >= stock


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE", "AVX512_CORE_BF16"])
def test_each_path_of_products_calibrates(tiny, tmp_path, instructions):
    """Integers, float32 and bfloat16. A CPU takes the best that it has within each limit."""
    env = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions}
    call = ("quantize", tiny(), "-o", tmp_path / "a.gguf", "--bpw", 4.5, *FAST, "--force")
    usual, limited = bitwright_json(*call), bitwright_json(*call, env=env)
    plain = bitwright_json(*call, "--rounding", "search", env=env)
    assert limited["predicted_kl"] == pytest.approx(usual["predicted_kl"], rel=0.15)
    assert limited["kl"] == pytest.approx(usual["kl"], rel=0.1)
    assert limited["kl"] < 0.8 * plain["kl"]
