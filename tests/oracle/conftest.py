# tiny_models imports torch, which must come before any test imports MLX: MLX would load the
# system's libstdc++, which can be too old for torch.
import functools
import json

import pytest
import transformers
from tiny_models import write_model
from tiny_vision import write_vision_model

transformers.logging.disable_progress_bar()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(family, **options) is the folder of a checkpoint from `write_model`.

    Tests share these folders, so copy one before changing it.
    """
    folders = {}

    def get(family="llama", **options):
        key = json.dumps([family, options], sort_keys=True)
        if key not in folders:
            folders[key] = write_model(tmp_path_factory.mktemp(family), family, **options)
        return folders[key]

    return get


@pytest.fixture(scope="session")
def tiny_vision(tmp_path_factory):
    """The same for a name in VISION_MODELS."""
    return functools.cache(lambda name: write_vision_model(tmp_path_factory.mktemp(name), name))
