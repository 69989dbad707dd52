"""Teaches a pretrained language model to answer in a fixed form. Only the answers are scored.

It needs keras-hub, and downloads distilgpt2:

    PYTHONPATH=python .venv/bin/python -m tools.hub --pretrained examples/fine_tune.py
"""

import time

import keras
import keras_hub
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tf_where as tw

NAME, LENGTH = "distilbert/distilgpt2", 48
THINGS = [
    "lamp",
    "piano",
    "kettle",
    "ladder",
    "bicycle",
    "mirror",
    "basket",
    "pillow",
    "hammer",
    "carpet",
    "violin",
    "clock",
]
PLACES = ["attic", "garage", "kitchen", "garden", "cellar", "hall"]
OPENINGS = "", "I need some help. ", "We have just moved house, and nothing is where it should be. "

tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
END = tokenizer.token_to_id("<|endoftext|>")


def prompt(opening: str, thing: str, place: str) -> list[int]:
    """The tokens of a question."""
    text = f"{opening}The {thing} is in the {place}. Where is the {thing}?\nAnswer:"
    return list(tokenizer.encode(text).ids)


def padded(texts: list[list[int]]) -> dict[str, np.ndarray]:
    """The inputs of a keras-hub model."""
    ids = np.array([each + [0] * (LENGTH - len(each)) for each in texts], np.int32)
    return {"token_ids": ids, "padding_mask": np.arange(LENGTH) < [[len(each)] for each in texts]}


def examples(count: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The inputs, each next token, and a weight of 1 where that belongs to an answer."""
    rng, texts, weights = np.random.default_rng(0), [], np.zeros((count, LENGTH), np.float32)
    for row in weights:
        opening, thing, place = map(rng.choice, (OPENINGS, THINGS, PLACES))
        question = prompt(opening, thing, place)
        texts.append([*question, *tokenizer.encode(f" Look in the {place}.").ids, END])
        row[len(question) - 1 : len(texts[-1]) - 1] = 1
    inputs = padded(texts)
    return inputs, np.roll(inputs["token_ids"], -1, 1), weights


def answer(model: keras.Model, question: list[int]) -> str:
    """What the model says next."""
    result = model.generate(padded([question]), stop_token_ids=[END])
    tokens = result["token_ids"][result["padding_mask"]][len(question) :]
    return str(tokenizer.decode(tokens.tolist()))


def main() -> None:
    """Asks about a thing and a place that are not in the examples, before and after training."""
    model = keras_hub.models.CausalLM.from_preset(f"hf://{NAME}", preprocessor=None)
    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    model.compile(keras.optimizers.Adam(1e-4), loss, sampler="greedy", jit_compile=False)
    print(tw.keras.fuse(model, skip_padding=True), end="\n\n")

    question = prompt("", "camera", "bedroom")
    print(f"Before: {answer(model, question)!r}")
    start = time.perf_counter()
    inputs, labels, weights = examples(96)
    model.fit(inputs, labels, sample_weight=weights, batch_size=8, verbose=2)
    print(f"Trained for {time.perf_counter() - start:.0f} s.")
    print(f"After: {answer(model, question)!r}")


if __name__ == "__main__":
    main()
