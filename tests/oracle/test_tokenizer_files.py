"""Checkpoints with no tokenizer.json, in our tokenizer and in each runtime."""

import functools
import io
import json
from pathlib import Path

import mistral_common
import mlx_lm
import pytest
import sentencepiece
from gguf import GGUFReader
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from programs import quantize
from test_tokenizer import LLAMA3, random_texts
from test_tokenizer import byte_level as split_by
from tiny_tokenizers import MIXED_TEXT, TRAINING_FILES, byte_level
from tokenizer_folders import (
    ROWS,
    assert_all_agree,
    auto_ids,
    llama_ids,
    our_ids,
    save_json,
    to_gguf,
    weights_only,
)
from transformers import AutoTokenizer
from transformers.integrations.mistral.tokenizer import MistralConverter
from transformers.utils.chat_template_utils import render_jinja_template

MISTRAL = Path(mistral_common.__file__).parent / "data"
CASED = "It's getName, I'll see HTTPServer in 2024/\n"
SPECIALS = 40


@functools.cache
def trained_pieces(**options):
    model = io.BytesIO()
    usual = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    sentencepiece.SentencePieceTrainer.train(
        input=TRAINING_FILES,
        model_writer=model,
        model_type="bpe",
        vocab_size=1200,
        character_coverage=0.98,
        byte_fallback=True,
        control_symbols=["[INST]", "<spare>"],
        user_defined_symbols=[",", "<br>"],
        num_threads=1,
        minloglevel=2,
        **usual | options,
    )
    return model.getvalue()


def write_pieces(folder, options=None, **config):
    (folder / "tokenizer.model").write_bytes(trained_pieces(**options or {}))
    save_json(folder / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"} | config)


@functools.cache
def small_tekken(version):
    """The commonest tokens of Mistral NeMo's, with some left over as real files have."""
    tekken = json.loads((MISTRAL / "tekken_240718.json").read_text())
    tekken["vocab"] = tekken["vocab"][:ROWS]
    sizes = {"default_vocab_size": ROWS, "default_num_special_tokens": SPECIALS}
    tekken["config"] |= sizes | {"version": f"v{version}", "num_vocab_tokens": ROWS}
    if version > 3:
        texts = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        tekken["special_tokens"] = [
            {"rank": rank, "token_str": text, "is_control": True}
            for rank, text in enumerate([*texts, "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"])
        ]
    return tekken


def write_tekken(folder, version=7):
    save_json(folder / "tekken.json", small_tekken(version))


def write_vocab_and_merges(folder, name="GPT2Tokenizer"):
    byte_level()[0].model.save(str(folder))
    save_json(folder / "added_tokens.json", {"<tool>": 512})
    save_json(folder / "tokenizer_config.json", {"tokenizer_class": name})


RENAMED = {"added_tokens_decoder": {"4": {"content": "<|im_end|>", "special": True}}}
PIECES = {
    "llama": ("llama", {}),
    "llama-legacy": ("llama", {"legacy": True}),
    "llama-no-space": ("llama", {"add_prefix_space": False}),
    "gemma": ("llama", {"tokenizer_class": "GemmaTokenizer", "mask_token": None}),
    "mistral": ("mistral", RENAMED),
    "mistral-not-legacy": ("mistral", {"legacy": False}),
    "no-dummy-prefix": ("mistral", {"options": {"add_dummy_prefix": False}}),
}


@pytest.mark.parametrize("case", PIECES)
def test_sentencepiece_model(tiny, tmp_path, case):
    family, config = PIECES[case]
    folder = weights_only(tiny, tmp_path / "model", family)
    write_pieces(folder, **config)
    marked = "the<br>one,two[INST] and<|im_end|>then</s>"
    gguf = assert_all_agree(folder, [MIXED_TEXT], only_ours=[marked, *random_texts(5, 200)])
    assert llama_ids(gguf, "a", bos=True)[0] == 1


def test_sentencepiece_model_that_removes_spaces(tmp_path):
    write_pieces(tmp_path, {"remove_extra_whitespaces": True}, tokenizer_class="TokenizersBackend")
    texts = ["  the   one  ", "a \n  b"]
    assert our_ids(tmp_path, texts) == auto_ids(tmp_path, texts)


@pytest.mark.parametrize("name", ["LlamaTokenizer", "TokenizersBackend"])
def test_a_real_sentencepiece_model_merges_by_score(tmp_path, name):
    """Its runs of spaces have low ids and low scores; LlamaTokenizer ranks them by id, wrongly."""
    (tmp_path / "tokenizer.model").symlink_to(MISTRAL / "tokenizer.model.v1")
    save_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": name})
    library = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    texts = [MIXED_TEXT, "if x:\n        return  1"]
    assert our_ids(tmp_path, texts) == library.encode(texts)


def test_a_real_tekken(tmp_path):
    (tmp_path / "tekken.json").symlink_to(MISTRAL / "tekken_240911.json")
    library = Tekkenizer.from_file(tmp_path / "tekken.json")
    texts = [text for text in random_texts(6, 300) if "s>" not in text and "<unk>" not in text]
    assert our_ids(tmp_path, texts) == [library.encode(t, bos=False, eos=False) for t in texts]


CALL = {"id": "abcdefghi", "function": {"name": "add", "arguments": {"a": 1}}}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "", "parameters": {}}}]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": "Add one."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "two", "tool_call_id": CALL["id"]},
]


@pytest.mark.parametrize("version", [3, 7, 11, 13])
def test_tekken_alone_chats_as_mistral_common_does(tiny, tmp_path, version):
    folder = weights_only(tiny, tmp_path / "model", "mistral")
    write_tekken(folder, version)
    gguf = assert_all_agree(folder, [CASED])
    assert llama_ids(gguf, "a", bos=True)[0] == 1
    template = GGUFReader(gguf).fields["tokenizer.chat_template"].contents()
    library = MistralTokenizer.from_file(folder / "tekken.json")
    for chat, tools in ((CHAT[1:2], None), (CHAT[:4], None), (CHAT, TOOLS)):
        (text,), _ = render_jinja_template(
            [chat], tools, chat_template=template, bos_token="<s>", eos_token="</s>"
        )
        wanted = library.encode_chat_completion(ChatCompletionRequest(messages=chat, tools=tools))
        assert llama_ids(gguf, text) == wanted.tokens, text


def test_tekken_mends_a_mistaken_pattern(tiny, tmp_path):
    folder = weights_only(tiny, tmp_path / "model", "mistral")
    write_tekken(folder)
    mistaken = MistralConverter(str(folder / "tekken.json")).converted()
    mistaken.pre_tokenizer = split_by(LLAMA3)
    mistaken.save(str(folder / "tokenizer.json"))
    save_json(folder / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizerFast"})
    text = "'ther' 'sing' " + CASED
    assert [mistaken.encode(text).ids] != auto_ids(folder, [text])
    assert_all_agree(folder, [text])


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "Qwen2Tokenizer"])
def test_vocab_and_merges(tiny, tmp_path, name):
    folder = weights_only(tiny, tmp_path / "model")
    write_vocab_and_merges(folder, name)
    assert_all_agree(folder, [MIXED_TEXT + "<tool><|endoftext|>"])


def test_files_saved_on_windows_read_as_clean_ones(tiny, tmp_path):
    folder = weights_only(tiny, tmp_path / "model")
    write_vocab_and_merges(folder)
    wanted = auto_ids(folder, [MIXED_TEXT])
    for name in ("vocab.json", "merges.txt", "added_tokens.json", "tokenizer_config.json"):
        text = (folder / name).read_text("utf-8").replace("\n", "\n\n", 3) + "\n"
        (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    assert our_ids(folder, [MIXED_TEXT]) == wanted
    assert [llama_ids(to_gguf(folder), MIXED_TEXT)] == wanted
    out = quantize(folder, tmp_path / "out", "--format", "compressed-tensors", "--bits", 8)
    assert auto_ids(out, [MIXED_TEXT]) == wanted


@pytest.mark.parametrize(
    ("family", "write"),
    [("llama", write_pieces), ("mistral", write_tekken), ("llama", write_vocab_and_merges)],
)
def test_folders_that_we_write_tokenize_as_the_source(tiny, tmp_path, family, write):
    folder = weights_only(tiny, tmp_path / "model", family)
    write(folder)
    text = MIXED_TEXT + "<tool>"
    wanted = AutoTokenizer.from_pretrained(folder).encode(text)
    packed = quantize(folder, tmp_path / "packed", "--format", "compressed-tensors", "--bits", 8)
    assert AutoTokenizer.from_pretrained(packed).encode(text) == wanted
    out = quantize(folder, tmp_path / "mlx", "--format", "mlx", "--bits", 8)
    assert mlx_lm.load(str(out))[1].encode(text) == wanted
