"""The kinds for generation: keras-hub's tasks, and the rotary embeddings inside them."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where._core import _checks, _tf_private
from tf_where.keras import _patches
from tf_where.keras._families.decoders import FAMILIES, Translator
from tf_where.keras._families.hub_attention import SMALL
from tf_where.keras._generation import generation as _generation
from tf_where.keras._generation import passes
from tf_where.keras._layers.kind import Kind, Trial, from_hub, tiny
from tf_where.keras._patches import Method

STEP, _ANGLES = "generate_step", "_compute_cos_sin_embedding"
# Our step takes the place of these, and so would miss a change to them.
_REPLACED = "call_with_cache", "call_decoder_with_cache", "_build_cache", "_initialize_cache"
_task = from_hub(*FAMILIES)
_OF_LAYERS = "call", "_get_inverse_freq", "_compute_positions"
_rotary = from_hub("Phi3SuScaledRotaryEmbedding", "RotaryEmbedding")


def _angles(layer: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """The cosines and sines for the positions of a pass, once for all its blocks."""
    current, x = passes.current.value, given["inputs"]
    if not isinstance(current, passes.Prompt):
        return stock(**given)
    key = repr((type(layer), layer.get_config() | {"name": ""}, x.shape.rank, x.shape[-1]))
    if key not in current.shared:
        if isinstance(current, passes.Step):
            current.shared[key] = stock(x, current.position)
        else:  # Phi3 chooses its frequencies by the length, which for keras-hub is the whole one.
            whole = tf.zeros([1, current.length, *[1] * (x.shape.rank - 3), x.shape[-1]], x.dtype)
            current.shared[key] = [each[:, : keras.ops.shape(x)[1]] for each in stock(whole, 0)]
    return current.shared[key]


def obstacle(task: keras.Layer) -> str | None:
    """Why a task that is fused generates with keras-hub's own code for now, or None.

    A step calls the blocks on one token with no cache. That is right only if nothing but fused
    attention mixes tokens, and nothing but a fused rotary embedding knows their positions.
    """
    if own := _patches.own_method(task, _task(task) or type(task), *_REPLACED):
        return own
    base = _task(task)
    if base and len(FAMILIES[base.__name__](task).blocks) != task.backbone.num_layers:
        return "its num_layers is not the number of its blocks"
    for layer in _patches.layers_of(task.backbone)[1:]:
        is_ours = _patches.is_library(type(layer).__module__)
        if not is_ours or _patches.own_method(layer, type(layer), *_OF_LAYERS):
            return f"{layer.name} has code of its own, which may count on the cache"
        if _rotary(layer) and not _patches.has(layer, _ANGLES):
            return f"{layer.name} is not fused"
        if getattr(layer, "use_bidirectional_attention", False):
            return "its attention is not causal"
    if not attention.runs_native(tf.float32):
        return "the kernels do not run here"
    if not _generation.knows(getattr(task, "sampler", None)):
        return "its sampler has a loop of its own"
    return None


def _within_the_positions(task: keras.Layer, inputs: dict[str, Any]) -> dict[str, Any]:
    """The inputs, after a check that a table of positions is as long as they are."""
    layers = _patches.layers_of(task.backbone)
    most = [x.sequence_length for x in layers if _patches.hub_class(x, "PositionEmbedding")]
    message = "generate: max_length is more than the model has positions for. The two are"
    inputs = dict(inputs)
    for name in [each for each in inputs if each.endswith("token_ids")] if most else ():
        length = keras.ops.shape(ids := tf.convert_to_tensor(inputs[name]))[1]
        inputs[name] = _checks.ensure(length <= max(most), message, ids, length, max(most))
    return inputs


@_tf_private.skip_autograph
def _generate(task: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    base = _task(task)
    assert base is not None
    decoder = FAMILIES[base.__name__](task)
    inputs = given["inputs"] = _within_the_positions(task, given["inputs"])
    stops = given.get(
        "stop_token_ids", inspect.signature(stock).parameters["stop_token_ids"].default
    )
    if (extras := decoder.extras(inputs)) is not None and not obstacle(task):
        try:
            generation = _generation.Generation(decoder, inputs, stops)
        except passes.NotOnTheKernelError:
            pass
        else:
            return generation.run() | extras
    return _tf_private.with_callers_autograph(stock)(**given)


class _OnOneThread:
    """keras-hub's `tf.function`, whose eager calls run a trace of their own on one thread.

    A step is a chain of short ops, which lose time when they change threads. Each kernel still
    shares its work among all cores. Such an executor cannot run a loop that was traced for another.
    """

    def __init__(self, function: Any) -> None:
        self._function, self._own = function, tf.function(function.python_function)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _tf_private.is_eager_on_a_lone_cpu():
            return self._function(*args, **kwargs)
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return self._own(*args, **kwargs)


def _make_function(task: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    is_new, function = task.generate_function is None, stock(**given)
    is_plain = is_new and not (task.jit_compile or task.run_eagerly or obstacle(task))
    if is_plain and _generation.chooses_as_hub_does(task.sampler):
        task.generate_function = function = _OnOneThread(function)
    return function


def _within_the_cache(task: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    """keras-hub moves a write that does not fit, or in an eager call may drop it."""
    is_decoder = "decoder_token_ids" in given
    name, own = ("decoder_token_ids", "self_attention_") if is_decoder else ("token_ids", "")
    cache, index = given.get(f"{own}cache"), given.get(f"{own}cache_update_index")
    if cache is None or index is None:
        return stock(**given)
    # One tensor for all blocks, or keys and values for each.
    length, ids = tf.shape(keras.tree.flatten(cache)[0])[-3], tf.convert_to_tensor(given[name])
    index, count = tf.cast(index, tf.int64), tf.shape(ids, tf.int64)[1]
    fits = tf.reduce_all((index >= 0) & (index <= tf.cast(length, tf.int64) - count))
    message = (
        f"{stock.__name__}: the tokens do not fit into the cache. The index, their number and the "
        "cache's length are"
    )
    return stock(**given | {name: _checks.ensure(fits, message, ids, index, count, length)})


def _trials(base: Any) -> Iterator[Trial]:
    sizes = {"vocabulary_size": 16, "num_layers": 1, "max_sequence_length": 5, "image_size": None}
    task = base(backbone=tiny(base.backbone_cls, **SMALL, **sizes), preprocessor=None)
    task.sampler = importlib.import_module("keras_hub").samplers.GreedySampler()
    ids = tf.constant([[1, 2, 0, 0, 0], [3, 4, 5, 0, 0], [6, 7, 0, 0, 0]])
    prefixes = ("encoder_", "decoder_") if "Seq2Seq" in base.__name__ else ("",)
    inputs = {f"{p}token_ids": ids for p in prefixes} | {
        f"{p}padding_mask": ids > 0 for p in prefixes
    }

    yield (
        task,
        lambda task: np.asarray(task.generate_step(inputs, None)[f"{prefixes[-1]}token_ids"]),
    )


def _kind(has_encoder: bool) -> Kind:
    names = (name for name, each in FAMILIES.items() if issubclass(each, Translator) == has_encoder)
    method = "call_decoder_with_cache" if has_encoder else "call_with_cache"
    return Kind(
        "generation",
        from_hub(*names),
        {STEP: _generate, "make_generate_function": _make_function, method: _within_the_cache},
        _trials,
        relies_on=("call_encoder", "_logits"),
    )


KINDS = [
    Kind("helper", _rotary, {_ANGLES: _angles}, lambda _: (), relies_on=("call",)),
    _kind(False),
    _kind(True),
]
