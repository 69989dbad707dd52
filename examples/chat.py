"""Chats with SmolLM2-135M-Instruct, stock and then fused. Each argument is one turn of yours.

It needs keras-hub, and downloads the model:

    PYTHONPATH=python .venv/bin/python -m tools.hub --pretrained examples/chat.py "Who are you?"
"""

import sys
import time

import keras
import keras_hub
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tf_where as tw

NAME, MAX_LENGTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 256
TURNS = "What is the capital of France?", "And which river runs through it?"

tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
END = tokenizer.token_to_id("<|im_end|>")


def reply(model: keras.Model, text: str) -> list[int]:
    """The tokens that the model adds to a text."""
    prompt = tokenizer.encode(text).ids[-MAX_LENGTH // 2 :]
    ids = np.array([prompt + [0] * (MAX_LENGTH - len(prompt))], np.int32)
    inputs = {"token_ids": ids, "padding_mask": np.arange(MAX_LENGTH)[None] < len(prompt)}
    result = model.generate(inputs, stop_token_ids=[END])
    return list(result["token_ids"][result["padding_mask"]][len(prompt) :])


def chat(model: keras.Model) -> None:
    """Prints a conversation, and the time of each answer."""
    reply(model, "<|im_start|>user\nSay yes.<|im_end|>\n<|im_start|>assistant\n")  # Traces it.
    text = ""
    for turn in sys.argv[1:] or TURNS:
        text += f"<|im_start|>user\n{turn}<|im_end|>\n<|im_start|>assistant\n"
        start = time.perf_counter()
        tokens = reply(model, text)
        seconds, answer = time.perf_counter() - start, tokenizer.decode(tokens)
        print(f"> {turn}\n{answer} ({len(tokens)} tokens in {seconds:.1f} s)")
        text += f"{answer}<|im_end|>\n"


def main() -> None:
    """The same conversation twice."""
    model = keras_hub.models.CausalLM.from_preset(
        f"hf://{NAME}", preprocessor=None, dtype="float32"
    )
    model.compile(sampler="greedy")
    print("Stock:")
    chat(model)
    tw.keras.fuse(model)
    print("\nFused:")
    chat(model)


if __name__ == "__main__":
    main()
