"""llm-compressor's GPTQ: symmetric int4 in groups, with scales from its imatrix observer."""

import argparse
from pathlib import Path

import torch
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "text", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--group-size", "--windows", "--length"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer(args.text.read_text(encoding="utf-8"), verbose=False).input_ids
    windows = [ids[i * args.length : (i + 1) * args.length] for i in range(args.windows)]
    masks = [[1] * len(window) for window in windows]
    weights = {
        "num_bits": 4,
        "type": "int",
        "symmetric": True,
        "strategy": "group",
        "group_size": args.group_size,
        "observer": "imatrix_mse",
        "observer_kwargs": {"strict": True},  # or it may fall back on unweighted errors
    }
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype="auto")
    stored = model.dtype
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():  # or its passes would take hours
        model.float()
    oneshot(
        model=model,
        processor=tokenizer,
        dataset=Dataset.from_dict({"input_ids": windows, "attention_mask": masks}),
        recipe=GPTQModifier(
            config_groups={"all": {"targets": ["Linear"], "weights": weights}}, ignore=["lm_head"]
        ),
        max_seq_length=args.length,
        num_calibration_samples=args.windows,
    )
    model.to(stored).save_pretrained(args.out)


if __name__ == "__main__":
    main()
