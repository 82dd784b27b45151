"""AutoRound's AutoScheme: a measured mix of K-quants at a mean width, saved as GGUF."""

import argparse
import contextlib
import json
import tempfile
from pathlib import Path

from auto_round import AutoRound, AutoScheme
from auto_round.export.export_to_gguf.llama_cpp_conversion import get_conversion
from transformers import AutoTokenizer

TYPES = ("GGUF:Q2_K_S", "GGUF:Q3_K_S", "GGUF:Q4_K_S", "GGUF:Q5_K_S", "GGUF:Q6_K")
SPARE_TOKENS = 16  # it tokenizes each sample again, and drops one that falls short


def keep_layer_types(model: Path) -> None:
    """transformers renames "attention" layers, which the converter then takes for Mamba's."""
    config = json.loads((model / "config.json").read_bytes())
    kept = {"layer_types": config["layer_types"]} if "layer_types" in config else {}
    converter = get_conversion(model).ModelBase
    load = converter.load_hparams
    converter.load_hparams = staticmethod(lambda *args, **options: load(*args, **options) | kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "text", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--windows", "--length"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--bits", type=float, required=True)
    args = parser.parse_args()

    model, out = args.model.resolve(), args.out.resolve()
    keep_layer_types(model)
    tokenizer = AutoTokenizer.from_pretrained(model)
    ids = tokenizer(args.text.read_text(encoding="utf-8"), verbose=False).input_ids
    starts = range(0, args.windows * args.length, args.length)
    samples = [tokenizer.decode(ids[i : i + args.length + SPARE_TOKENS]) for i in starts]
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch, contextlib.chdir(scratch):
        Path("samples.json").write_text(json.dumps(samples))
        AutoRound(
            str(model),
            scheme=AutoScheme(avg_bits=args.bits, options=TYPES),
            dataset=str(Path("samples.json").resolve()),
            nsamples=args.windows,
            seqlen=args.length,
            iters=0,  # as its authors advise for GGUF
            device_map="cpu",
            enable_torch_compile=False,
        ).quantize_and_save("model", format="gguf:q4_k_s")
        (file,) = Path("model").rglob("*.gguf")
        file.rename(out)


if __name__ == "__main__":
    main()
