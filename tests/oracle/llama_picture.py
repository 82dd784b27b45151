"""Writes what llama.cpp makes of a picture, in float32: llama_picture.py GGUF MMPROJ RGB OUT_FILE.

RGB holds the bytes of a square picture. A last argument of --newer picks the newer llama.cpp.
"""

import ctypes
import math
import sys
from ctypes import c_bool, c_char_p, c_float, c_int32, c_size_t, c_void_p
from pathlib import Path

import llama_logits
from llama_logits import FLASH_ATTENTION_OFF, load_library, load_model, open_library, structure
from programs import newer_llama

IMAGE_CHUNK = 1
NEWER = sys.argv[5:] == ["--newer"]

Params = structure(
    (c_bool, "use_gpu"),
    (c_void_p, "device" if NEWER else ""),
    (c_bool, "print_timings"),
    (c_int32, "n_threads"),
    (c_void_p, "image_marker media_marker"),
    (c_int32, "flash_attn_type"),
    (c_bool, "warmup"),
    (c_int32, "image_min_tokens image_max_tokens"),
)
Text = structure(
    (c_char_p, "text"),
    (c_size_t, "text_len" if NEWER else ""),
    (c_bool, "add_special parse_special"),
)

SIGNATURES = {
    "llama_model_n_embd_inp": (c_int32, [c_void_p]),
    "mtmd_context_params_default": (Params, []),
    "mtmd_default_marker": (c_char_p, []),
    "mtmd_init_from_file": (c_void_p, [c_char_p, c_void_p, Params]),
    "mtmd_bitmap_init": (c_void_p, [c_int32, c_int32, c_char_p]),
    "mtmd_input_chunks_init": (c_void_p, []),
    "mtmd_tokenize": (c_int32, [c_void_p] * 4 + [c_size_t]),
    "mtmd_input_chunks_size": (c_size_t, [c_void_p]),
    "mtmd_input_chunks_get": (c_void_p, [c_void_p, c_size_t]),
    "mtmd_input_chunk_get_type": (c_int32, [c_void_p]),
    "mtmd_input_chunk_get_n_tokens": (c_size_t, [c_void_p]),
    "mtmd_encode_chunk": (c_int32, [c_void_p, c_void_p]),
    "mtmd_get_output_embd": (c_void_p, [c_void_p]),
}


def picture_chunk(library, context, pixels):
    side = math.isqrt(len(pixels) // 3)
    bitmap = c_void_p(library.mtmd_bitmap_init(side, side, pixels))
    chunks = library.mtmd_input_chunks_init()
    marker = library.mtmd_default_marker()
    text = Text(marker, len(marker)) if NEWER else Text(marker)
    assert library.mtmd_tokenize(context, chunks, ctypes.byref(text), ctypes.byref(bitmap), 1) == 0
    count = library.mtmd_input_chunks_size(chunks)
    parts = [library.mtmd_input_chunks_get(chunks, index) for index in range(count)]
    return [part for part in parts if library.mtmd_input_chunk_get_type(part) == IMAGE_CHUNK][-1]


def load_newer(model_file):
    """Leaves the model's parameters, whose layout differs too, at their defaults."""
    ending = "dylib" if sys.platform == "darwin" else "so"
    library = ctypes.CDLL(str(newer_llama(f"bin/libmtmd.{ending}")))
    for name, (result, arguments) in (llama_logits.SIGNATURES | SIGNATURES).items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.llama_backend_init()
    params = library.llama_model_default_params()
    model = library.llama_model_load_from_file(model_file.encode(), params)
    assert model, f"llama.cpp cannot load {model_file}"
    return model, library


def load_older(model_file):
    return load_model(load_library(), model_file), open_library("mtmd", SIGNATURES)


def main(model_file, projector_file, picture_file, out_file):
    model, library = (load_newer if NEWER else load_older)(model_file)
    params = library.mtmd_context_params_default()
    params.use_gpu = params.warmup = False
    params.n_threads = params.image_min_tokens = 1
    params.flash_attn_type = FLASH_ATTENTION_OFF
    context = library.mtmd_init_from_file(projector_file.encode(), model, params)
    if NEWER and not context:  # it refuses a minimum for a tower with no maximum, such as idefics3
        params.image_min_tokens = -1
        context = library.mtmd_init_from_file(projector_file.encode(), model, params)
    assert context, f"llama.cpp cannot load {projector_file}"
    chunk = picture_chunk(library, context, Path(picture_file).read_bytes())
    assert library.mtmd_encode_chunk(context, chunk) == 0
    count = library.mtmd_input_chunk_get_n_tokens(chunk) * library.llama_model_n_embd_inp(model)
    values = library.mtmd_get_output_embd(context)
    Path(out_file).write_bytes(ctypes.string_at(values, count * ctypes.sizeof(c_float)))


if __name__ == "__main__":
    main(*sys.argv[1:5])
