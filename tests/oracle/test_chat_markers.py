"""Our chats beside those of real templates, which llama.cpp's sources collect."""

import json
import re

import pytest
from programs import BUILD, ROOT, run
from tokenizer_folders import save_json
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

TEMPLATES = ROOT / ".env/llama-newer/templates"

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "One and two?"}
ANSWER = {"role": "assistant", "content": "Three."}
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": "one", "b": 2}}}
CHATS = {
    "system": [SYSTEM, USER, ANSWER],
    "bare": [USER, ANSWER, USER, ANSWER],
    "reasoning": [SYSTEM, USER, ANSWER | {"reasoning_content": "Hm.", "thinking": "Hm."}],
    "call": [
        SYSTEM,
        USER,
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "name": "add", "content": "3"},
        ANSWER,
    ],
}

# template: the chats that it cannot write
MODELS = {
    "GLM-4.7-Flash": [],
    "LFM2-8B-A1B": ["reasoning", "call"],
    "LFM2.5-8B-A1B": [],
    "LFM2.5-Instruct": ["reasoning", "call"],
    "MiniMax-M2": [],
    "NVIDIA-Nemotron-Nano-v2": ["reasoning"],
    "deepseek-ai-DeepSeek-V3.2": [],
    "microsoft-Phi-3.5-mini-instruct": ["reasoning", "call"],
    "muse-glimmer": [],
    "openai-gpt-oss-120b": [],
    "poolside-Laguna-S-2.1": [],
    "poolside-Laguna-XS-2.1": [],
    "poolside-Laguna-XS.2": [],
}
# template: a pattern for what it writes and we do not
LEFT_OUT = {
    "NVIDIA-Nemotron-Nano-v2": "<think>\n",  # takes a last answer for the start of a thought
    "microsoft-Phi-3.5-mini-instruct": "<eos>$",
    "muse-glimmer": "\nKnowledge cutoff: .*\nCurrent date: .*",
    "openai-gpt-oss-120b": '"(?=3)|(?<=3)"',  # quotes a tool's result
}


@pytest.mark.parametrize("model", MODELS)
def test_chats_are_as_the_template_writes_them(tmp_path, model):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    letters = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=letters,
        bos_token="<\uff5cbegin\u2581of\u2581sentence\uff5c>" if "DeepSeek" in model else "<bos>",
        eos_token="<eos>",
        chat_template=(TEMPLATES / f"{model}.jinja").read_text("utf-8"),
    )
    tokenizer.save_pretrained(tmp_path)
    chats = {name: chat for name, chat in CHATS.items() if name not in MODELS[model]}
    save_json(tmp_path / "rows.json", list(chats.values()))
    ours = json.loads(run(BUILD / "text_probe", "chats", tmp_path, tmp_path / "rows.json").stdout)
    for (name, chat), text in zip(chats.items(), ours, strict=True):
        theirs = tokenizer.apply_chat_template(chat, tokenize=False, thinking=name == "reasoning")
        theirs = re.sub("Current date: [-0-9]+", "Current date: 2025-08-05", theirs)
        assert text == re.sub(LEFT_OUT.get(model, ""), "", theirs), name
