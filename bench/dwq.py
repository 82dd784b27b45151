"""mlx-lm's DWQ, on windows of a text file in place of a data set from the Hub."""

import argparse
import sys
from pathlib import Path
from typing import Any

# MLX, if first, loads the system's libstdc++, which can be too old for torch.
import torch  # noqa: F401

# isort: split
import mlx.core as mx
from mlx import nn
from mlx_lm.quant import dwq

# Validation only decides whether a warning is printed, so it gets the least it takes: one batch.
VALIDATION_WINDOWS = 4

Samples = list[tuple[list[int], int]]  # tokens, and where the loss starts in them


def multiply_in_float32() -> None:
    """MLX's CPU backend gives only float32 products to BLAS. Results keep their 16-bit type."""
    attention = mx.fast.scaled_dot_product_attention

    def product(layer: nn.Module, x: mx.array) -> mx.array:
        if "scales" in layer:
            grid = layer.scales.astype(mx.float32), layer.biases.astype(mx.float32)
            weight = mx.dequantize(
                layer.weight, *grid, group_size=layer.group_size, bits=layer.bits
            )
        else:
            weight = layer.weight.astype(mx.float32)
        result = (x.astype(mx.float32) @ weight.T).astype(x.dtype)
        return result + layer.bias if "bias" in layer else result

    def wide_attention(q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
        return attention(*(part.astype(mx.float32) for part in (q, k, v)), **options).astype(
            q.dtype
        )

    nn.Linear.__call__ = nn.Embedding.as_linear = product
    nn.QuantizedLinear.__call__ = nn.QuantizedEmbedding.as_linear = product
    mx.fast.scaled_dot_product_attention = wide_attention


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "text", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--bits", "--windows", "--length"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--blas", action="store_true", help="multiply in float32, far faster")
    args = parser.parse_args()
    if args.blas:
        multiply_in_float32()

    def load_windows(tokenizer: Any, *_: object) -> tuple[Samples, Samples]:
        ids = tokenizer.encode(args.text.read_text(encoding="utf-8"), verbose=False)
        windows = [(ids[i * args.length : (i + 1) * args.length], 0) for i in range(args.windows)]
        return windows, windows[:VALIDATION_WINDOWS]

    dwq.load_data = load_windows
    options = {"model": args.model, "mlx-path": args.out, "bits": args.bits, "group-size": 64}
    options["max-seq-length"] = args.length
    sys.argv[1:] = [f"--{name}={value}" for name, value in options.items()]
    dwq.main()


if __name__ == "__main__":
    main()
