"""What each GGUF type costs llama.cpp in time on this CPU, for the table in src/plan/speed.cpp.

llama-bench runs a generated model whose layers have that type throughout. Prices are in
picoseconds for each weight and token, and include what lies between the products.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from peers import LLAMA, native_llama

TYPES = (
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "Q2_0", "Q2_K", "IQ3_XXS", "IQ3_S", "Q3_K"),
    *("MXFP4", "NVFP4", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_K", "Q4_1", "Q5_K", "Q5_0", "Q5_1"),
    *("Q6_K", "Q8_0", "BF16", "F16", "F32"),
)
WEIGHTS = 180_000_000  # so that even the smallest type does not stay in the CPU's cache
HEAD_WIDTH = 64


def stored_blocks(library: ctypes.CDLL, kind: int) -> bytes:
    """4,096 Gaussian weights, as ggml rounds them."""
    weights = np.random.default_rng(0).normal(0, 0.02, 4096).astype(np.float32)
    equal = np.ones_like(weights)
    out = ctypes.create_string_buffer(weights.nbytes)
    sizes = map(ctypes.c_int64, (0, 1, weights.size))
    size = library.ggml_quantize_chunk(kind, weights.ctypes, out, *sizes, equal.ctypes)
    return out.raw[:size]


def write_model(path: Path, name: str, hidden: int, library: ctypes.CDLL) -> list[int]:
    """Returns the weights that a token of a prompt meets, and those that a generated one does."""
    import gguf

    kind = gguf.GGMLQuantizationType[name]
    blocks = np.frombuffer(stored_blocks(library, kind), np.uint8)
    shapes = {
        **dict.fromkeys(("attn_q", "attn_output"), (hidden, hidden)),
        **dict.fromkeys(("attn_k", "attn_v"), (hidden // 4, hidden)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (3 * hidden, hidden)),
        "ffn_down": (hidden, 3 * hidden),
    }
    in_layer = sum(rows * cols for rows, cols in shapes.values())
    layers = max(1, round(WEIGHTS / in_layer))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(3 * hidden)
    writer.add_head_count(hidden // HEAD_WIDTH)
    writer.add_head_count_kv(hidden // HEAD_WIDTH // 4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(32)
    writer.add_tokenizer_model("none")
    ones = np.ones(hidden, np.float32)
    writer.add_tensor("token_embd.weight", np.tile(ones, (32, 1)))
    writer.add_tensor("output_norm.weight", ones)
    for layer in range(layers):
        for norm in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{norm}.weight", ones)
        for matrix, (rows, cols) in shapes.items():
            data = np.tile(blocks, rows * cols // 4096).reshape(rows, -1)
            writer.add_tensor(f"blk.{layer}.{matrix}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    last_mlp = 9 * hidden * hidden  # which only the last token of a prompt goes through
    return [layers * in_layer - last_mlp, layers * in_layer]


def tokens_a_second(programs: Path, model: Path, threads: int, prompt: int) -> list[float]:
    """For a prompt, and for generation: the best of a few runs."""
    sizes = ("-p", prompt, "-n", 16, "-r", 2, "-t", threads, "-o", "json")
    command = map(str, (programs / "llama-bench", "-m", model, *sizes))
    rows = json.loads(subprocess.check_output(list(command), stderr=subprocess.DEVNULL))
    return [max(row["samples_ts"]) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=TYPES)
    parser.add_argument("--hidden", type=int, default=2048, help="the model's width")
    parser.add_argument("--prompt", type=int, default=256, help="its tokens")
    parser.add_argument("--programs", type=Path, help="another build's bin folder")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    programs = args.programs or native_llama()
    sys.path.insert(0, str(LLAMA / "source" / "gguf-py"))  # which knows the newest types
    library = ctypes.CDLL(str(min(programs.glob("libggml-base.*"))))
    print("| Type | Prompt | Generation |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        for name in args.types:
            weights = write_model(model, name, args.hidden, library)
            rates = tokens_a_second(programs, model, args.threads, args.prompt)
            prices = (
                f"{1e12 / rate / count:.1f}" for rate, count in zip(rates, weights, strict=True)
            )
            print(f"| {name} | {' | '.join(prices)} |", flush=True)


if __name__ == "__main__":
    main()
