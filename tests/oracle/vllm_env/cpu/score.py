"""Usage: score.py MODEL IDS_FILE OUT_FILE, in the environment that build.sh makes.

Writes vLLM's float32 log-probabilities of the whole vocabulary after each of the ids.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch

# One process, which stays off the network. vLLM reads these as it is imported.
SETTINGS = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def map_slots(_tokens, _most, starts, positions, table, _stride, slots, block_size, *_):
    """Places tokens in the cache. vLLM's own stand-in for Triton has its arguments out of order."""
    torch.ops._C.compute_slot_mapping_kernel_impl(starts, positions, table, slots, block_size)


def main(folder, ids_file, out_file):
    os.environ.update(SETTINGS)
    from vllm import LLM, SamplingParams
    from vllm.utils import cpu_triton_utils

    cpu_triton_utils._compute_slot_mapping_kernel_impl = map_slots
    ids = [int(word) for word in Path(ids_file).read_text().split()]
    model = LLM(
        folder,
        enforce_eager=True,
        max_model_len=2 * len(ids),
        max_num_batched_tokens=2 * len(ids),
        max_logprobs=-1,
        kv_cache_memory_bytes=2**26,
        gpu_memory_utilization=0.1,  # on a CPU, the share of all memory that must be free
    )
    sampling = SamplingParams(max_tokens=1, logprobs=-1, prompt_logprobs=-1, detokenize=False)
    (done,) = model.generate({"prompt_token_ids": ids}, sampling, use_tqdm=False)
    rows = [*done.prompt_logprobs[1:], *done.outputs[0].logprobs]
    scores = [[row[token].logprob for token in range(len(row))] for row in rows]
    np.array(scores, np.float32).tofile(out_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
