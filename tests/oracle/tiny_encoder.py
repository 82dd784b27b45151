"""Checkpoints with no head, such as text encoders."""

import shutil

from transformers import AutoModel


def write_encoder(source, folder):
    """Saves the decoder of the checkpoint `source` by itself, and returns `folder`."""
    shutil.copytree(source, folder)
    AutoModel.from_pretrained(source).save_pretrained(folder)
    return folder
