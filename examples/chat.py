"""Chats with SmolLM2-135M-Instruct, and prints each word as it comes. Each argument is one turn.

It needs keras-hub, and downloads the model:

    PYTHONPATH=python .venv/bin/python -m tools.hub --pretrained examples/chat.py "Who are you?"
"""

import sys
import time

import keras_hub
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tf_where as tw

NAME, MAX_LENGTH, MAX_ANSWER = "HuggingFaceTB/SmolLM2-135M-Instruct", 2048, 128
TURNS = "What is the capital of France?", "And which river runs through it?"

tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
END = tokenizer.token_to_id("<|im_end|>")


def reply(stream: tw.keras.Stream, text: str) -> str:
    """Prints what the model adds to a text, and returns it."""
    history = tokenizer.encode(text).ids[MAX_ANSWER - MAX_LENGTH :]
    start, tokens, times, shown = time.perf_counter(), [], [], ""
    # The stream computes only the part of the history that it has not seen.
    for token in stream.generate(history, MAX_ANSWER, stop_token_ids=[END], sampler="greedy"):
        tokens.append(token)
        times.append(time.perf_counter() - start)
        # A character may take several tokens.
        answer = tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
        print(answer[len(shown) :], end="", flush=True)
        shown = answer
    print(f" ({len(tokens)} tokens in {times[-1]:.2f} s, the first after {times[0]:.2f} s)")
    return shown


def main() -> None:
    """One conversation."""
    model = keras_hub.models.CausalLM.from_preset(
        f"hf://{NAME}", preprocessor=None, dtype="float32"
    )
    stream, text = tw.keras.Stream(model, MAX_LENGTH), ""
    for turn in sys.argv[1:] or TURNS:
        print(f"> {turn}")
        text += f"<|im_start|>user\n{turn}<|im_end|>\n<|im_start|>assistant\n"
        text += f"{reply(stream, text)}<|im_end|>\n"


if __name__ == "__main__":
    main()
