"""Our token ids against those of the `tokenizers` and `transformers` packages."""

import json
import random
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from programs import BUILD, ROOT, run
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, PreTrainedTokenizerFast

REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]

MARK = "\u2581"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
)
QWEN2 = LLAMA3.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|" + (
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]
ADDED = [
    AddedToken("<s>", special=True),
    AddedToken("</s>", special=True, normalized=True),
    AddedToken("<|end|>", special=True, rstrip=True),
    AddedToken("<|end|>!", normalized=False),
    AddedToken("<mask>", lstrip=True, normalized=False),
    AddedToken("<both>", lstrip=True, rstrip=True),
    AddedToken("cat", single_word=True, normalized=False),
    AddedToken("e\u0301te\u0301", normalized=True),
    AddedToken("two words"),
]
SAMPLE = (
    "the quick Brown fox DON'T we'll I'M it's cat concatenate camelCaseHTTPServer snake_case "
    "naïve Straße été e\u0301te\u0301 ǅungla '\u017f Привет κόσμος שלום مرحبا हिन्दी ภาษาไทย "
    "한국어 \u1112\u1161\u11ab 中文字符 ひらがな カタカナ 1234567 3.14 ٣٤٥ ½ Ⅻ x² ﬁ \ufdfa \u212b "
    "🙂 👩\u200d💻 a/b/ .x {[()]} ... <0x41> <unk> <|im_start|> <|end_of_text|> <think>"
)
GAPS = ["", "", " ", " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", " \n ", MARK, MARK * 2]
GAPS += list("\x00\x0b\x1c\x85\xa0\xad\u180e\u2003\u200b\u2028\u3000\ufeff")
# Blocks that have long been complete, so that the libraries' Unicode versions do not matter.
BLOCKS = [(0, 0x250), (0x300, 0x340), (0x391, 0x4FF), (0x900, 0x970), (0x2000, 0x2070)]
BLOCKS += [(0x3041, 0x30FF), (0x4E00, 0x9FA5), (0xAC00, 0xD7A3), (0x1F600, 0x1F640)]


def random_texts(seed, count, scattered=0.15):
    rng = random.Random(seed)
    words = SAMPLE.split(" ") + [token.content for token in ADDED]

    def fragment():
        if rng.random() >= scattered:
            return rng.choice(GAPS) + rng.choice(words)
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randrange(*block)) for _ in range(rng.randrange(6)))

    return [
        "".join(fragment() for _ in range(rng.randrange(20))) + rng.choice(GAPS)
        for _ in range(count)
    ]


def byte_level(*patterns, behavior="isolated", invert=False):
    steps = [pre.Split(Regex(pattern), behavior, invert) for pattern in patterns]
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def digits_then_gpt2(individual):
    return pre.Sequence([pre.Digits(individual), pre.ByteLevel(add_prefix_space=False)])


FALLBACK = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
# name: (normalizer, pre-tokenizer, options of the BPE model)
STYLES = {
    "gpt2": (None, pre.ByteLevel(add_prefix_space=False), {}),
    "prefix-space": (norm.NFKD(), pre.ByteLevel(add_prefix_space=True), {}),
    "smollm": (None, digits_then_gpt2(True), {}),
    "digit-runs": (norm.NFD(), digits_then_gpt2(False), {}),
    "llama3": (None, byte_level(LLAMA3), {"ignore_merges": True}),
    "qwen2": (norm.NFC(), byte_level(QWEN2), {}),
    "granite": (None, byte_level(LLAMA3, behavior="removed", invert=True), {}),
    "tekken": (None, byte_level(TEKKEN), {"ignore_merges": True}),
    "deepseek-v3": (norm.Sequence([]), byte_level(*DEEPSEEK), {}),
    "removed": (None, byte_level(r"\p{N}+", behavior="removed"), {}),
    "empty-matches": (None, byte_level(r"\p{N}*"), {}),
    "llama2": (norm.Sequence([norm.Prepend(MARK), norm.Replace(" ", MARK)]), None, FALLBACK),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), FALLBACK),
    "gemma": (norm.Replace(" ", MARK), pre.Split(" ", "merged_with_previous"), FALLBACK),
    "merged-with-previous": (None, pre.Split(".", "merged_with_previous"), FALLBACK),
    "fused-unknown": (norm.NFKC(), pre.Metaspace(), {"unk_token": "<unk>", "fuse_unk": True}),
    "unknown": (None, pre.Metaspace(prepend_scheme="never"), {"unk_token": "<unk>"}),
    "dropped-unknown": (norm.Replace(Regex(" {2,}"), " "), pre.Metaspace(), {}),
}


def build(style):
    """A small trained tokenizer, as the content of tokenizer.json."""
    normalizer, pre_tokenizer, options = STYLES[style]
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=["<unk>"],
        initial_alphabet=pre.ByteLevel.alphabet(),
        max_token_length=12,
        show_progress=False,
    )
    tokenizer.train_from_iterator(random_texts(0, 300, scattered=0), trainer)
    spec = json.loads(tokenizer.to_str())
    vocabulary, merges = spec["model"]["vocab"], spec["model"]["merges"]
    if options.get("byte_fallback"):  # without 0xF0, so that some characters stay unknown
        for byte in range(0xF0):
            vocabulary.setdefault(f"<0x{byte:02X}>", len(vocabulary))
    del merges[len(merges) // 2 :: 2]  # leaves tokens that only a whole-word lookup can reach
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(ADDED)
    return json.loads(tokenizer.to_str())


def save(spec, folder):
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def probe(*arguments):
    return json.loads(run(BUILD / "text_probe", *arguments).stdout)


def assert_same_ids(reference, folder, texts, scratch):
    (scratch / "texts.json").write_text(json.dumps(texts))
    for text, ids in zip(texts, probe("encode", folder, scratch / "texts.json"), strict=True):
        assert ids == reference.encode(text, add_special_tokens=False).ids, ascii(text[:300])


def spaced_windows(ids, count, length):
    step = (len(ids) - length) // count
    return [token for i in range(count) for token in ids[i * step : i * step + length]]


@pytest.fixture(scope="module", params=REAL_MODELS)
def real_model(request):
    return Path(snapshot_download(request.param, allow_patterns=["*.json", "*.txt", "*.jinja"]))


@pytest.mark.parametrize("style", STYLES)
def test_trained_style(style, tmp_path):
    assert_same_ids(save(build(style), tmp_path), tmp_path, random_texts(1, 1000), tmp_path)


def test_string_merges_and_stored_truncation_and_padding_change_nothing(tmp_path):
    spec = build("qwen2")
    reference = save(spec, tmp_path)
    limited = save(spec, tmp_path)
    limited.enable_truncation(4)
    limited.enable_padding(length=64)
    spec = json.loads(limited.to_str())
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    save(spec, tmp_path)
    assert_same_ids(reference, tmp_path, random_texts(2, 200), tmp_path)


def test_added_tokens_are_numbered_as_the_package_numbers_them(tmp_path):
    spec = build("gpt2")
    spec["added_tokens"][-1]["id"] += 7
    assert_same_ids(save(spec, tmp_path), tmp_path, [ADDED[-1].content], tmp_path)


def test_real_tokenizer(real_model, tmp_path):
    corpus = [path.read_text(encoding="utf-8") for path in sorted((ROOT / "corpus").iterdir())]
    reference = Tokenizer.from_file(str(real_model / "tokenizer.json"))
    assert_same_ids(reference, real_model, random_texts(3, 2000) + corpus, tmp_path)


def test_evaluation_windows_of_text_are_evenly_spaced(tmp_path):
    tokenizer = save(build("llama2"), tmp_path)
    bos = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[bos])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    file = tmp_path / "text.txt"
    file.write_bytes((" " + "".join(random_texts(4, 100)).replace("\0", "").strip()).encode())
    ids = PreTrainedTokenizerFast(tokenizer_object=tokenizer)(file.read_text("utf-8")).input_ids
    expected = spaced_windows(ids, 8, 64)
    expected[::64] = [bos[1]] * 8
    assert probe("eval", tmp_path, file, 8 * 64, 64) == expected


def test_evaluation_windows_of_chats_follow_the_chat_template(real_model):
    file = ROOT / "corpus" / "chat.jsonl"
    chats = [json.loads(line)["messages"] for line in file.read_text("utf-8").split("\n") if line]
    template = AutoTokenizer.from_pretrained(real_model)
    text = "".join(template.apply_chat_template(chat, tokenize=False) for chat in chats)
    ids = Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids
    assert probe("eval", real_model, file, 4 * 512, 512) == spaced_windows(ids, 4, 512)


def test_built_in_windows_open_chats_with_real_markers(real_model):
    template = AutoTokenizer.from_pretrained(real_model)
    opening = template.apply_chat_template([{"role": "user", "content": "Hi"}], tokenize=False)
    ids = probe("calibration", real_model, 8 * 512, 512)
    assert len(ids) == 8 * 512
    assert ids[::512].count(template.encode(opening)[0]) >= 2
