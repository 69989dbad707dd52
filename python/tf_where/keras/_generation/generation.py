"""One call of `generate_step`, which computes only the tokens that exist."""

import importlib
from collections.abc import Hashable
from typing import Any

import keras
import tensorflow as tf

from tf_where._core import _checks, _tf_private
from tf_where._core._types import Size
from tf_where.keras import _patches
from tf_where.keras._families.decoders import Decoder, Translator
from tf_where.keras._generation import passes
from tf_where.keras._generation.passes import Encoded, Pair, Pass, Prompt, Step


def _is_hubs(sampler: Any, *methods: str) -> bool:
    found = (getattr(getattr(sampler, name, None), "__module__", None) for name in methods)
    return all(str(each).startswith("keras_hub.") for each in found)


def _loop_of(sampler: Any) -> str:
    """The name of the class that has the sampler's loop, if that is keras-hub's."""
    is_hubs = _is_hubs(sampler, "__call__")
    return str(sampler.__call__.__qualname__.partition(".")[0]) if is_hubs else ""


def knows(sampler: Any) -> bool:
    """Whether the sampler's loop goes token by token, and keeps a row's beams together."""
    return _loop_of(sampler) in ("Sampler", "BeamSampler", "ContrastiveSampler")


def chooses_as_hub_does(sampler: Any) -> bool:
    """Whether keras-hub's own code chooses each token, and so from its row alone."""
    return _is_hubs(sampler, "get_next_token", "compute_probabilities")


def _cut(where: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
    """Without the last columns that no row selects. XLA needs their static length."""
    if _tf_private.is_tracing_for_xla():
        return [where, *others]
    ends = tf.range(1, tf.shape(where)[1] + 1) * tf.cast(where, tf.int32)
    return [each[:, : tf.maximum(tf.reduce_max(ends), 1)] for each in (where, *others)]


class Generation:
    """Computes the prompt when it is made, and the rest in `run`.

    Raises:
        NotOnTheKernelError: If the model's own code must be used after all.
    """

    def __init__(self, decoder: Decoder, inputs: dict[str, Any], stops: Any) -> None:
        self._decoder, self._sampler, self._stops = decoder, decoder.task.sampler, stops
        self._names = [decoder.prefix + each for each in ("token_ids", "padding_mask")]
        self._ids = tf.convert_to_tensor(inputs[self._names[0]])
        self._mask = tf.convert_to_tensor(inputs[self._names[1]])
        self._given = tf.cast(self._mask, tf.bool)
        self._length = keras.ops.shape(self._ids)[1]
        self._places = tf.range(self._length)
        self._kept: dict[Hashable, Any] = {}
        # A beam's score counts each token, given or not, and after its end too.
        self._skips_rows = _loop_of(self._sampler) == "Sampler" and chooses_as_hub_does(
            self._sampler
        )
        start = tf.reduce_min(tf.reduce_sum(tf.cast(self._given, tf.int32), 1))
        message = f"generate: a row of {self._names[1]} is all false. Give each prompt a token."
        self._start = _checks.ensure(start > 0, message, tf.minimum(start, self._length))
        self._encoded = self._encode(decoder, inputs) if isinstance(decoder, Translator) else None
        self._prefill()

    def _encode(self, decoder: Translator, inputs: dict[str, Any]) -> Encoded:
        mask = tf.cast(inputs["encoder_padding_mask"], tf.bool)
        # An attention that sees nothing may take the mean of all values.
        where = mask | ~tf.reduce_any(mask, 1, keepdims=True)
        where, mask, ids = _cut(where, mask, tf.convert_to_tensor(inputs["encoder_token_ids"]))
        with passes.current.of(Pass(where, self._kept)):
            states = decoder.task.call_encoder(ids, mask)
            return Encoded([decoder.project(each, states) for each in decoder.blocks], mask)

    def _prefill(self) -> None:
        """Up to the end of the shortest prompt. The longer ones then ride along with its steps."""
        decoder, where = self._decoder, tf.ones_like(self._given) & (self._places < self._start)
        # Whether the first step would only repeat the last token of this pass.
        self._repeats: bool | tf.Tensor = not any(
            _patches.hub_class(each, "Phi3SuScaledRotaryEmbedding")
            for each in _patches.layers_of(decoder.backbone)
        )
        if decoder.keeps_prompt:
            self._repeats = tf.reduce_all(self._given | ~where)
            where |= self._given
        where, ids, given = _cut(where, self._ids, self._given)
        masks = {"padding_mask": given} if decoder.keeps_prompt else {}
        prompt = Prompt(where, self._kept, self._length, self._encoded)
        with passes.current.of(prompt):
            self._hidden = decoder.hidden(ids, 0, **masks)
        prompt.require_all_of(len(decoder.blocks))
        self._caches = prompt.caches
        self._last = tf.gather(self._hidden, self._start[None] - 1, axis=1)
        # This selects nothing, and prepares the head's weights outside the loop.
        self._logits(self._last, tf.zeros_like(self._given[:, :1]))

    def _logits(self, hidden: tf.Tensor, where: tf.Tensor | None) -> tf.Tensor:
        with passes.current.of(Pass(where, self._kept)):
            return tf.squeeze(self._decoder.logits(hidden), 1)

    def _ends(self, ids: tf.Tensor) -> tf.Tensor:
        """The stop tokens that no prompt gave."""
        if self._stops is None:
            return tf.zeros_like(self._given)
        utilities = importlib.import_module("keras_hub.src.utils.tensor_utils")
        return utilities.any_equal(ids, self._stops, ~self._given)

    def _for_beams(self, tensor: tf.Tensor, rows: Size) -> tf.Tensor:
        if _loop_of(self._sampler) == "Sampler":
            return tensor
        return tf.repeat(tensor, rows // keras.ops.shape(tensor)[0], 0)

    def _next(
        self, ids: tf.Tensor, caches: list[Pair], index: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, list[Pair]]:
        """The logits for the tokens at `index`, the hidden states before them, and the caches."""
        position, rows = index - 1, keras.ops.shape(ids)[0]
        alive, wanted, writes = tf.ones([rows, 1], tf.bool), None, None
        if self._skips_rows:
            alive = ~tf.reduce_any(self._ends(ids) & (self._places < index), 1, keepdims=True)
            wanted = alive & ~tf.gather(self._given, index[None], axis=1)
        # keras-hub inverts the mask bit by bit, which leaves every integer true.
        if self._decoder.keeps_prompt and self._mask.dtype == tf.bool:
            writes = self._for_beams(~tf.gather(self._given, position[None], axis=1), rows)
        is_known = tf.equal(index, self._start) & self._repeats
        place = tf.where(is_known, self._length, position)
        step = Step(
            alive & ~is_known,
            self._kept,
            self._length,
            self._encoded,
            caches,
            position,
            place,
            writes,
        )
        with passes.current.of(step):
            hidden = self._decoder.hidden(tf.gather(ids, position[None], axis=1), position)
        step.require_all_of(len(caches))
        hidden = tf.where(is_known, self._for_beams(self._last, rows), hidden)
        return self._logits(hidden, wanted), tf.squeeze(hidden, 1), step.caches

    def run(self) -> dict[str, tf.Tensor]:
        """The tokens, and a mask that ends after each row's stop token."""
        rest = self._length - tf.shape(self._hidden)[1]
        hidden = tf.pad(self._hidden, [[0, 0], [0, rest], [0, 0]])
        hidden.set_shape([*self._ids.shape, None])
        sampler, step = self._sampler, self._next
        if not (type(sampler).__module__.startswith("keras_hub.") and chooses_as_hub_does(sampler)):
            sampler = _tf_private.with_callers_autograph(sampler.__call__)
        ids = sampler(
            next=_tf_private.skip_autograph(lambda *state: step(*state)),
            prompt=self._ids,
            cache=self._caches,
            index=self._start,
            mask=self._mask,
            stop_token_ids=self._stops,
            hidden_states=hidden,
            model=self._decoder.task,
        )
        valid = tf.cumsum(tf.cast(self._ends(ids), tf.int32), 1, exclusive=True) == 0
        ids = tf.where(valid, ids, self._ids) if self._skips_rows else ids
        return dict(zip(self._names, (ids, valid), strict=True))
