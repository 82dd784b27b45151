"""Each way of splitting text that we give llama.cpp a name for."""

import re

import pytest
from gguf import GGUFReader
from programs import ORACLES
from test_tokenizer import (
    DEEPSEEK,
    LEAD,
    LLAMA3,
    LOWER,
    QWEN2,
    SPACES,
    TEKKEN,
    UPPER,
    random_texts,
)
from tokenizer_folders import assert_all_agree, auto_ids, our_ids, save_json, to_gguf, weights_only
from tokenizers import Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

TEXT = (
    "It's getName, WE'LL see HTTPServer's 1234567 (or 3.14)...\n\n  def f(x):\r\n\treturn x+=42  \n"
    "a/b/\n`x`|y naïve Привет, мир! 你好，世界。abc中文 ひらがな 한국어     end  "
)
GPT2 = pre.ByteLevel(add_prefix_space=False)
SPELL = pre.ByteLevel(add_prefix_space=False, use_regex=False)
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
GPT4O = TEKKEN.replace(f"{LOWER}+", f"{LOWER}+{ENDING}?").replace(
    rf"{LOWER}*|\p{{N}}", rf"{LOWER}*{ENDING}?|\p{{N}}{{1,3}}"
)
WIDE = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
BLOOM = " ?[^(\\s|[.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c])]+"


def in_llama_cpp(start):
    """A long list of characters, as llama.cpp's library holds it."""
    library = next((ORACLES / "lib").glob("libllama.*")).read_bytes()
    return re.search(re.escape(start.encode()) + b"[^\0]*", library)[0].decode()


def only(pattern):
    return pre.Split(Regex(pattern), "removed", invert=True)


def kimi():
    pattern = GPT4O.replace(r"[\r\n/]", r"[\r\n]")
    for letters in (UPPER, LOWER):
        pattern = pattern.replace(letters, letters[:-1] + r"&&[^\p{Han}]]")
    return r"[\p{Han}]+|" + pattern


def jais():
    runs = "".join(rf"\s{{{2**power}}}(?!\S)|" for power in range(9, 1, -1))
    return LLAMA3.replace(r"\s+(?!\S)|\s+", runs + r"\s{1,2}(?!\S)|\s{1}")


def deepseek_llm():
    lists = [in_llama_cpp("\\s?[A-Za-z\xb5"), in_llama_cpp(r"\s?[!-/:-~")]
    return ["[\r\n]", *lists, r"\s+$", WIDE, pre.Digits(True)]


# name, with a variant after a space: its steps
STEPS = {
    "gpt-2": lambda: [GPT2],
    "smollm": lambda: [pre.Digits(True), GPT2],
    "dbrx": lambda: [LLAMA3],
    "dbrx phi-4": lambda: [only(LLAMA3)],
    "llama-bpe": lambda: [LLAMA3],
    "jais-2": lambda: [jais()],
    "qwen2": lambda: [QWEN2],
    "qwen2 bailing": lambda: [
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*"
        r"|\s*[\r\n]|\s+(?!\S)|\s+"
    ],
    "qwen35": lambda: [
        ENDING + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
    ],
    "seed-coder": lambda: [
        ENDING + "|" + LEAD + r"\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|" + SPACES
    ],
    "exaone-moe": lambda: [
        ENDING + "|" + LEAD + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
    ],
    "tekken": lambda: [TEKKEN],
    "gpt-4o": lambda: [GPT4O],
    "gpt-4o minimax": lambda: [only(GPT4O)],
    "tiny_aya": lambda: [r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O],
    "kimi-k2": lambda: [kimi()],
    "youtu": lambda: [in_llama_cpp("[\uac00-\ud7a3\u3131"), GPT4O.replace("{1,3}", "")],
    "deepseek-coder": lambda: ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", WIDE, pre.Digits(True)],
    "deepseek-llm": deepseek_llm,
    "deepseek-v3": lambda: DEEPSEEK,
    "falcon": lambda: [pre.Punctuation("contiguous"), GPT2, pre.Digits(False), "[0-9][0-9][0-9]"],
    "bloom": lambda: [BLOOM],
    "viking": lambda: [BLOOM, pre.Digits(True)],
    "superbpe": lambda: [pre.Digits(False), r"(?=(\d{3})+(?!\d))"],
}
# Cuts that llama.cpp leaves out, counting on a vocabulary with no merges across them.
NEVER_MERGED = {
    "deepseek-llm": [pre.Digits(True), SPELL],
    "falcon": [SPELL, pre.Digits(False)],
    "kimi-k2": [pre.Split(Regex("(?<=[a-z])(?=[A-Z])"), "isolated"), SPELL],
}


def write_folder(tiny, tmp_path, case, steps):
    """The merges are learnt across words, so that a cut too few also gives other ids."""
    name = case.split()[0]
    steps = [pre.Split(Regex(s), "isolated") if isinstance(s, str) else s for s in steps]
    tokenizer = Tokenizer(models.BPE(ignore_merges=name in {"llama-bpe", "tekken", "youtu"}))
    tokenizer.pre_tokenizer = pre.Sequence(NEVER_MERGED.get(name, [SPELL]))
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([TEXT[i : i + 3] for i in range(len(TEXT))], trainer)
    spelled = any(step is GPT2 for step in steps)
    tokenizer.pre_tokenizer = pre.Sequence(steps if spelled else [*steps, SPELL])
    if case.endswith("minimax"):
        tokenizer.normalizer = normalizers.NFC()
    folder = weights_only(tiny, tmp_path / "model")
    tokenizer.save(str(folder / "tokenizer.json"))
    save_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    return folder


@pytest.mark.parametrize("case", STEPS)
def test_llama_cpp_splits_alike(tiny, tmp_path, case):
    folder = write_folder(tiny, tmp_path, case, STEPS[case]())
    gguf = assert_all_agree(folder, [TEXT], only_ours=random_texts(7, 100))
    assert GGUFReader(gguf).fields["tokenizer.ggml.pre"].contents() == case.split()[0]


def test_laguna_is_named_for_later_builds_of_llama_cpp(tiny, tmp_path):
    lines = pre.Split(Regex(r"(?:\r?\n)+(?!\r?\n)"), "merged_with_next")
    folder = write_folder(tiny, tmp_path, "laguna", [lines, QWEN2])
    texts = [TEXT, *random_texts(7, 100)]
    assert our_ids(folder, texts) == auto_ids(folder, texts)
    assert GGUFReader(to_gguf(folder)).fields["tokenizer.ggml.pre"].contents() == "laguna"
