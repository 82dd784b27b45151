"""Writes a checkpoint of random BF16 weights, a layer at a time, whose tokens are bytes.

python _generate.py OUT JSON, where the JSON has a model_type and what differs from its defaults.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM


def generate(out: Path, settings: dict[str, Any]) -> None:
    config = AutoConfig.for_model(**settings)
    config.save_pretrained(out)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(out / "tokenizer.json"))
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
        save_file(tensors, out / file, metadata={"format": "pt"})
    (out / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


if __name__ == "__main__":
    generate(Path(sys.argv[1]), json.loads(sys.argv[2]))
