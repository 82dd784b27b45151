"""Small published models, quantized without calibration, answer a question in both runtimes."""

import json
import os
import re
from pathlib import Path

import mlx.core as mx
import mlx_lm
import pytest
from huggingface_hub import hf_hub_download
from mlx_vlm_runtime import mlx_vlm
from PIL import Image, ImageDraw
from programs import llama_tool, quantize
from runtimes import gguf_file, llama_tokens, source_tokens
from tiny_tokenizers import MIXED_TEXT

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
QUESTION = "What is the capital of France?"
ANSWER_TOKENS = 10
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
VISION_FILES = [
    *("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
    *("preprocessor_config.json", "processor_config.json", "chat_template.json"),
]
PICTURE_QUESTION = "Describe this image briefly."


@pytest.mark.parametrize("model", MODELS)
def test_llama_cpp_tokenizes_and_answers(model, tmp_path):
    out = gguf_file(quantize(model, tmp_path / "out", "--format", "gguf", "--bits", 5))
    source = Path(hf_hub_download(model, "tokenizer.json")).parent
    for text in (MIXED_TEXT, "<|im_start|>user\nHi<|im_end|><|start_of_role|>a<|end_of_text|>"):
        assert llama_tokens(out, text) == source_tokens(source, text)

    chat = ("--jinja", "--conversation", "--single-turn", "--prompt", QUESTION)
    greedy = ("--temp", 0, "--predict", ANSWER_TOKENS, "--ctx-size", 256, "--no-warmup")
    assert "Paris" in llama_tool("completion", "-m", out, *chat, *greedy, input="").stdout


@pytest.mark.parametrize("model", [MODELS[0], pytest.param(MODELS[1], marks=pytest.mark.slow)])
def test_mlx_lm_answers(model, tmp_path):
    out = quantize(model, tmp_path / "out", "--format", "mlx", "--bits", 5)
    network, tokenizer = mlx_lm.load(str(out))
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
    assert "Paris" in mlx_lm.generate(network, tokenizer, prompt, max_tokens=ANSWER_TOKENS)


@pytest.fixture(scope="module")
def vision_source(tmp_path_factory):
    """The model, set to take a picture as one tile and not as seventeen."""
    folder = tmp_path_factory.mktemp("smolvlm")
    for name in VISION_FILES:
        (folder / name).symlink_to(hf_hub_download(VISION_MODEL, name))
    processor = folder / "preprocessor_config.json"
    settings = json.loads(processor.read_text()) | {"size": {"longest_edge": 512}}
    processor.unlink()
    processor.write_text(json.dumps(settings))
    return folder


@pytest.fixture
def red_circle(tmp_path):
    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).ellipse((96, 96, 416, 416), "red")
    picture.save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


def assert_describes_the_circle(answer):
    words = set(re.findall(r"\w+", answer.lower()))
    assert "red" in words, answer
    assert words & {"circle", "circular", "round"}, answer


def test_llama_cpp_describes_a_picture(vision_source, red_circle, tmp_path):
    out = quantize(vision_source, tmp_path / "out.gguf", "--bits", 5)
    files = ("-m", out, "--mmproj", tmp_path / "mmproj-out.gguf", "--image", red_circle)
    greedy = (
        "--temp",
        0,
        "--predict",
        2 * ANSWER_TOKENS,
        "--ctx-size",
        512,
        "--no-warmup",
        "-fa",
        "off",
    )
    fast = os.environ | {"MTMD_BACKEND_DEVICE": "BLAS"}
    done = llama_tool("mtmd-cli", *files, "--prompt", PICTURE_QUESTION, *greedy, env=fast)
    assert_describes_the_circle(done.stdout)


@pytest.mark.slow
def test_mlx_vlm_describes_a_picture(vision_source, red_circle, tmp_path):
    out = quantize(vision_source, tmp_path / "out", "--format", "mlx", "--bits", 5)
    model, processor = mlx_vlm.load(str(out))
    model.set_dtype(mx.float32)  # MLX's bfloat16 products are slow on a CPU
    prompt = mlx_vlm.apply_chat_template(processor, model.config, PICTURE_QUESTION, num_images=1)
    answer = mlx_vlm.generate(model, processor, prompt, [str(red_circle)], max_tokens=20).text
    assert_describes_the_circle(answer)
