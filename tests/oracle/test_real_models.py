"""Two small published models, quantized without calibration, answer a question in both runtimes."""

from pathlib import Path

import mlx_lm
import pytest
from huggingface_hub import hf_hub_download
from programs import llama_tool, quantize
from runtimes import gguf_file, llama_tokens, source_tokens
from tiny_tokenizers import MIXED_TEXT

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
QUESTION = "What is the capital of France?"
ANSWER_TOKENS = 10


@pytest.mark.parametrize("model", MODELS)
def test_llama_cpp_tokenizes_and_answers(model, tmp_path):
    out = gguf_file(quantize(model, tmp_path / "out", "--format", "gguf", "--bits", 5))
    source = Path(hf_hub_download(model, "tokenizer.json")).parent
    for text in (MIXED_TEXT, "<|im_start|>user\nHi<|im_end|><|start_of_role|>a<|end_of_text|>"):
        assert llama_tokens(out, text) == source_tokens(source, text)

    chat = ("--jinja", "--conversation", "--single-turn", "--prompt", QUESTION)
    greedy = ("--temp", 0, "--predict", ANSWER_TOKENS, "--ctx-size", 256, "--no-warmup")
    assert "Paris" in llama_tool("completion", "-m", out, *chat, *greedy, input="").stdout


@pytest.mark.parametrize("model", MODELS)
def test_mlx_lm_answers(model, tmp_path):
    out = quantize(model, tmp_path / "out", "--format", "mlx", "--bits", 5)
    network, tokenizer = mlx_lm.load(str(out))
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
    assert "Paris" in mlx_lm.generate(network, tokenizer, prompt, max_tokens=ANSWER_TOKENS)
