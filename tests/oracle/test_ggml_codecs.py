"""Our ggml codecs against the two decoders that llama.cpp ships: libggml-base and `gguf`."""

import ctypes
import subprocess

import gguf
import numpy as np
import pytest
from programs import BUILD, ORACLES

CODEBOOKS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
BLOCK_CODECS = [
    *CODEBOOKS,
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_XS",
    "IQ4_NL",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
]
CODECS = [*BLOCK_CODECS, "f16", "bf16", "f32"]
HALF_DECODERS = {"f16": "ggml_fp16_to_fp32_row", "bf16": "ggml_bf16_to_fp32_row"}


@pytest.fixture(scope="module")
def ggml():
    library = ctypes.CDLL(str(min((ORACLES / "lib").glob("libggml-base.*"))))
    library.ggml_type_name.restype = ctypes.c_char_p
    library.ggml_blck_size.restype = ctypes.c_int64
    library.ggml_type_size.restype = ctypes.c_size_t
    return library


def probe(*words, data=b""):
    command = [BUILD / "codec_probe", *map(str, words)]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def ggml_type(codec):
    return gguf.GGMLQuantizationType[codec.upper()]


def decode_with_package(codec, data):
    with np.errstate(all="ignore"):
        return gguf.dequantize(np.frombuffer(data, np.uint8), ggml_type(codec))


def decode_with_library(ggml, codec, data):
    if codec == "f32":
        return np.frombuffer(data, np.float32)
    block, size = gguf.GGML_QUANT_SIZES[ggml_type(codec)]
    weights = np.empty(len(data) // size * block, np.float32)
    symbol = HALF_DECODERS.get(codec, "dequantize_row_" + codec.lower().replace("_k", "_K"))
    getattr(ggml, symbol)(data, ctypes.c_void_p(weights.ctypes.data), ctypes.c_int64(weights.size))
    return weights


def bits(weights):
    """The bits of each weight, with one pattern for every NaN."""
    return np.where(np.isnan(weights), np.float32("nan"), weights).view(np.uint32)


def assert_decoders_agree(ggml, codec, data):
    ours = np.frombuffer(probe("decode", codec, data=data), np.float32)
    np.testing.assert_array_equal(bits(ours), bits(decode_with_library(ggml, codec, data)))
    np.testing.assert_array_equal(bits(ours), bits(decode_with_package(codec, data)))
    return ours


def test_every_type_has_the_name_and_size_that_ggml_gives_it(ggml):
    rows = [line.split() for line in probe("types").decode().splitlines()]
    ours = {int(row[0]): (row[1].lower(), int(row[2]), int(row[3])) for row in rows}
    theirs = {
        kind: (
            ggml.ggml_type_name(kind).decode().lower(),
            ggml.ggml_blck_size(kind),
            ggml.ggml_type_size(kind),
        )
        for kind in map(int, gguf.GGMLQuantizationType)
    }
    assert ours == theirs | {42: ("q2_0", 64, 18)}  # which test_low_types.py runs
    assert {row[1] for row in rows if row[4] == "1"} == {*CODECS, "MXFP4", "NVFP4", "Q2_0"}


@pytest.mark.parametrize("codec", [*CODECS, "TQ1_0", "TQ2_0"])
def test_random_bytes_decode_bit_for_bit(ggml, codec):
    block, size = gguf.GGML_QUANT_SIZES[ggml_type(codec)]
    data = np.random.default_rng(1).bytes(size * (1001 * 256 // block))
    assert np.isfinite(assert_decoders_agree(ggml, codec, data)).mean() > 0.9


@pytest.mark.parametrize("search", [0, 1])
@pytest.mark.parametrize("codec", CODECS)
def test_ggml_reads_back_the_weights_that_we_rounded(ggml, codec, search):
    weights = np.random.default_rng(2).normal(0, 0.05, (37, 768)).astype(np.float32)
    weights[1] = 0
    weights[2] = np.abs(weights[2])
    weights[3] *= 1e-5
    output = probe("encode", codec, weights.shape[1], search, data=weights.tobytes())
    rounded = np.frombuffer(output[: weights.nbytes], np.float32)

    decoded = assert_decoders_agree(ggml, codec, output[weights.nbytes :])
    np.testing.assert_array_equal(decoded, rounded)
    width = int(next(filter(str.isdigit, codec))) if codec in BLOCK_CODECS else 8
    assert np.linalg.norm(decoded - weights.ravel()) < 1.8 * 2**-width * np.linalg.norm(weights)


@pytest.mark.parametrize("codec", CODEBOOKS)
def test_our_words_are_nearer_than_those_that_ggml_finds(ggml, codec):
    weights = np.random.default_rng(3).standard_t(6, (64, 1024)).astype(np.float32)
    output = probe("encode", codec, weights.shape[1], 1, data=weights.tobytes())
    ours = output[weights.nbytes :]
    theirs = ctypes.create_string_buffer(len(ours))
    equal = np.ones(weights.shape[1], np.float32)
    sizes = map(ctypes.c_int64, (0, *weights.shape))
    ggml.ggml_quantize_chunk(int(ggml_type(codec)), weights.ctypes, theirs, *sizes, equal.ctypes)

    def error(blocks):
        return np.linalg.norm(decode_with_package(codec, blocks) - weights.ravel())

    assert error(ours) < error(theirs.raw) < 1.15 * error(ours)
