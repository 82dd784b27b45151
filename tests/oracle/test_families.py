"""Every family, on tiny checkpoints, against transformers, llama.cpp and mlx-lm."""

import itertools
import json
import shutil
from dataclasses import dataclass, field

import gguf
import mlx.core as mx
import mlx_lm
import numpy as np
import pytest
import torch
from programs import ROOT, bitwright_json, llama_tool, pin_arguments, quantize
from runtimes import (
    assert_close,
    gguf_file,
    llama_logits,
    llama_tokens,
    mlx_logits,
    our_logits,
    relative_error,
    source_tokens,
    transformers_logits,
    usual_error,
)
from tiny_models import token_ids
from tiny_tokenizers import MIXED_TEXT, STYLES, VOCABULARY

IDS = token_ids(96)
WINDOW = 40
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 32}
LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = STRETCHED | {"rope_type": "yarn"}
TUNED_YARN = YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "attention_factor": 1.25}

GGUF_TYPES = [
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "IQ4_NL"),
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "F16", "BF16", "F32"),
]
MLX_TYPES = [f"q{bits}g{group}" for group in (32, 64, 128) for bits in (2, 3, 4, 5, 6, 8)]
CALIBRATED = ("--rounding", "gptq", "--tokens", 512, "--seq-len", 64)
FOLDED = (*CALIBRATED, "--no-keep-basis")
LOSSLESS_GGUF = ("--format", "gguf", "--bits", 8, "--pin", "*=f32")


@dataclass
class Case:
    name: str  # the family, a dash, and what is special
    options: dict = field(default_factory=dict)

    @property
    def family(self):
        return self.name.split("-")[0]

    @property
    def runtime_ids(self):
        """Neither runtime slides these families' windows, so they are right only within one."""
        return IDS[: self.options.get("sliding_window")]


TIED = {"tie_word_embeddings": True}
BIASES = {"attention_bias": True, "mlp_bias": True}
WIDE_HEADS = {"head_dim": 128}
NEW_CONFIG = {"published": False}


def rope(scaling):
    return {"rope_scaling": scaling, "max_position_embeddings": 128}


CASES = [
    Case("llama-tied-llama3-wide", TIED | rope(LLAMA3) | WIDE_HEADS),
    Case("llama-biases-linear-f32", BIASES | rope(LINEAR) | {"dtype": "float32", "sharded": True}),
    Case("llama-tuned-yarn-new-config", rope(TUNED_YARN) | NEW_CONFIG | {"num_key_value_heads": 4}),
    Case(
        "mistral-window-wide-f16",
        WIDE_HEADS | {"sliding_window": WINDOW, "dtype": "float16", "tokenizer": "sentencepiece"},
    ),
    Case("qwen2-tied-yarn", TIED | rope(YARN)),
    Case(
        "qwen2-one-window-sharded",
        {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
        | {"sharded": True},
    ),
    Case("qwen3-tied-wide-new-config", TIED | WIDE_HEADS | NEW_CONFIG),
    Case("qwen3-yarn-f16", rope(YARN) | {"dtype": "float16"}),
    Case("granite-tied-biases", TIED | BIASES),
    Case("granite-llama3-f32", rope(LLAMA3) | {"dtype": "float32"}),
    Case("granitemoehybrid-tied", TIED),
    Case("granitemoehybrid-biases-new-config", NEW_CONFIG | {"attention_bias": True}),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def source(case, tiny):
    return tiny(case.family, **case.options)


@pytest.fixture(scope="module")
def truth(source):
    return transformers_logits(source, IDS)


def read_tensors(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in mx.load(str(file)).items()}


def deal(types, source, start=0):
    """Pins that give each matrix the next of `types`."""
    names = sorted(name for name, tensor in read_tensors(source).items() if tensor.ndim == 2)
    return dict(zip(names, itertools.islice(itertools.cycle(types), start, None), strict=False))


def mlx_settings(folder):
    """(bits, group size) of each quantized module."""
    settings = json.loads((folder / "config.json").read_text())["quantization"]
    modules = [n.removesuffix(".scales") for n in read_tensors(folder) if n.endswith(".scales")]
    own = {module: settings.get(module, settings) for module in modules}
    return {module: (entry["bits"], entry["group_size"]) for module, entry in own.items()}


def mlx_types(folder):
    return {f"q{bits}g{group}" for bits, group in mlx_settings(folder).values()}


def assert_rounded_as_well_as_by_mlx(source, out):
    """No matrix is further from the source's than MLX's own rounding to that type leaves it."""
    floats = quantize(source, out.with_name("floats"), "--format", "mlx", "--bits", 16)
    tensors, originals = read_tensors(out), read_tensors(floats)
    for module, (bits, group) in mlx_settings(out).items():
        original = originals[f"{module}.weight"]
        ours = [tensors[f"{module}.{part}"] for part in ("weight", "scales", "biases")]
        errors = []
        for codes, *grid in (ours, mx.quantize(original, group, bits)):
            decoded = mx.dequantize(codes, *(x.astype(mx.float32) for x in grid), group, bits)
            errors.append(mx.linalg.norm(decoded - original).item())
        assert errors[0] < 1.1 * errors[1], module


def assert_rounded_as_its_bits_allow(source, out):
    """Each bit of a GGUF tensor halves its error, down to that of bfloat16."""
    floats = gguf.GGUFReader(quantize(source, out.with_name("floats.gguf"), *LOSSLESS_GGUF))
    originals = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in floats.tensors}
    for tensor in gguf.GGUFReader(out).tensors:
        bits = min(8 * tensor.n_bytes / tensor.n_elements, 10)
        decoded = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert relative_error(decoded, originals[tensor.name]) < 3 * 2**-bits, tensor.name


def test_logits_match_transformers(source, truth):
    assert_close(our_logits(source, IDS), truth, 1e-4)


def test_folds_change_the_weights_but_not_the_logits(case, source, truth, tmp_path):
    out = quantize(source, tmp_path / "out", *LOSSLESS_GGUF, *FOLDED)
    stored = {tensor.name: tensor.data for tensor in gguf.GGUFReader(gguf_file(out)).tensors}
    original = read_tensors(source)
    for ours, theirs in [
        ("blk.1.attn_norm", "model.layers.1.input_layernorm"),
        ("blk.1.ffn_norm", "model.layers.1.post_attention_layernorm"),
        ("blk.1.attn_v", "model.layers.1.self_attn.v_proj"),
        ("blk.1.attn_output", "model.layers.1.self_attn.o_proj"),
    ]:
        before = np.array(original[f"{theirs}.weight"].astype(mx.float32))
        assert relative_error(stored[f"{ours}.weight"], before) > 1e-3, f"{ours} is not folded"
    assert_close(our_logits(source, IDS, out), truth, 1e-4)
    assert_close(llama_logits(out, case.runtime_ids), truth[: len(case.runtime_ids)], 1e-3)


def test_llama_cpp_runs_every_type_as_we_decode_it(case, source, tmp_path):
    pins = deal(GGUF_TYPES, source, start=CASES.index(case))
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8, *pin_arguments(pins))
    matrices = [tensor for tensor in gguf.GGUFReader(out).tensors if len(tensor.shape) == 2]
    assert {tensor.tensor_type.name for tensor in matrices} == set(pins.values())
    logits = llama_logits(out, case.runtime_ids)
    assert_close(logits, our_logits(source, case.runtime_ids, out), 1e-3)
    assert_rounded_as_its_bits_allow(source, out)


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_llama_cpp_runs_codebooks_with_error_feedback(tiny, tmp_path, family):
    source = tiny(family)
    truth = transformers_logits(source, IDS)
    errors = []
    for name in ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]:
        pins = pin_arguments({"*_proj*": name})
        out = quantize(source, tmp_path / f"{name}.gguf", "--bits", 8, *CALIBRATED, *pins)
        assert name in {tensor.tensor_type.name for tensor in gguf.GGUFReader(out).tensors}
        logits, ours = llama_logits(out, IDS), our_logits(source, IDS, out)
        # llama.cpp always rounds the inputs of experts.
        assert usual_error(logits, ours) < (0.03 if "moe" in family else 1e-3)
        errors.append(relative_error(logits, truth))
    assert errors[-1] < 0.6 * errors[0]


def test_mlx_lm_runs_every_type_as_we_decode_it(case, source, tmp_path):
    pins = deal(MLX_TYPES, source, start=CASES.index(case))
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bits", 8, *pin_arguments(pins))
    assert mlx_types(out) == set(pins.values())
    logits = mlx_logits(out, case.runtime_ids)
    assert_close(logits, our_logits(source, case.runtime_ids, out), 1e-3)
    assert_rounded_as_well_as_by_mlx(source, out)


def test_mlx_lm_stays_near_the_source_after_folds_and_rounding(case, source, truth, tmp_path):
    out = quantize(source, tmp_path / "out", "--format", "mlx", "--bits", 8, *FOLDED)
    assert relative_error(mlx_logits(out, case.runtime_ids), truth) < 0.04


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mlx_types_decode_bit_for_bit(tiny, tmp_path, dtype):
    """Our logits, over every token, are the same bits from the packed and the decoded weights."""
    source = tiny("llama", num_hidden_layers=3)
    pins = pin_arguments(deal(MLX_TYPES, source))
    out = quantize(
        source, tmp_path / "out", "--format", "mlx", "--bits", 8, "--dtype", dtype, *pins
    )
    assert mlx_types(out) == set(MLX_TYPES)

    tensors, original = read_tensors(out), read_tensors(source)
    for module, (bits, group) in mlx_settings(out).items():
        grid = [tensors.pop(f"{module}.{part}").astype(mx.float32) for part in ("scales", "biases")]
        name = f"{module}.weight"
        tensors[name] = mx.dequantize(tensors[name], *grid, group_size=group, bits=bits)
        before = np.array(original[name].astype(mx.float32))
        assert relative_error(np.array(tensors[name]), before) < 2 * 2**-bits, name
    decoded = tmp_path / "decoded"
    decoded.mkdir()
    shutil.copy(source / "config.json", decoded)
    mx.save_safetensors(str(decoded / "model.safetensors"), tensors)

    ids = range(VOCABULARY)
    assert_close(our_logits(source, ids, out), our_logits(decoded, ids), 0)


@pytest.mark.parametrize("style", STYLES)
def test_llama_cpp_tokenizes_as_the_source(tiny, tmp_path, style):
    source = tiny("llama", tokenizer=style)
    out = quantize(source, tmp_path / "out.gguf", "--bits", 8)
    passage = (ROOT / "corpus" / "languages.txt").read_text(encoding="utf-8")[:4000]
    for text in (
        MIXED_TEXT,
        passage,
        "<|im_start|>user\nHello<|im_end|>\n",
        "one</s>two <s> three",
    ):
        assert llama_tokens(out, text) == source_tokens(source, text)


def made_by_us(source, folder):
    return quantize(source, folder / "ours.gguf", "--bits", 4), llama_logits


def made_by_llama_quantize(source, folder):
    floats = gguf_file(quantize(source, folder / "floats", *LOSSLESS_GGUF))
    llama_tool("quantize", floats, folder / "theirs.gguf", "Q3_K_M")
    return folder / "theirs.gguf", llama_logits


def made_by_mlx_lm(source, folder):
    mlx_lm.convert(str(source), str(folder / "theirs"), quantize=True, quant_predicate="mixed_3_6")
    return folder / "theirs", mlx_logits


def divergence(source_logits, logits, windows):
    """What `eval` reports, from logits of shape [windows, positions, vocabulary]."""
    log_p, log_q = (
        torch.tensor(np.array(x)).double().log_softmax(-1) for x in (source_logits, logits)
    )
    kl = (log_p.exp() * (log_p - log_q)).sum(-1)
    following = torch.tensor(windows)[:, 1:, None]
    return {
        "kl": kl.mean(),
        "kl_p99": kl.quantile(0.99),
        "kl_error": kl.mean(1).std() / len(windows) ** 0.5,
        "top1": (log_p.argmax(-1) == log_q.argmax(-1)).double().mean(),
        "ear": torch.minimum(log_p, log_q).exp().sum(-1).mean(),
        "perplexity": (-log_q[:, :-1].gather(-1, following).mean()).exp(),
        "source_perplexity": (-log_p[:, :-1].gather(-1, following).mean()).exp(),
    }


@pytest.mark.parametrize("make", [made_by_us, made_by_llama_quantize, made_by_mlx_lm])
def test_eval_equals_a_computation_from_the_runtimes_logits(tiny, tmp_path, make):
    source = tiny("llama")
    path, runtime_logits = make(source, tmp_path)
    count, length = 3, 64
    text = ROOT / "corpus" / "mathematics.txt"
    ids = source_tokens(source, text.read_text(encoding="utf-8"))
    step = (len(ids) - length) // count
    windows = [ids[i * step : i * step + length] for i in range(count)]
    expected = divergence(
        [transformers_logits(source, window) for window in windows],
        [runtime_logits(path, window) for window in windows],
        windows,
    )

    options = ("--text", text, "--tokens", count * length, "--seq-len", length)
    (result,) = bitwright_json("eval", source, path, *options)["results"]
    tolerances = dict.fromkeys(expected, 1e-3)
    if make is not made_by_mlx_lm:  # this llama.cpp rounds no inputs; see test_runtime_inputs.py
        tolerances = {"kl": 0.03, "ear": 0.01, "perplexity": 0.01, "source_perplexity": 1e-3}
    for name, tolerance in tolerances.items():
        assert result[name] == pytest.approx(expected[name].item(), rel=tolerance), name
    files = path.glob("*.safetensors") if path.is_dir() else [path]
    assert result["bytes"] == sum(file.stat().st_size for file in files)
