"""Writes llama.cpp's float32 logits for token ids: llama_logits.py GGUF IDS_FILE OUT_FILE.

It is a program of its own because llama.cpp aborts its process on a file that it dislikes.
"""

import ctypes
import sys
from ctypes import c_bool, c_char_p, c_float, c_int32, c_void_p
from pathlib import Path

GGML_TYPE_F32 = 0
FLASH_ATTENTION_OFF = 0
# From this many tokens on, llama.cpp decodes weights for BLAS and leaves activations in float.
SMALLEST_FLOAT_BATCH = 32


def structure(*groups):
    """The leading fields of a struct of llama.h, with room for the rest."""
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Struct", (ctypes.Structure,), {"_fields_": [*fields, ("rest", c_void_p * 32)]})


ModelParams = structure(
    (c_void_p, "devices tensor_buft_overrides"),
    (c_int32, "n_gpu_layers split_mode main_gpu"),
    (c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
    (c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts"),
)
ContextParams = structure(
    (c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_threads n_threads_batch"),
    (c_int32, "ctx_type rope_scaling_type pooling_type attention_type flash_attn_type"),
    (c_float, "rope_freq_base rope_freq_scale"),
    (c_float, "yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow"),
    (c_int32, "yarn_orig_ctx"),
    (c_float, "defrag_thold"),
    (c_void_p, "cb_eval cb_eval_user_data"),
    (c_int32, "type_k type_v"),
)
Batch = structure((c_int32, "n_tokens"), (c_void_p, "token embd pos n_seq_id seq_id logits"))

SIGNATURES = {
    "llama_model_default_params": (ModelParams, []),
    "llama_model_load_from_file": (c_void_p, [c_char_p, ModelParams]),
    "llama_model_get_vocab": (c_void_p, [c_void_p]),
    "llama_vocab_n_tokens": (c_int32, [c_void_p]),
    "llama_context_default_params": (ContextParams, []),
    "llama_init_from_model": (c_void_p, [c_void_p, ContextParams]),
    "llama_decode": (c_int32, [c_void_p, Batch]),
    "llama_get_logits": (c_void_p, [c_void_p]),
}


def open_library(stem, signatures):
    folder = Path(sys.base_prefix, "lib")
    (path,) = [path for path in folder.glob(f"lib{stem}.*") if len(path.suffixes) == 1]
    library = ctypes.CDLL(str(path))
    for name, (result, arguments) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def load_library():
    library = open_library("llama", SIGNATURES)
    library.llama_backend_init()
    return library


def load_model(library, path):
    params = library.llama_model_default_params()
    params.n_gpu_layers = 0
    params.check_tensors = True
    params.use_extra_bufts = False  # repacked weights would bypass BLAS
    model = library.llama_model_load_from_file(path.encode(), params)
    assert model, f"llama.cpp cannot load {path}"
    return model


def logits(library, model, ids):
    assert len(ids) >= SMALLEST_FLOAT_BATCH
    params = library.llama_context_default_params()
    params.n_ctx = params.n_batch = params.n_ubatch = len(ids)
    params.n_threads = params.n_threads_batch = 1
    params.flash_attn_type = FLASH_ATTENTION_OFF
    params.type_k = params.type_v = GGML_TYPE_F32
    context = library.llama_init_from_model(model, params)
    assert context, "llama.cpp cannot make a context"
    tokens = (c_int32 * len(ids))(*ids)
    wanted = (c_bool * len(ids))(*[True] * len(ids))
    batch = Batch(len(ids), token=ctypes.addressof(tokens), logits=ctypes.addressof(wanted))
    assert library.llama_decode(context, batch) == 0
    count = len(ids) * library.llama_vocab_n_tokens(library.llama_model_get_vocab(model))
    return ctypes.string_at(library.llama_get_logits(context), count * ctypes.sizeof(c_float))


def main():
    path, ids_file, out_file = sys.argv[1:]
    ids = [int(word) for word in Path(ids_file).read_text().split()]
    library = load_library()
    Path(out_file).write_bytes(logits(library, load_model(library, path), ids))


if __name__ == "__main__":
    main()
