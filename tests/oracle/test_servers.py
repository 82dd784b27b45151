"""Chats end where the model ends them, and Ollama runs our files as the source runs."""

import json
import shutil

import mlx_lm
import numpy as np
import pytest
import torch
from generation import CHAT, chat_prompt, transformers_generation
from programs import quantize
from runtimes import assert_close, load_transformers, source_tokens, transformers_logits
from safetensors.torch import load_file, save_file
from servers import llama_server, ollama_server
from test_families import LOSSLESS_GGUF
from tiny_encoder import write_encoder
from transformers import AutoTokenizer

DENSE_AND_ROUTED = ["llama", "qwen3_moe"]
# Decoders that Ollama runs without llama.cpp. Its sliding windows are a token too wide, so the
# prompt must fit in one; and it takes every sixth layer of Gemma 3 for a full one.
WIDE_WINDOW = {"sliding_window": 64}
SIX_LAYERS = {"num_hidden_layers": 6, "layer_types": [*["sliding_attention"] * 5, "full_attention"]}
OWN_ENGINE = {
    "qwen3_5": {},
    "mistral3-ministral": {},
    "qwen3_5_moe": {},
    "gemma3": WIDE_WINDOW | SIX_LAYERS,
    "gemma4-sharing": WIDE_WINDOW,
    "gemma4-experts": WIDE_WINDOW,
}
ANSWER = " of the"
LIMIT = 64  # tokens, which a chat reaches only if it misses its end
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}]


@pytest.fixture(scope="module")
def ollama():
    with ollama_server() as server:
        yield server


@pytest.fixture(scope="module", params=DENSE_AND_ROUTED)
def parrot(request, tiny, tmp_path_factory):
    """A model that answers anything with ANSWER and its stop token, over and over.

    One loud channel of a token's embedding says how much of that has been said.
    """
    folder = shutil.copytree(tiny(request.param), tmp_path_factory.mktemp("parrot") / "source")
    said = source_tokens(folder, ANSWER + "<|im_end|>")
    tensors = load_file(tiny(request.param) / "model.safetensors")
    table, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    table[:, 0] = 30
    for place, token in enumerate(said):
        table[token, 0] = 0
        table[token, (place + 1) % len(said)] = 30
        head[token, place] = 4
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def chat_in_llama_server(gguf, messages):
    with llama_server(gguf) as ask:
        reply = ask("v1/chat/completions", messages=messages, max_tokens=LIMIT, temperature=0)
    (choice,) = reply["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"].strip()


def chat_in_ollama(ollama, gguf, messages):
    ollama.create("ours", gguf, num_predict=LIMIT, temperature=0)
    printed = ollama.run("ours", messages[0]["content"]).strip()
    reply = ollama.ask("api/chat", model="ours", messages=messages, stream=False)
    assert reply["done_reason"] == "stop"
    return printed


def test_a_chat_stops_in_llama_server_and_ollama(parrot, ollama, tmp_path):
    out = quantize(parrot, tmp_path / "out.gguf", "--bits", 8)
    assert chat_in_llama_server(out, CHAT) == ANSWER.strip()
    assert chat_in_ollama(ollama, out, CHAT) == ANSWER.strip()


def test_a_chat_stops_in_mlx_lm(parrot, tmp_path):
    out = quantize(parrot, tmp_path / "out", "--format", "mlx", "--bits", 8)
    model, tokenizer = mlx_lm.load(str(out))
    answer = mlx_lm.generate(model, tokenizer, chat_prompt(tokenizer), max_tokens=LIMIT)
    assert answer.strip() == ANSWER.strip()


def test_a_chat_stops_in_transformers(parrot, tmp_path):
    out = quantize(parrot, tmp_path / "out", "--format", "compressed-tensors", "--bits", 8)
    assert transformers_generation(out).tokens == source_tokens(parrot, ANSWER + "<|im_end|>")


def test_a_real_model_answers_and_stops(ollama, tmp_path):
    out = quantize(REAL_MODEL, tmp_path / "out.gguf", "--bits", 8)
    for answer in (chat_in_llama_server(out, QUESTION), chat_in_ollama(ollama, out, QUESTION)):
        assert "Paris" in answer
        assert "<|" not in answer


@pytest.mark.parametrize("name", [*DENSE_AND_ROUTED, "deepseek_v3", *OWN_ENGINE])
def test_ollama_gives_the_sources_probabilities(tiny, tiny_vision, ollama, name, tmp_path):
    vision = name in OWN_ENGINE
    source = tiny_vision(name, decoder_alone=True, **OWN_ENGINE[name]) if vision else tiny(name)
    ollama.create("ours", quantize(source, tmp_path / "out.gguf", *LOSSLESS_GGUF), num_predict=1)
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = chat_prompt(tokenizer)
    reply = ollama.ask(
        "api/generate",
        model="ours",
        prompt=chat_prompt(tokenizer, tokenize=False).removeprefix(tokenizer.bos_token),
        raw=True,
        format="json",  # so that the token is a whole character, or it gives no probabilities
        stream=False,
        logprobs=True,
        top_logprobs=20,
    )
    assert reply["prompt_eval_count"] == len(ids)
    found = [entry["logprob"] for entry in reply["logprobs"][0]["top_logprobs"]]
    expected = torch.tensor(transformers_logits(source, ids)[-1]).log_softmax(0).topk(20).values
    assert_close(found, expected, 0.02)


def test_an_embedder_answers_in_llama_server_and_ollama(tiny, ollama, tmp_path):
    source = write_encoder(tiny("qwen3"), tmp_path / "source")
    parts = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(parts.items())
    ]
    (source / "modules.json").write_text(json.dumps(modules))
    (source / "1_Pooling").mkdir()
    pooling = {"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False}
    (source / "1_Pooling/config.json").write_text(json.dumps(pooling))
    text = CHAT[0]["content"]
    ids = AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
    last = load_transformers(source)(ids).last_hidden_state[0, -1].detach().numpy()
    expected = last / np.linalg.norm(last)

    out = quantize(source, tmp_path / "out.gguf", *LOSSLESS_GGUF)
    with llama_server(out, "--embeddings") as ask:
        assert_close(ask("v1/embeddings", input=text)["data"][0]["embedding"], expected, 2e-3)
    ollama.create("embedder", out)
    assert_close(json.loads(ollama.run("embedder", text)), expected, 2e-3)
