"""The kinds of keras-hub's tasks that generate."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where._core import _checks, _tf_private
from tf_where.keras._families.attention import SMALL
from tf_where.keras._families.record import Family
from tf_where.keras._families.table import FAMILIES
from tf_where.keras._generation import samplers, step
from tf_where.keras._generation.function import AnySize
from tf_where.keras._generation.passes import NotOnTheKernelError
from tf_where.keras._generation.request import input_names
from tf_where.keras._generation.step import obstacle
from tf_where.keras._layers.kind import Kind, Trial, from_hub, tiny
from tf_where.keras._patches import Method, Override

__all__ = ["KINDS", "STEP", "obstacle"]

STEP = "generate_step"


@_tf_private.skip_autograph
def _generate(task: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    decoder = step.decoder_of(task)
    inputs = given["inputs"] = step.within_the_positions(task, given["inputs"])
    stops = given.get(
        "stop_token_ids", inspect.signature(stock).parameters["stop_token_ids"].default
    )
    if (extras := decoder.extras(inputs)) is not None and not obstacle(task):
        with contextlib.suppress(NotOnTheKernelError):
            return step.generate(decoder, inputs, stops) | extras
    return _tf_private.with_callers_autograph(stock)(**given)


def _make_function(task: keras.Layer, stock: Method, given: dict[str, Any]) -> Any:
    is_new, function = task.generate_function is None, stock(**given)
    is_plain = is_new and not (task.jit_compile or task.run_eagerly or obstacle(task))
    if is_plain and samplers.chooses_as_hub_does(task.sampler):
        task.generate_function = function = AnySize(task, function)
    return function


def _within_the_cache(
    ids_name: str, prefix: str, task: keras.Layer, stock: Method, given: dict[str, Any]
) -> Any:
    """keras-hub moves a write that does not fit, or in an eager call may drop it."""
    cache, index = given.get(f"{prefix}cache"), given.get(f"{prefix}cache_update_index")
    if cache is None or index is None:
        return stock(**given)
    # One tensor for all blocks, or keys and values for each.
    length, ids = tf.shape(keras.tree.flatten(cache)[0])[-3], tf.convert_to_tensor(given[ids_name])
    index, count = tf.cast(index, tf.int64), tf.shape(ids, tf.int64)[1]
    fits = tf.reduce_all((index >= 0) & (index <= tf.cast(length, tf.int64) - count))
    message = (
        f"{stock.__name__}: the tokens do not fit into the cache. The index, their number and the "
        "cache's length are"
    )
    return stock(**given | {ids_name: _checks.ensure(fits, message, ids, index, count, length)})


def _trials(family: Family, base: Any) -> Iterator[Trial]:
    """Uneven prompts, with a sampler that shows whether each row gets its own draws."""
    sizes = {"vocabulary_size": 16, "num_layers": 1, "max_sequence_length": 4}
    backbone = tiny(base.backbone_cls, **SMALL | sizes | family.settings)
    task = base(backbone=backbone, preprocessor=None)
    ids, names = (
        tf.constant([[1, 2, 0, 0], [3, 4, 5, 0], [6, 7, 0, 0]]),
        input_names(step.decoder_of(task)),
    )
    inputs = dict(zip(names, [ids, ids > 0] * 2, strict=False))

    def call(task: keras.Layer) -> Any:
        task.sampler = importlib.import_module("keras_hub").samplers.TopKSampler(3, seed=1)
        return np.asarray(task.generate_step(inputs, None)[names[0]])

    yield task, call


def _kind(family: Family) -> Kind:
    assert family.decoder is not None
    method, ids_name, prefix = family.decoder.with_cache
    overrides: dict[str, Override] = {
        STEP: _generate,
        "make_generate_function": _make_function,
        method: functools.partial(_within_the_cache, ids_name, prefix),
    }
    trials = functools.partial(_trials, family)
    return Kind(
        "generation",
        from_hub(family.task),
        overrides,
        trials,
        relies_on=("call_encoder", "_logits"),
    )


KINDS = [_kind(each) for each in FAMILIES.values() if each.decoder]
