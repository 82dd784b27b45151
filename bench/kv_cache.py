"""Scores OUT/kv_config.json in mlx-lm, beside the same widths spread evenly and their mean."""

import argparse
import json
from collections import Counter
from pathlib import Path

# mlx-lm needs torch, for which the system's libstdc++, as MLX would load it, can be too old.
import torch  # noqa: F401

# isort: split
import mlx.core as mx
from mlx_lm import load
from mlx_lm.models.cache import QuantizedKVCache, make_prompt_cache

WINDOW = 512


def spread_evenly(widths: list[int]) -> list[int]:
    """The layers of each width at equal distances, wherever the plan had them."""
    counts = Counter(widths).items()
    places = [((i + 0.5) / count, bits) for bits, count in counts for i in range(count)]
    return [bits for _, bits in sorted(places)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="written with --kv-bits")
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=4, help=f"of {WINDOW} tokens")
    args = parser.parse_args()

    entries = json.loads((args.out / "kv_config.json").read_text(encoding="utf-8"))
    planned = [entry["bits"] for entry in entries]
    mean = round(sum(planned) / len(planned))
    rivals = {
        "planned": planned,
        "spread evenly": spread_evenly(planned),
        f"all at {mean}": [mean] * len(planned),
    }
    model, tokenizer = load(str(args.out))
    model.set_dtype(mx.float32)
    ids = tokenizer.encode(args.text.read_text(encoding="utf-8-sig"))
    if len(ids) < args.windows * WINDOW:
        parser.error(f"{args.text} has only {len(ids)} tokens")

    def log_probabilities(window: list[int], widths: list[int]) -> mx.array:
        cache = make_prompt_cache(model)
        for entry, bits in zip(entries, widths, strict=False):
            cache[entry["layer_idx"]] = QuantizedKVCache(entry["group_size"], bits)
        logits = model(mx.array([window]), cache=cache)[0]
        return logits - mx.logsumexp(logits, axis=-1, keepdims=True)

    totals = dict.fromkeys(rivals, 0.0)
    for index in range(args.windows):
        window = ids[index * (len(ids) // args.windows) :][:WINDOW]
        log_p = log_probabilities(window, [])
        for name, widths in rivals.items():
            log_q = log_probabilities(window, widths)
            totals[name] += float((log_p.exp() * (log_p - log_q)).sum(-1).mean())
    for name, widths in rivals.items():
        print(f"{name:14} KL {totals[name] / args.windows:.4f}  {' '.join(map(str, widths))}")


if __name__ == "__main__":
    main()
