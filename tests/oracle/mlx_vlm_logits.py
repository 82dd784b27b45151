"""Writes mlx-vlm's float32 logits for token ids: mlx_vlm_logits.py FOLDER IDS_FILE OUT_FILE.

It is a program of its own because mlx-vlm is installed apart from the other runtimes.
"""

import sys
from importlib import import_module
from pathlib import Path

import torch  # noqa: F401  It needs a newer C++ library than MLX would load first.
from programs import ROOT


def main(folder, ids_file, out_file):
    sys.path.append(str(ROOT / ".env/mlx-vlm"))
    model = import_module("mlx_vlm.utils").load_model(Path(folder))
    mx = import_module("mlx.core")
    model.set_dtype(mx.float32)
    ids = [int(word) for word in Path(ids_file).read_text().split()]
    Path(out_file).write_bytes(bytes(memoryview(model(mx.array([ids])).logits[0])))


if __name__ == "__main__":
    main(*sys.argv[1:])
