"""Settings outside tokenizer.json: our ids and llama.cpp's against AutoTokenizer's."""

import pytest
from gguf import GGUFReader, TokenType
from programs import bitwright
from tiny_tokenizers import MIXED_TEXT, SPACE, byte_level, sentence_piece
from tokenizer_folders import (
    assert_all_agree,
    auto_ids,
    llama_ids,
    llama_stops,
    save_json,
    to_gguf,
    weights_only,
)
from tokenizers import AddedToken, Regex, Tokenizer, pre_tokenizers, processors
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

GENERIC = "PreTrainedTokenizerFast"
MARKERS = [AddedToken(text, special=True) for text in ("[INST]", "[/INST]")]


@pytest.fixture
def checkpoint(tiny, tmp_path):
    """checkpoint(style, ...) writes that tokenizer, with `config` as tokenizer_config.json."""

    def write(style, family="llama", added=(), parts=None, files=None, **config):
        folder = weights_only(tiny, tmp_path / "model", family)
        tokenizer = Tokenizer.from_str(style()[0].to_str())
        tokenizer.add_tokens(list(added))
        for name, part in (parts or {}).items():
            setattr(tokenizer, name, part)
        tokenizer.save(str(folder / "tokenizer.json"))
        config = {"tokenizer_class": GENERIC} | config
        for name, content in ({"tokenizer_config.json": config} | (files or {})).items():
            save_json(folder / name, content)
        return folder

    return write


def listed(*texts, first=512, **flags):
    return {str(first + i): {"content": text} | flags for i, text in enumerate(texts)}


NAMED = {
    "roles": {"pad_token": "<a>", "eos_token": "<b>"},
    "other-roles": {"video_token": "<b>", "image_token": "<a>"},
    "additional": {"additional_special_tokens": ["<b>", "<a>"], "extra_special_tokens": {}},
    "extra": {"extra_special_tokens": ["<b>", "<a>"], "mask_token": "<c>"},
    "extra-by-role": {"extra_special_tokens": {"z_token": "<a>", "a_token": "<b>"}},
    "object": {"eos_token": {"__type": "AddedToken", "content": "<b>"}},
    "ordinary-text": {"pad_token": "e"},
    "decoder": {"added_tokens_decoder": listed("<b>", "<a>"), "pad_token": "<c>"},
    "map": {"files": {"special_tokens_map.json": {"additional_special_tokens": ["<a>"]}}},
    "map-overrides": {
        "pad_token": "<a>",
        "files": {"special_tokens_map.json": {"pad_token": "<b>"}},
    },
    "map-ignored": {
        "added_tokens_decoder": listed("<b>"),
        "files": {"special_tokens_map.json": {"pad_token": "<a>"}},
    },
    "added-tokens-file": {"files": {"added_tokens.json": {"<a>": 513, "<b>": 512}}},
    "renamed": {
        "tokenizer_class": "GPT2Tokenizer",
        "added": ["<c>"],
        "added_tokens_decoder": listed("<|endoftext|>", first=0, special=True) | listed("<a>"),
    },
}


@pytest.mark.parametrize("case", NAMED)
def test_tokens_named_outside_tokenizer_json(checkpoint, case):
    assert_all_agree(checkpoint(byte_level, **NAMED[case]), ["the<a> one<b><c> there"])


def test_a_word_named_as_padding_is_still_printed(checkpoint):
    folder = checkpoint(byte_level, pad_token="!")
    types = GGUFReader(to_gguf(folder)).fields["tokenizer.ggml.token_type"]
    assert types.contents(auto_ids(folder, ["!"])[0][0]) == 4  # user-defined, not control


SPACED = "{{ bos_token }}{% for m in messages %}{{ '[INST] ' + m.content + '[/INST]' }}{% endfor %}"
TIGHT = "{% for m in messages %}[INST]user\n{{ m.content }}[/INST]\n{% endfor %}"
PUNCTUATION = [AddedToken(mark, normalized=False) for mark in ";#7"]
# name: (settings of a LlamaTokenizer, text on which llama.cpp must agree)
SPACES = {
    "off": ({"add_prefix_space": False, "legacy": True}, "the one</s>the other"),
    "plain": ({}, MIXED_TEXT),
    "punctuation": ({"legacy": True, "added": PUNCTUATION}, "the one; the other# and 7 more"),
    "punctuation-first": ({"added": PUNCTUATION}, "the one;the other# and 77th"),
    "punctuation-off": ({"add_prefix_space": False, "added": PUNCTUATION}, "a;the# one 77"),
    "first-spaced": ({"added": MARKERS, "chat_template": SPACED}, "<s>[INST] the[/INST] one</s>"),
    "first-tight": ({"added": MARKERS, "chat_template": TIGHT}, "[INST]user\nthe[/INST]\n"),
    "legacy-spaced": (
        {"legacy": True, "added": MARKERS, "chat_template": SPACED},
        "<s>[INST] the[/INST] one</s>",
    ),
    "legacy-tight": (
        {"legacy": True, "added": MARKERS, "chat_template": TIGHT},
        "[INST]user\nthe[/INST]\n",
    ),
    "legacy-unmarked": ({"legacy": True, "chat_template": SPACED}, "<s>[INST] the[/INST]"),
    "mistral-keeps-its-file": ({"family": "mistral", "add_prefix_space": False}, "a</s> b"),
    "code-llama": ({"tokenizer_class": "CodeLlamaTokenizerFast", "legacy": True}, "a b"),
    "gemma": ({"tokenizer_class": "GemmaTokenizer"}, "the one</s> the</s>other"),
}


@pytest.mark.parametrize("case", SPACES)
def test_leading_space(checkpoint, case):
    settings, text = SPACES[case]
    folder = checkpoint(sentence_piece, **{"tokenizer_class": "LlamaTokenizer"} | settings)
    assert_all_agree(folder, [text], only_ours=[" a;b</s>c</s>  d[INST]e; f", "a"])


def test_following_the_chats_is_said(checkpoint, tmp_path):
    folder = checkpoint(sentence_piece, tokenizer_class="LlamaTokenizer", chat_template=SPACED)
    out = tmp_path / "out.gguf"
    log = bitwright("quantize", folder, "-o", out, "--bits", 8).stderr
    assert "start a raw prompt with a space" in " ".join(log.split())
    assert [llama_ids(out, " the one")] == auto_ids(folder, ["the one"])


def test_an_added_character_that_llama_cpp_will_merge_is_said(checkpoint, tmp_path):
    folder = checkpoint(sentence_piece, added=[","], tokenizer_class="LlamaTokenizer")
    log = bitwright("quantize", folder, "-o", tmp_path / "out.gguf", "--bits", 8).stderr
    assert "cuts at an added token" in " ".join(log.split())


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", "LlamaTokenizerFast"),
        ("llama", "Qwen2Tokenizer"),
        ("llama", "Qwen3_5Tokenizer"),
        ("qwen2", "LlamaTokenizer"),
    ],
)
def test_the_class_of_a_byte_level_tokenizer(checkpoint, family, name):
    assert_all_agree(checkpoint(byte_level, family, tokenizer_class=name), [MIXED_TEXT])


def whole_words():
    """As Llama 3's."""
    tokenizer = Tokenizer.from_str(byte_level()[0].to_str())
    split = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX.replace("N}|", "N}{1,3}|")), "isolated")
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, spell])
    tokenizer.model.ignore_merges = True
    return tokenizer, {}


NO_TEMPLATE = {"post_processor": processors.ByteLevel()}
BOS = {
    "asked": (byte_level, {"bos_token": "<|endoftext|>", "add_bos_token": True}, [0]),
    "unasked": (byte_level, {"bos_token": "<|endoftext|>"}, []),
    "declined": (sentence_piece, {"bos_token": "<s>", "add_bos_token": False}, []),
    "usual-for-pieces": (sentence_piece, {"bos_token": "<s>", "parts": NO_TEMPLATE}, [1]),
    "usual-for-llama-3": (whole_words, {"bos_token": "<|endoftext|>"}, [0]),
    "none-to-add": (whole_words, {"bos_token": None}, []),
    "stale-eos-flag": (sentence_piece, {"eos_token": "</s>", "add_eos_token": True}, [1]),
}


@pytest.mark.parametrize("case", BOS)
def test_bos(checkpoint, case):
    style, settings, start = BOS[case]
    folder = checkpoint(style, **settings)
    assert llama_ids(to_gguf(folder), "a", bos=True) == start + auto_ids(folder, ["a"])[0]


# name: (what generate stops at, the tokenizer's EOS, EOT, EOM)
STOPS = {
    "llama-3": (["<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"], 2, "<|eot_id|>", "<|eom_id|>"),
    "glm": (["<stop>", "<|user|>", "<|observation|>"], 0, "<|user|>", "<|observation|>"),
    "gemma": (["<eos>", "<end_of_turn>"], 0, "<end_of_turn>", None),
    "by-template": (["<stop>", "<other>", "<done>"], 0, "<done>", "<other>"),
}


@pytest.mark.parametrize("case", STOPS)
def test_stops_go_by_meaning_and_ignore_a_stale_config(checkpoint, case):
    texts, eos, eot, eom = STOPS[case]
    folder = checkpoint(
        sentence_piece,
        added=[AddedToken(text, special=True) for text in texts],
        files={"generation_config.json": {"eos_token_id": list(range(512, 512 + len(texts)))}},
        eos_token=texts[eos],
        chat_template="{{ messages[0].content }}<done>",
    )
    config = folder / "config.json"
    config.write_text(config.read_text().replace("{", '{"eos_token_id": 300, ', 1))
    stops = llama_stops(to_gguf(folder))
    assert stops["EOG"] - {"</s>"} == set(texts)  # llama.cpp stops at </s> unasked
    assert (stops["EOT"], stops["EOM"]) == ({eot}, {eom} - {None})


def test_a_stop_that_is_not_flagged_special_is_not_printed(checkpoint):
    folder = checkpoint(
        byte_level,
        added=[AddedToken(text, special=False) for text in ("</assistant>", "</think>")],
        files={"generation_config.json": {"eos_token_id": [512]}},
    )
    types = GGUFReader(to_gguf(folder)).fields["tokenizer.ggml.token_type"].contents()
    assert types[512:514] == [TokenType.CONTROL, TokenType.USER_DEFINED]


def test_code_llama_s_infill_ends(checkpoint):
    end = f"{SPACE}<EOT>"
    folder = checkpoint(sentence_piece, added=[AddedToken(end, special=True)], eos_token="</s>")
    assert llama_stops(to_gguf(folder)) == {"EOG": {"</s>", end}, "EOT": {end}, "EOM": set()}
