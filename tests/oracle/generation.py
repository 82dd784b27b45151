"""A few tokens from each runtime, which loads the model and generates as it does for its users.

Nothing is patched or widened, so the model runs in its stored precision and through its cache.
"""

from typing import NamedTuple

import mlx.core as mx
import mlx_lm
import numpy as np
import torch
from mlx_vlm_runtime import mlx_vlm
from runtimes import from_pretrained, gguf_file, our_logits, usual_error
from servers import llama_server
from transformers import AutoTokenizer

# In the tiny vocabularies it outgrows Gemma's window of 24 tokens.
CHAT = [{"role": "user", "content": "Who lit the lamp in the old tower last night?"}]
NEW_TOKENS = 6


class Generation(NamedTuple):
    prompt: list
    tokens: list
    scores: list  # for each token, logits or log-probabilities of the whole vocabulary


def chat_prompt(tokenizer, **options):
    return tokenizer.apply_chat_template(
        CHAT, add_generation_prompt=True, return_dict=False, **options
    )


def from_mlx_steps(prompt, steps):
    scores = [np.array(step.logprobs.astype(mx.float32)) for step in steps]
    return Generation(prompt, [step.token for step in steps], scores)


def mlx_lm_generation(folder):
    model, tokenizer = mlx_lm.load(str(folder))
    prompt = chat_prompt(tokenizer)
    steps = mlx_lm.stream_generate(model, tokenizer, prompt, max_tokens=NEW_TOKENS)
    return from_mlx_steps(prompt, list(steps))


def mlx_vlm_generation(folder):
    model, processor = mlx_vlm.load(str(folder))
    tokenizer = getattr(processor, "tokenizer", processor)
    text = chat_prompt(tokenizer, tokenize=False)
    steps = mlx_vlm.stream_generate(model, processor, text, max_tokens=NEW_TOKENS, temperature=0)
    # The last step comes twice, the second time with the totals.
    steps = list({step.generation_tokens: step for step in steps}.values())
    return from_mlx_steps(chat_prompt(tokenizer), steps)


def transformers_generation(folder):
    prompt = chat_prompt(AutoTokenizer.from_pretrained(folder))
    done = from_pretrained(folder).generate(
        input_ids=torch.tensor([prompt]),
        max_new_tokens=NEW_TOKENS,
        return_dict_in_generate=True,
        output_logits=True,
    )
    scores = [logits[0].float().numpy() for logits in done.logits]
    return Generation(prompt, done.sequences[0, len(prompt) :].tolist(), scores)


def llama_server_generation(path):
    # It takes LongRoPE's long factors from the start if its context could need them.
    with llama_server(gguf_file(path), "--ctx-size", 256) as ask:
        text = ask("apply-template", messages=CHAT)["prompt"]
        prompt = ask("tokenize", content=text, add_special=True)["tokens"]
        everything = ask("v1/models")["data"][0]["meta"]["n_vocab"]
        # It gives no probabilities for a token that is part of a character.
        greedy = {"temperature": 0, "grammar": "root ::= [a-z ]{99}", "n_predict": NEW_TOKENS}
        reply = ask("completion", prompt=prompt, n_probs=everything, **greedy)
    steps = reply["completion_probabilities"]
    ranked = [sorted(step["top_logprobs"], key=lambda entry: entry["id"]) for step in steps]
    scores = [[entry["logprob"] for entry in entries] for entries in ranked]
    return Generation(prompt, [step["id"] for step in steps], scores)


def centred(scores):
    return scores - np.mean(scores, axis=-1, keepdims=True)


def error_from_source(generation, source):
    """The usual relative error of its logits, against the source's on the same tokens."""
    prompt, tokens, scores = generation
    expected = our_logits(source, prompt + tokens[:-1])[len(prompt) - 1 :]
    return usual_error(centred(scores), centred(expected))
