"""Turns a loaded model into a checkpoint, and leaves the model as it is."""

import copy
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ._adapters import live_adapter, save_adapter, without_adapters
from ._errors import InputError


def save_weights(base: Any, folder: Path) -> None:
    plain = copy.copy(base)
    plain._hf_peft_config_loaded = False  # or it would save the adapter alone
    if base.can_generate():  # its own would be held to rules that loading does not have
        plain.generation_config = type(base.generation_config)()
    tensors = base.state_dict()
    own = without_adapters(tensors)
    if own.keys() == tensors.keys():
        plain.save_pretrained(folder)
        return
    if any(tensor.is_meta for tensor in tensors.values()):
        raise InputError("the model is partly offloaded; save its adapter, and give that folder")
    plain.save_pretrained(folder, state_dict=own)


def save_config(base: Any, folder: Path) -> None:
    """As it is in memory, but for what it says of the stored weights."""
    stored = type(base.config).from_pretrained(base.name_or_path)
    config = copy.deepcopy(base.config)
    config.get_text_config().vocab_size = stored.get_text_config().vocab_size
    vars(config).pop("quantization_config", None)
    if hasattr(stored, "quantization_config"):
        config.quantization_config = stored.quantization_config
    config.to_json_file(folder / "config.json")


def save_model(model: Any, adapter: str | None, folder: Path) -> None:
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    # Under QLoRA, the weights in memory are a rounded copy of the base that the adapter names.
    has_base = not (adapter and getattr(base, "is_quantized", False))
    if adapter:
        save_adapter(model, adapter, folder, has_base)
    if has_base:
        save_weights(base, folder)
    else:
        save_config(base, folder)
    if base.can_generate():
        base.generation_config.to_json_file(folder / "generation_config.json")


def save_tokenizer(given: Any, folder: Path) -> None:
    """A tokenizer remembers the truncation and padding of its last call, and would save them."""
    own = copy.deepcopy(given)
    backend = getattr(getattr(own, "tokenizer", own), "backend_tokenizer", None)
    if backend is not None:
        backend.no_truncation()
        backend.no_padding()
    own.save_pretrained(folder)


def date_by_contents(file: Path) -> None:
    """Saved work is keyed by the files' times, so a model that is saved again must keep them."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 22):
            digest.update(block)
    nanoseconds = 10**18 + int.from_bytes(digest.digest()[:8], "big") % (5 * 10**17)
    os.utime(file, ns=(nanoseconds, nanoseconds))


@contextmanager
def own_folder(parent: Path | None, key: str) -> Iterator[Path]:
    """An empty folder that is removed afterwards. Its path follows from `key` where it can."""
    if parent is not None:
        digest = hashlib.sha256(os.fsencode(key)).hexdigest()
        folder = parent / f".bitwright-model-{digest[:16]}"
        folder.mkdir(mode=0o700, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if try_lock(lock):
                try:
                    for left in folder.iterdir():  # by a call that was killed
                        shutil.rmtree(left)
                    yield folder
                finally:
                    shutil.rmtree(folder, ignore_errors=True)
                return
        finally:
            os.close(lock)
    with tempfile.TemporaryDirectory(prefix=".bitwright-model-", dir=parent) as name:
        yield Path(name)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # a file system with no locks gives another
        return not isinstance(error, BlockingIOError)
    return True


def place_for(options: Mapping[str, Any]) -> tuple[Path | None, str]:
    """Where the program keeps its own work: in `work`, or else on OUT's disk."""
    out, work = (options.get(key) and Path(options[key]).resolve() for key in ("out", "work"))
    if work and not (out and work.is_relative_to(out)):  # which the program refuses
        work.mkdir(parents=True, exist_ok=True)
        return work, ""
    if not out:
        return None, ""
    return next(folder for folder in out.parents if folder.exists()), str(out)


@contextmanager
def checkpoint_of(model: Any, tokenizer: Any, options: Mapping[str, Any]) -> Iterator[Path]:
    """The same model gives the same files at the same path, so that a second call resumes."""
    model = getattr(model, "_orig_mod", model)  # from torch.compile
    if not (hasattr(model, "save_pretrained") and hasattr(model, "state_dict")):
        raise InputError(
            "model must be a Hub name, a path, or a transformers or peft model, "
            f"not {type(model).__name__}"
        )
    if not hasattr(tokenizer, "save_pretrained"):
        raise InputError("a loaded model needs its tokenizer; pass it as tokenizer=")
    writes_tower = options.get("out") and str(options.get("vision")).lower() != "strip"
    sees = getattr(model.config, "vision_config", None) is not None
    if sees and writes_tower and not hasattr(tokenizer, "image_processor"):
        raise InputError(
            'this model sees pictures; pass its processor as tokenizer=, or vision="strip"'
        )
    adapter = live_adapter(model)
    name = Path(model.name_or_path).name.lstrip(".") or model.config.model_type
    with own_folder(*place_for(options)) as parent:
        folder = parent / (f"{name}-lora" if adapter else name)
        folder.mkdir()
        save_model(model, adapter, folder)
        save_tokenizer(tokenizer, folder)
        for file in folder.iterdir():
            if file.is_file():
                date_by_contents(file)
        yield folder
