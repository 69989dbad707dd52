"""`Stream`."""

import importlib
import operator
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from tf_where.keras._families.table import family_of
from tf_where.keras._generation import samplers, step
from tf_where.keras._generation.stream_trace import refuse, trace_of

# Enough for most chats. A cache takes memory only as it fills.
_USUAL_LENGTH = 2048


def _count(name: str, value: Any, least: int) -> int:
    if (count := operator.index(value)) < least:
        raise ValueError(f"Stream: {name} is {count}. It must be at least {least}.")
    return count


class Stream:
    """One conversation with a causal language model of keras-hub, token by token.

    It keeps the cache of the tokens that it has seen. Streams on one model share its weights and
    one trace, and may run on different threads. The model need not be fused, and is left as it is.

    Args:
        model: The task, such as a `LlamaCausalLM`.
        max_length: The most tokens of a history and its answer together. By default 2,048, or the
            model's positions if those are fewer.

    Raises:
        ValueError: If the model cannot stream, or has fewer positions than `max_length`.
    """

    def __init__(self, model: keras.Model, max_length: int | None = None) -> None:
        if (backend := keras.backend.backend()) != "tensorflow":
            refuse(f"Keras runs on {backend}, and not on TensorFlow")
        if (family := family_of(model)) is None or family.decoder is None:
            raise ValueError(
                f"Stream: {type(model).__name__} is of no family that can stream. Pass a causal "
                "language model of keras-hub, such as a LlamaCausalLM, and not its backbone."
            )
        if "encoder" in family.decoder.attends_to:
            refuse("it has an encoder")
        most = step.most_positions(model)
        length = min(_USUAL_LENGTH, most or _USUAL_LENGTH) if max_length is None else max_length
        self._model, self._length = model, _count("max_length", length, 1)
        if most and self._length > most:
            raise ValueError(
                f"Stream: max_length is {self._length}, but the model has {most} positions."
            )
        self._lock = threading.Lock()
        self.reset()

    @property
    def max_length(self) -> int:
        """The most tokens of a history and its answer together."""
        return self._length

    def reset(self) -> None:
        """Forgets the history. Call it after the model's weights have changed."""
        with self._lock:
            self._trace = trace_of(self._model)
            self._cache = self._trace.new_cache(self._length)
            self._seen, self._prompt_end = np.zeros(0, np.int32), 0

    def generate(
        self,
        token_ids: Any,
        max_new_tokens: int | None = None,
        stop_token_ids: Sequence[int] | str | None = "auto",
        sampler: Any = None,
    ) -> Iterator[int]:
        """Yields each token that `model.generate` would add, as soon as it is chosen.

        Only what follows the prefix that this stream has already seen is computed. The loop over
        the tokens may be left at any time.

        Args:
            token_ids: The whole history, with no padding: a list, an array or a tensor of rank 1.
            max_new_tokens: The most to yield. By default, as many as `max_length` leaves room for.
            stop_token_ids: The answer ends with the first of these, which is yielded too. "auto"
                takes the end tokens of the model's preprocessor, and None takes none.
            sampler: One of keras-hub's that picks from one step's logits, or its name. By default
                the model's.

        Raises:
            ValueError: If the history is empty, is longer than `max_length`, or has an id outside
                the vocabulary; or if the sampler cannot stream.
        """
        history, stops = self._history(token_ids), self._stops(stop_token_ids)
        count = self._length - len(history)
        if max_new_tokens is not None:
            count = min(count, _count("max_new_tokens", max_new_tokens, 0))
        sampler = self._model.sampler if sampler is None else sampler
        sampler = importlib.import_module("keras_hub").samplers.get(sampler)
        if not samplers.picks_from_one_step(sampler):
            raise ValueError(
                f"Stream: {type(sampler).__name__} cannot stream, as it has a loop of its own. "
                'Pass a sampler that picks from one step\'s logits, such as "greedy" or "top_k".'
            )
        return self._tokens(history, count, stops, sampler)

    def _history(self, token_ids: Any) -> np.ndarray:
        ids, size = np.asarray(token_ids), self._model.backbone.vocabulary_size
        if ids.size == 0:
            raise ValueError("Stream: token_ids is empty. Give the history a token.")
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise ValueError(
                f"Stream: token_ids is {ids.dtype} of shape {list(ids.shape)}. Pass the integer "
                "ids of one conversation, with no batch axis."
            )
        if len(ids) > self._length:
            raise ValueError(
                f"Stream: the history has {len(ids)} tokens, and max_length is {self._length}. "
                "Drop its oldest turns, or make a longer Stream."
            )
        if len(outside := ids[(ids < 0) | (ids >= size)]):
            raise ValueError(f"Stream: the id {outside[0]} is outside the vocabulary of {size}.")
        return ids.astype(np.int32)

    def _stops(self, given: Any) -> set[int]:
        if not isinstance(given, str):
            return set() if given is None else set(np.ravel(given).tolist())
        if given != "auto" or self._model.preprocessor is None:
            raise ValueError(
                f'Stream: stop_token_ids is "{given}". Only "auto" has a meaning, and it needs a '
                "model with a preprocessor. Pass the ids that end an answer, or None."
            )
        return set(step.decoder_of(self._model).end_tokens(self._model.preprocessor.tokenizer))

    def _tokens(
        self, history: np.ndarray, count: int, stops: set[int], sampler: Any
    ) -> Iterator[int]:
        prompt_end = len(history) - 1
        for _ in range(count):
            token = samplers.choose(sampler, self._logits(history, prompt_end))
            yield token
            if token in stops:
                return
            history = np.append(history, np.int32(token))

    def _logits(self, history: np.ndarray, prompt_end: int) -> Any:
        """Each step compares anew, as another answer may have used the cache in between."""
        with self._lock:
            most = min(len(self._seen), len(history) - 1)
            if self._trace.prompt_differs and prompt_end != self._prompt_end:
                most = min(most, prompt_end, self._prompt_end)
            start = int(np.append(self._seen[:most] != history[:most], True).argmax())
            # So that an interrupt leaves no token that is half written.
            self._seen, self._prompt_end = history[:start], prompt_end
            logits = self._trace.logits(history[start:], start, prompt_end, self._cache)
            self._seen = history
            return logits
