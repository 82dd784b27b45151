"""Small tokenizers in the two styles of tokenizer.json, trained on the built-in corpus."""

import functools
import json

from programs import ROOT
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

VOCABULARY = 512
SPACE = "\u2581"
TRAINING_FILES = [str(ROOT / "corpus" / name) for name in ("prose.txt", "languages.txt")]

MIXED_TEXT = (
    "The keeper's lamp wasn't lit until 1987, and it's 42.50 to visit.\n\n"
    "  def f(x):\n\treturn x**2  # naïve café\r\n"
    "Größe, déjà vu, ¿qué tal? Привет, мир! Γειά σου. 你好，世界。こんにちは 안녕하세요 "
    "مرحبا नमस्ते 🙂👍🏽   three spaces, WE'LL see "
)

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
INST = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


@functools.cache
def byte_level():
    """As GPT-2's, with ChatML."""
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=specials,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train(TRAINING_FILES, trainer)
    return tokenizer, {"bos_token": specials[0], "eos_token": specials[2], "chat_template": CHATML}


def train_pieces(count):
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace(SPACE)
    trainer = BpeTrainer(vocab_size=count, limit_alphabet=count // 3, show_progress=False)
    learner.train(TRAINING_FILES, trainer)
    return sorted(learner.get_vocab(), key=learner.token_to_id)


@functools.cache
def sentence_piece():
    """As Llama 2's: byte fallback, a leading space, BOS, and a merge for every way to a piece."""
    specials = ["<unk>", "<s>", "</s>"]
    reserved = specials + [f"<0x{byte:02X}>" for byte in range(256)]
    pieces = train_pieces(VOCABULARY - len(reserved))
    cuts = ((piece[:i], piece[i:]) for piece in pieces for i in range(1, len(piece)))
    merges = [(left, right) for left, right in cuts if left in pieces and right in pieces]
    ids = {token: i for i, token in enumerate(reserved + pieces)}
    tokenizer = Tokenizer(
        models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(specials)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s> $B", special_tokens=[("<s>", ids["<s>"])]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace(SPACE, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    settings = dict(zip(("unk_token", "bos_token", "eos_token"), specials, strict=True))
    return tokenizer, settings | {"add_bos_token": True, "chat_template": INST}


@functools.cache
def gemma():
    """The same with no leading space, and a split that finds nothing."""
    plain, settings = sentence_piece()
    tokenizer = Tokenizer.from_str(plain.to_str())
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    return tokenizer, settings


STYLES = {"byte-level": byte_level, "sentencepiece": sentence_piece, "gemma": gemma}


def write_tokenizer(folder, style):
    """Returns the token ids that belong in config.json."""
    tokenizer, settings = STYLES[style]()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = settings | {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return {f"{key}_id": tokenizer.token_to_id(settings[key]) for key in ("bos_token", "eos_token")}
