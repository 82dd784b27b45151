"""Checks a GPU against the CPU, and times it. Needs no network, and takes under nine minutes.

Prints one JSON report. The exit status is 0 if every comparison passed, and 1 otherwise.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._errors import BitwrightError, RunError
from ._options import words_of
from ._program import Json, Listener, ignore, run

SECONDS = 480  # with a minute to spare for starting and for removing the files

LAYERS_OF_8B = 32
WIDTH_OF_8B = 4096
TIMED_LAYERS = 3

# How far apart, as a share. A GPU multiplies in bfloat16, and so samples other rows and labels.
SAME_FILE = 0.02
OTHER_FILE = 0.15
PREDICTION = 0.25


class Checks:
    """The parts of the report, which share a folder and a deadline."""

    def __init__(self, folder: Path, seconds: float, width: int, tokens: int | None) -> None:
        self.folder = folder
        self.deadline = time.monotonic() + seconds
        self.width = width
        self.tokens = tokens

    def call(
        self, command: str, *operands: Path, listen: Listener = ignore, **options: Any
    ) -> Json:
        left = max(self.deadline - time.monotonic(), 0)
        return run(command, words_of(options, *operands), listen, seconds=left)

    def llama(self, width: int, layers: int, vocabulary: int) -> Path:
        """With the proportions of Llama-3.1-8B."""
        from ._generate import generate

        folder = self.folder / f"llama-{width}-{layers}"
        heads = max(width // 128, 4)
        sizes = {
            "hidden_size": width,
            "intermediate_size": width * 7 // 2,
            "vocab_size": vocabulary,
        }
        counts = {"num_attention_heads": heads, "num_key_value_heads": heads // 4}
        generate(folder, {"model_type": "llama", "num_hidden_layers": layers} | sizes | counts)
        return folder

    def kernels(self) -> Json:
        """Each kernel, by the worst of the types and kinds of rounding that launch it."""
        found = self.call("_check-kernels")
        results = found.pop("results")
        worst: Json = {}
        for result in sorted(results, key=lambda result: result["rows_alike"]):
            for kernel in result.pop("kernels"):
                worst.setdefault(kernel, result)
        passed = all(result["passed"] for result in results)
        return found | {"passed": passed, "comparisons": len(results), "worst": worst}

    def whole_run(self) -> Json:
        model = self.llama(width=256, layers=2, vocabulary=256)
        options: Json = {
            "format": "mlx",
            "bpw": 4.5,
            "effort": "fast",
            "tokens": 1024,
            "seq_len": 128,
        }
        cpu = self.call("quantize", model, out=self.folder / "cpu", device="cpu", **options)
        # Another plan would move the KL by more than a fault in rounding does.
        gpu = self.call(
            "quantize",
            model,
            out=self.folder / "cuda",
            device="cuda",
            pin=cpu["tensors"],
            **options,
        )
        by_cpu, by_gpu = (
            self.call("eval", model, self.folder / "cuda", device=device, tokens=1024)["results"][0]
            for device in ("cpu", "cuda")
        )
        pairs = {
            "kl": (cpu["kl"], gpu["kl"], OTHER_FILE),
            "predicted_kl": (cpu["predicted_kl"], gpu["predicted_kl"], PREDICTION),
            "kl_of_one_file": (by_cpu["kl"], by_gpu["kl"], SAME_FILE),
            "source_perplexity": (cpu["source_perplexity"], gpu["source_perplexity"], SAME_FILE),
        }
        passed = all(abs(b - a) <= share * a for a, b, share in pairs.values())
        figures = {name: {"cpu": a, "gpu": b, "allowed": x} for name, (a, b, x) in pairs.items()}
        return {"passed": passed} | figures

    def timing(self) -> Json:
        """A run that meets the deadline gives the stages that it finished, and does not fail."""
        model = self.llama(self.width, TIMED_LAYERS, 128256 * self.width // WIDTH_OF_8B)
        starts: dict[str, float] = {}
        stages: Json = {}

        def listen(event: Json) -> None:
            if event["event"] != "step":
                return
            start = starts.setdefault(event["stage"], time.monotonic())
            if event["done"] >= event["total"]:
                seconds = time.monotonic() - start
                each = (
                    {"seconds_a_layer": seconds / TIMED_LAYERS} if event["unit"] == "layer" else {}
                )
                stages[event["stage"]] = {"seconds": seconds} | each

        report = {"passed": True, "width": self.width, "layers": TIMED_LAYERS, "stages": stages}
        began = time.monotonic()
        try:
            options: Json = {"format": "mlx", "bpw": 4.5, "device": "cuda", "tokens": self.tokens}
            self.call("quantize", model, listen=listen, out=self.folder / "timed", **options)
        except RunError:
            if time.monotonic() < self.deadline:
                raise
            return report | {"finished": False}
        seconds = time.monotonic() - began
        a_layer = sum(stage.get("seconds_a_layer", 0) for stage in stages.values())
        computed = seconds + (LAYERS_OF_8B - TIMED_LAYERS) * a_layer
        return report | {
            "finished": True,
            "seconds": seconds,
            "computed_seconds_for_32_layers": computed,
        }


def machine() -> Json:
    import torch

    names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    return {"torch": torch.__version__, "cuda": torch.version.cuda, "gpus": names}


def attempt(name: str, part: Callable[[], Json]) -> Json:
    print(f"checking: {name}", file=sys.stderr)
    try:
        return part()
    except (BitwrightError, OSError) as error:
        return {"passed": False, "error": str(error)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bitwright.check_gpu", description=__doc__)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="when to stop timing")
    parser.add_argument("--width", type=int, default=WIDTH_OF_8B, help="of the timed layers")
    parser.add_argument("--tokens", type=int, help="for them; those of standard effort by default")
    parser.add_argument("--work", type=Path, help="a folder with room for 8 GB")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="bitwright-", dir=args.work) as folder:
        checks = Checks(Path(folder), args.seconds, args.width, args.tokens)
        parts: Json = {}
        for part in (checks.kernels, checks.whole_run, checks.timing):
            parts[part.__name__] = attempt(part.__name__, part)
            if not parts["kernels"]["passed"]:  # a run would only stop at its own check
                break
    passed = all(part["passed"] for part in parts.values())
    print(json.dumps({"passed": passed, "machine": machine()} | parts, indent=2))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
