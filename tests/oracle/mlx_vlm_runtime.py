"""mlx-vlm, which is installed apart from the other runtimes."""

import sys
from importlib import import_module

import mlx.core as mx
import numpy as np
from programs import ROOT

sys.path.append(str(ROOT / ".env/mlx-vlm"))
mlx_vlm = import_module("mlx_vlm")


def mlx_vlm_logits(folder, ids, **picture):
    """In float32. `picture` holds torch's tensors for the tower."""
    model, _ = mlx_vlm.load(str(folder))
    model.set_dtype(mx.float32)
    inputs = {name: mx.array(values.numpy()) for name, values in picture.items()}
    pixels = inputs.pop("pixel_values", None)
    return np.array(model(mx.array([ids]), pixels, mask=None, **inputs).logits[0])
