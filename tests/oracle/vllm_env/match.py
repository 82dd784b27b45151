"""Usage: match.py REQUEST.json ANSWER.json, in the environment that install.sh makes.

The request maps each model folder to names of vLLM's modules. The answer gives, for each of those,
the scheme that vLLM finds and the class that would run it, or null for a float module.
"""

import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
from vllm import ModelRegistry
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import (
    CompressedTensorsConfig,
    CompressedTensorsKVCacheMethod,
)
from vllm.model_executor.layers.quantization.compressed_tensors.schemes import (
    compressed_tensors_w4a4_nvfp4,
)
from vllm.model_executor.model_loader.utils import configure_quant_config
from vllm.model_executor.models.llama import LlamaForCausalLM


def load(folder):
    config = json.loads(Path(folder, "config.json").read_text())
    name = config["architectures"][0].replace("Model", "ForCausalLM")
    model = ModelRegistry.models[name].load_model_cls()
    matcher = CompressedTensorsConfig.from_config(config["quantization_config"])
    # A class tells the matcher what it fuses in one of these two ways. Neither builds a model.
    configure_quant_config(matcher, model)
    model.__new__(model, matcher)
    if config.get("q_lora_rank"):  # which the class adds while it builds the model
        matcher.packed_modules_mapping["fused_qkv_a_proj"] = ["q_a_proj", "kv_a_proj_with_mqa"]
    if model.__name__ == "TransformersForCausalLM":  # as does this one, for what it finds to fuse
        matcher.packed_modules_mapping |= LlamaForCausalLM.packed_modules_mapping
    CompressedTensorsKVCacheMethod.validate_kv_cache_scheme(matcher.kv_cache_scheme)
    return matcher


def brief(arguments):
    """Such as int4/group/128/asymmetric."""
    if arguments is None:
        return None
    parts = [
        f"{arguments.type}{arguments.num_bits}",
        arguments.strategy,
        arguments.group_size or "x".join(map(str, arguments.block_structure or [])),
        "" if arguments.symmetric else "asymmetric",
    ]
    return "/".join(str(part) for part in parts if part)


def describe(matcher, name):
    layer = torch.nn.Linear(1, 1)
    found = matcher.get_scheme_dict(layer, name)
    if found is None:
        return None
    runner = type(matcher.get_scheme(layer, name)).__name__.removeprefix("CompressedTensors")
    return [brief(found["weights"]), brief(found["input_activations"]), runner]


def main(request, answer):
    # There is no engine and no GPU, which schemes ask for a float type, a generation and a kernel.
    engine = MagicMock()
    engine.model_config.dtype = torch.bfloat16
    CompressedTensorsConfig._check_scheme_supported = staticmethod(
        lambda _capability, error=True, match_exact=False: not match_exact
    )
    compressed_tensors_w4a4_nvfp4.init_nvfp4_linear_kernel = MagicMock()
    results = {}
    with set_current_vllm_config(engine):
        for folder, names in json.loads(Path(request).read_text()).items():
            matcher = load(folder)
            results[folder] = {name: describe(matcher, name) for name in names}
    Path(answer).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
