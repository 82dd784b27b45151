"""Checkpoints whose tokenizers are kept in unusual ways, and what each reader makes of them."""

import json
import re

from programs import BUILD, llama_tool, quantize, run
from transformers import AutoTokenizer

ROWS = 1600
NARROW = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": ROWS}


def weights_only(tiny, folder, family="llama"):
    """Makes `folder` a checkpoint with no tokenizer and no special ids."""
    whole = tiny(family, **NARROW)
    folder.mkdir()
    (folder / "model.safetensors").symlink_to(whole / "model.safetensors")
    config = json.loads((whole / "config.json").read_text())
    save_json(folder / "config.json", {k: v for k, v in config.items() if "_token_id" not in k})
    return folder


def save_json(path, value):
    path.write_text(json.dumps(value))


def to_gguf(folder):
    return quantize(folder, folder.with_suffix(".gguf"), "--bits", 8, "--threads", 1)


def auto_ids(folder, texts):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return [tokenizer.encode(text, add_special_tokens=False) for text in texts]


def our_ids(folder, texts):
    file = folder.with_suffix(".texts")
    save_json(file, texts)
    return json.loads(run(BUILD / "text_probe", "encode", folder, file).stdout)


def llama_ids(gguf, text, *, bos=False):
    options = ["--ids", "--stdin", "--no-escape", "--log-disable", *([] if bos else ["--no-bos"])]
    return json.loads(llama_tool("tokenize", "-m", gguf, *options, input=text).stdout)


def llama_stops(gguf):
    """The tokens at which llama.cpp stops, by the key that it gives each: EOG lists them all."""
    log = llama_tool("tokenize", "-m", gguf, "-p", "a").stderr
    stops = {"EOG": set(), "EOT": set(), "EOM": set()}
    for key, text in re.findall(r"(EO[GTM]) token += \d+ '(.*)'", log):
        stops[key].add(text)
    return stops


def assert_all_agree(folder, texts, only_ours=()):
    """`only_ours` are texts on which llama.cpp cannot follow. Returns the GGUF file."""
    every = [*texts, *only_ours]
    wanted = auto_ids(folder, every)
    for text, ours, ids in zip(every, our_ids(folder, every), wanted, strict=True):
        assert ours == ids, f"{text!a} is {ours} to us, not {ids}"
    gguf = to_gguf(folder)
    for text, ids in zip(texts, wanted, strict=False):
        theirs = llama_ids(gguf, text)
        assert theirs == ids, f"{text!a} is {theirs} to llama.cpp, not {ids}"
    return gguf
