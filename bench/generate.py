"""Writes a checkpoint of random BF16 weights, a layer at a time, whose tokens are bytes."""

import argparse
import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("config", type=json.loads, help="JSON, over the model_type's defaults")
    args = parser.parse_args()

    config = AutoConfig.for_model(**args.config)
    config.save_pretrained(args.out)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(args.out / "tokenizer.json"))
    with torch.device("meta"):
        shapes = AutoModelForCausalLM.from_config(config).state_dict()
    files = {name: f"{'-'.join(name.split('.')[:3])}.safetensors" for name in shapes}
    torch.manual_seed(0)
    for file in dict.fromkeys(files.values()):
        tensors = {
            name: torch.empty(like.shape).normal_(float(like.dim() == 1), 0.02).bfloat16()
            for name, like in shapes.items()
            if files[name] == file
        }
        save_file(tensors, args.out / file, metadata={"format": "pt"})
    (args.out / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


if __name__ == "__main__":
    main()
