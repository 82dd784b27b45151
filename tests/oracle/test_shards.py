"""Each runtime loads a model that is cut into several files."""

import pytest
from programs import bitwright, bitwright_json, quantize
from runtimes import assert_close, llama_logits, mlx_logits, our_logits, transformers_logits
from tiny_models import token_ids

IDS = token_ids(48)
RUNTIMES = {
    "gguf": lambda out, ids: llama_logits(min(out.glob("*.gguf")), ids),
    "mlx": mlx_logits,
    "compressed-tensors": transformers_logits,
}


@pytest.mark.parametrize("form", RUNTIMES)
def test_shards_hold_the_same_model(tiny, tmp_path, form):
    options, out = ("--format", form, "--bits", 4), tmp_path / "out"
    result = bitwright_json("quantize", tiny(), "-o", out, *options, "--shard-size", "300KB")
    sizes = [file.stat().st_size for file in out.glob("*-of-0000*")]
    assert len(sizes) > 2
    assert max(sizes) < 320_000  # with a header
    assert sum(sizes) == result["bytes"]
    whole = our_logits(tiny(), IDS, quantize(tiny(), tmp_path / "whole", *options))
    assert_close(our_logits(tiny(), IDS, out), whole, 0)
    assert_close(RUNTIMES[form](out, IDS), whole, 1e-3)


def test_one_named_file_has_no_shards(tiny, tmp_path):
    call = ("quantize", tiny(), "-o", tmp_path / "a.gguf", "--bits", 4, "--shard-size", "1MB")
    assert "needs a folder" in bitwright(*call, status=2).stderr
