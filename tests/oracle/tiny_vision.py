"""Tiny seeded vision models, and one picture as each of them takes it."""

import copy
import json

import numpy as np
import torch
from tiny_models import COMMON, LATENT, randomize
from tiny_tokenizers import VOCABULARY, write_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

SIDE, PATCH = 96, 16
GRID = SIDE // PATCH
PICTURE = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
MEAN, DEVIATION = [0.5, 0.45, 0.4], [0.5, 0.3, 0.25]
IMAGE_TOKEN = VOCABULARY - 1

TEXT = {key: value for key, value in COMMON.items() if key != "rope_theta"} | {"head_dim": 64}
TOWER = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": PATCH,
}
QWEN_TOWER = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "depth": 2,
    "num_heads": 2,
    "patch_size": PATCH,
    "out_hidden_size": 256,
    "num_position_embeddings": GRID * GRID,
}
QWEN_TOKENS = {"image_token_id": IMAGE_TOKEN, "video_token_id": 510, "vision_start_token_id": 509}
ROPE = {"rope_type": "default", "rope_theta": 5000.0}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "rope_parameters": ROPE | {"partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]},
}
WINDOWS = {"sliding_window": 24, "tie_word_embeddings": True}
GEMMA4 = WINDOWS | {"global_head_dim": 128, "vocab_size_per_layer_input": VOCABULARY}
GEMMA4_WRAPPER = {
    "vision_config": TOWER
    | {"num_key_value_heads": 2, "position_embedding_size": 64, "standardize": True},
    "image_token_id": IMAGE_TOKEN,
}
PIXTRAL = {
    "vision_config": TOWER | {"model_type": "pixtral", "image_size": SIDE, "hidden_act": "silu"},
    "image_token_index": IMAGE_TOKEN,
}
GROWING_YARN = {
    "rope_type": "yarn",
    "rope_theta": 5000.0,
    "factor": 16.0,
    "original_max_position_embeddings": 32,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
QWEN4 = DELTA | {
    "hc_count": 3,
    "hc_lowrank": 64,
    "output_gate_type": "sigmoid",
    "indexer_n_heads": 8,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 256,
    "indexer_compress_ratio": 4,
}
QWEN4_EXPERTS = EXPERTS | {"moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}
NGRAMS = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "ple_layer_ids": [2],
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 1000,
    "split_ngram_parts": 16,
}
QWEN_WRAPPER = QWEN_TOKENS | {"vision_config": QWEN_TOWER}

# By model_type, a dash and what is special: the decoder's settings and the wrapper's.
VISION_MODELS = {
    "qwen2_5_vl": (
        {"rope_parameters": ROPE | {"mrope_section": [8, 12, 12]}, "rms_norm_eps": 1e-9},
        QWEN_TOKENS | {"vision_config": QWEN_TOWER | {"fullatt_block_indexes": [1]}},
    ),
    "qwen3_5": (DELTA, QWEN_WRAPPER),
    "qwen3_5_moe": (
        DELTA
        | {"num_experts": 4, "num_experts_per_tok": 2, "tie_word_embeddings": True}
        | {"moe_intermediate_size": 256, "shared_expert_intermediate_size": 256},
        QWEN_WRAPPER,
    ),
    "qwen3_vl": (
        {"rope_parameters": ROPE | {"mrope_section": [11, 11, 10]}, "tie_word_embeddings": True},
        QWEN_TOKENS | {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [1]}},
    ),
    "qwen3_vl_moe": (
        EXPERTS
        | {"rope_parameters": ROPE | {"mrope_section": [11, 11, 10]}, "moe_intermediate_size": 512},
        QWEN_TOKENS | {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [1]}},
    ),
    "qwen4": (QWEN4 | {"output_gate_type": None}, QWEN_WRAPPER),
    "qwen4_exp": (QWEN4 | QWEN4_EXPERTS | NGRAMS, QWEN_WRAPPER),
    "qwen4_moe": (QWEN4 | QWEN4_EXPERTS | {"tie_word_embeddings": True}, QWEN_WRAPPER),
    "gemma3": (
        WINDOWS
        | {"layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 64}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        {"vision_config": TOWER | {"image_size": SIDE, "vision_use_head": False}}
        | {"mm_tokens_per_image": 9, "image_token_index": IMAGE_TOKEN},
    ),
    "gemma4-sharing": (
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "intermediate_size": 256}
        | {"hidden_size_per_layer_input": 64, "final_logit_softcapping": 5.0},
        GEMMA4_WRAPPER
        | {"vision_config": GEMMA4_WRAPPER["vision_config"] | {"use_clipped_linears": True}}
        | {"audio_config": {"hidden_size": 64, "num_hidden_layers": 1, "output_proj_dims": 64}},
    ),
    "gemma4-experts": (
        GEMMA4
        | {"layer_types": ["sliding_attention", "full_attention"]}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
        | {"moe_intermediate_size": 256, "hidden_size_per_layer_input": 0},
        GEMMA4_WRAPPER,
    ),
    "gemma4_unified": (
        WINDOWS
        | {"layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 128}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        {"vision_config": {"mm_embed_dim": 256, "output_proj_dims": 256, "mm_posemb_size": 64}}
        | {"audio_config": {"audio_embed_dim": 640}, "image_token_id": IMAGE_TOKEN},
    ),
    "muse_glimmer": (
        {"sliding_window": 24, "rope_parameters": ROPE, "qk_scale_factor": 1.5},
        {"vision_config": TOWER | {"pos_emb_height": GRID, "pos_emb_width": GRID}}
        | {"out_hidden_size": 512, "projector_hidden_size": 256}
        | {"image_token_id": IMAGE_TOKEN, "video_token_id": 510},
    ),
    "mistral3": (
        {"model_type": "mistral", "sliding_window": None, "rope_parameters": ROPE},
        PIXTRAL,
    ),
    "mistral3-ministral": (
        {"model_type": "ministral3", "rope_parameters": GROWING_YARN, "tie_word_embeddings": True},
        PIXTRAL,
    ),
    "mistral3-mistral4": (
        {key: LATENT[key] for key in LATENT.keys() - {"scoring_func", "topk_method"}}
        | {"model_type": "mistral4", "head_dim": 160, "rope_parameters": GROWING_YARN},
        PIXTRAL,
    ),
    "idefics3": (
        {"model_type": "llama", "rope_parameters": ROPE},
        {"vision_config": TOWER | {"image_size": SIDE}}
        | {"image_token_id": IMAGE_TOKEN, "pad_token_id": 0},
    ),
}


def family_of(name):
    return name.split("-")[0]


def write_processor(folder, family):
    settings = {"image_mean": MEAN, "image_std": DEVIATION, "size": {"longest_edge": SIDE}}
    if family.startswith("gemma4"):  # whose tower shifts the pixels itself
        whole = {"image_processor": {"do_normalize": False}}
        (folder / "processor_config.json").write_text(json.dumps(whole))
    else:
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def rename_token(folder, index, text, *, special=True):
    """Turns a token that was learnt last into an added one."""
    file = folder / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    model = tokenizer["model"]
    (old,) = [token for token, number in model["vocab"].items() if number == index]
    model["vocab"][text] = model["vocab"].pop(old)
    model["merges"] = [pair for pair in model["merges"] if old not in [*pair, "".join(pair)]]
    added = {"id": index, "content": text, "special": special}
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | added)
    file.write_text(json.dumps(tokenizer))


def name_picture_tokens(folder, **tokens):
    """The vocabulary's last tokens become these, and the tokenizer's attributes."""
    for index, text in enumerate(tokens.values(), start=VOCABULARY - len(tokens)):
        rename_token(folder, index, text)
    file = folder / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"extra_special_tokens": tokens}))


@torch.no_grad()
def write_vision_model(folder, name, *, decoder_alone=False, **overrides):
    """Writes a checkpoint with `overrides` in its text_config, and returns `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    family = family_of(name)
    text, wrapper = copy.deepcopy(VISION_MODELS[name])
    ids = write_tokenizer(folder, "gemma" if family.startswith("gemma") else "byte-level")
    if family == "mistral3":
        rename_token(folder, IMAGE_TOKEN - 1, "[IMG_BREAK]")
    if family == "gemma3":  # whose processor does not load without them
        marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
        name_picture_tokens(folder, **marks, image_token="<image_soft_token>")
    text = TEXT | ids | {"pad_token_id": 0} | text | overrides
    tied = text["tie_word_embeddings"]
    config = AutoConfig.for_model(family, text_config=text, tie_word_embeddings=tied, **wrapper)
    if decoder_alone:
        model = AutoModelForCausalLM.from_config(config.text_config)
    else:
        model = AutoModelForImageTextToText.from_config(config)
    randomize(model.to(torch.bfloat16), 0)
    generator = torch.Generator().manual_seed(1)
    for key, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if key.endswith(("layer_scalar", "std_scale")):
            tensor.copy_((0.2 * noise).exp())
        elif key.endswith(("input_max", "output_min")):  # the other two bounds stay infinite
            tensor.fill_(2 if key.endswith("max") else -2)
        elif key.endswith("std_bias"):
            tensor.copy_(0.2 * noise)
        elif tensor.ndim > 3:
            tensor.copy_(noise / tensor[0].numel() ** 0.5)
        elif family.startswith("gemma4") and key.endswith(
            "q_norm.weight"
        ):  # which scales the scores
            tensor.mul_(0.125)
    model.save_pretrained(folder)
    if not decoder_alone:
        write_processor(folder, family)
    return folder


def picture_inputs(name):
    """What the model's processor would make of PICTURE, and how many tokens it takes."""
    family = family_of(name)
    pixels = torch.tensor(PICTURE).float() / 255
    if family == "gemma4":
        patches = pixels.view(GRID, PATCH, GRID, PATCH, 3).transpose(1, 2).reshape(1, GRID**2, -1)
        places = torch.tensor([[(x, y) for y in range(GRID) for x in range(GRID)]])
        return {"pixel_values": patches, "image_position_ids": places}, 4
    if family == "gemma4_unified":
        patches = pixels.view(2, SIDE // 2, 2, SIDE // 2, 3).transpose(1, 2).reshape(1, 4, -1)
        places = torch.tensor([[(0, 0), (1, 0), (0, 1), (1, 1)]])
        return {"pixel_values": patches, "image_position_ids": places}, 4
    image = ((pixels - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(2, 0, 1)[None]
    if family.startswith("qwen"):
        blocks = image.expand(2, -1, -1, -1).reshape(2, 3, *[GRID // 2, 2, PATCH] * 2)
        patches = blocks.permute(2, 5, 3, 6, 1, 0, 4, 7).reshape(GRID**2, -1)
        return {"pixel_values": patches, "image_grid_thw": torch.tensor([[1, GRID, GRID]])}, 9
    if family == "muse_glimmer":
        cells = image.expand(2, -1, -1, -1).reshape(2, 3, GRID, PATCH, GRID, PATCH)
        patches = cells.permute(2, 4, 0, 1, 3, 5).reshape(GRID**2, -1)
        return {"pixel_values": patches, "image_grid_thw": torch.tensor([[1, GRID, GRID]])}, 9
    if family == "mistral3":
        return {"pixel_values": image, "image_sizes": torch.tensor([[SIDE, SIDE]])}, 9
    return {"pixel_values": image[None] if family == "idefics3" else image}, 9
