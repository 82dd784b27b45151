"""Float32 logits, [tokens, vocabulary], of one sequence of ids, from bitwright and each runtime."""

import json
import sys
import tempfile
from pathlib import Path

import mlx.core as mx
import mlx_lm
import numpy as np
import torch
from gguf import GGUFReader
from programs import BUILD, ROOT, llama_tool, run
from tokenizers import Tokenizer
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    Mxfp4Config,
)

# By how the name of the class in config.json ends.
AUTO_CLASSES = {
    "ForCausalLM": AutoModelForCausalLM,
    "ForConditionalGeneration": AutoModelForImageTextToText,
    "ForSequenceClassification": AutoModelForSequenceClassification,
    "ForTokenClassification": AutoModelForTokenClassification,
    "Model": AutoModel,
}


def gguf_file(path):
    """The file itself, or the one in an output folder."""
    (file,) = set(path.glob("*.gguf")) - set(path.glob("mmproj-*")) if path.is_dir() else [path]
    return file


def program_logits(command, ids):
    with tempfile.TemporaryDirectory() as folder:
        ids_file, out_file = Path(folder, "ids"), Path(folder, "logits")
        ids_file.write_text(" ".join(map(str, ids)))
        run(*command, ids_file, out_file)
        return np.fromfile(out_file, np.float32).reshape(len(ids), -1)


def our_logits(source, ids, stored=None):
    """Of the source, or of `stored`, a quantized model of it."""
    return program_logits([BUILD / "pipeline_probe", source, stored or "-"], ids)


def llama_logits(path, ids):
    """Needs at least 32 ids."""
    script = Path(__file__).with_name("llama_logits.py")
    return program_logits([sys.executable, script, gguf_file(path)], ids)


def newer_llama_logits(path, text):
    """The ids of `text`, in which special tokens are plain text, and their logits.

    This build has no BLAS, so it rounds the activations that meet weights other than F32.
    """
    count = len(llama_tokens(path, text, newer=True, special=False))
    options = ["-c", count, "-b", count, "-ub", count, "-t", 1, "-fa", "off", "-fit", "off"]
    options += ["-ctk", "f32", "-ctv", "f32", "--check-tensors"]
    with tempfile.TemporaryDirectory() as folder:
        text_file, out_file = Path(folder, "text"), Path(folder, "results")
        text_file.write_bytes(text.encode())
        files = ["-m", gguf_file(path), "--binary-file", text_file, "-o", out_file]
        llama_tool("results", *files, *options, newer=True)
        found = {tensor.name: np.array(tensor.data) for tensor in GGUFReader(out_file).tensors}
    ids = found["tokens"].tolist()
    return ids, found["logits"].reshape(len(ids), -1)  # the file gives the shape transposed


def needs_newer_llama(result):
    """By what the run itself said, in its JSON."""
    return "b9222" not in result["oldest_runtime"]


def llama_text_logits(path, text, ids, newer):
    """Of a text, which llama.cpp must split into `ids`."""
    if not newer:
        assert llama_tokens(path, text) == ids
        return llama_logits(path, ids)
    found, logits = newer_llama_logits(path, text)
    assert found == ids
    return logits


def llama_picture(folder, picture, newer=False):
    """The embeddings, flat, of a square picture of bytes, [side, side, 3]."""
    (projector,) = folder.glob("mmproj-*.gguf")
    command = [sys.executable, Path(__file__).with_name("llama_picture.py")]
    with tempfile.TemporaryDirectory() as scratch:
        rgb_file, out_file = Path(scratch, "rgb"), Path(scratch, "features")
        rgb_file.write_bytes(picture.tobytes())
        run(*command, gguf_file(folder), projector, rgb_file, out_file, *["--newer"] * newer)
        return np.fromfile(out_file, np.float32)


def from_pretrained(folder, kind=None, **options):
    """By the Auto class of the architecture that the folder names, unless `kind` is another.

    Fails if a tensor is missing or unused, which transformers only reports.
    """
    config = json.loads(Path(folder, "config.json").read_text())
    (name,) = config["architectures"]
    (own,) = [auto for ending, auto in AUTO_CLASSES.items() if name.endswith(ending)]
    if name == "Mistral4ForCausalLM":  # which transformers lists only there
        own = AutoModelForImageTextToText
    if config.get("quantization_config", {}).get("quant_method") == "mxfp4":
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    model, report = (kind or own).from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    assert kind or type(model).__name__ == name
    return model


def load_transformers(folder, kind=None):
    """In float32, for exact comparisons."""
    model = from_pretrained(folder, kind, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        if ".experts." in name:  # float ones in a quantized model are left in their stored type
            parameter.data = parameter.data.float()
    return model.eval()


@torch.no_grad()
def transformers_logits(folder, ids):
    return load_transformers(folder)(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def mlx_logits(folder, ids):
    model, _ = mlx_lm.load(str(folder))
    model.set_dtype(mx.float32)
    return np.array(model(mx.array([ids]))[0])


def passage(folder):
    """Some prose, and its ids: more than a chunk of a scan, and than any tiny model's window."""
    text = (ROOT / "corpus" / "prose.txt").read_text(encoding="utf-8")[600:780].replace("\n", " ")
    return text, source_tokens(folder, text)


def source_tokens(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def llama_tokens(path, text, newer=False, special=True):
    options = ["-m", gguf_file(path), "--ids", "--stdin", "--no-escape", "--log-disable"]
    options += [] if special else ["--no-parse-special"]
    return json.loads(llama_tool("tokenize", *options, newer=newer, input=text).stdout)


def relative_error(logits, truth):
    truth = truth[: len(logits)]
    return np.linalg.norm(logits - truth) / np.linalg.norm(truth)


def usual_error(logits, truth):
    """The median over tokens, since rounding sends a few of them to other experts."""
    return np.median([relative_error(*rows) for rows in zip(logits, truth, strict=False)])


def assert_close(actual, expected, tolerance):
    """No logit is further off than `tolerance`, and none is NaN."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)
