# tiny_models imports torch, which must come before any test imports MLX: MLX would load the
# system's libstdc++, which can be too old for torch.
import json

import pytest
import transformers
from family_cases import TEXT_MODELS
from tiny_models import write_model
from tiny_vision import family_of, write_vision_model
from transformers.integrations.compressed_tensors import CompressedTensorsDequantize

transformers.logging.disable_progress_bar()

collect_ignore = ["test_vllm.py"]  # unless it is named, as by `make test-vllm`


def written_once(write, tmp_path_factory):
    folders = {}

    def get(family="llama", **options):
        key = json.dumps([family, options], sort_keys=True, default=str)
        if key not in folders:
            folders[key] = write(tmp_path_factory.mktemp(family), family, **options)
        return folders[key]

    return get


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(family, **options) is the folder of a checkpoint from `write_model`.

    Tests share these folders, so copy one before changing it.
    """
    return written_once(write_model, tmp_path_factory)


@pytest.fixture(scope="session")
def tiny_vision(tmp_path_factory):
    """The same for a name in VISION_MODELS."""
    return written_once(write_vision_model, tmp_path_factory)


@pytest.fixture(scope="session")
def tiny_case(tiny, tiny_vision):
    """The same for any name in CASES."""

    def get(name, **options):
        if name in TEXT_MODELS:
            return tiny(family_of(name), **TEXT_MODELS[name] | options)
        return tiny_vision(name, **options)

    return get


@pytest.fixture
def experts_in_float32(monkeypatch):
    """transformers decodes packed experts in their scales' type, whatever the model's type."""
    convert = CompressedTensorsDequantize.convert

    def widened(self, tensors, *arguments, **options):
        scales = {key: [s.float() for s in tensors[key]] for key in tensors if "_scale" in key}
        return convert(self, tensors | scales, *arguments, **options)

    monkeypatch.setattr(CompressedTensorsDequantize, "convert", widened)
