"""What takes the place of a task's `generate_step`, and when it may."""

from typing import Any

import keras
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where._core import _checks
from tf_where.keras import _patches
from tf_where.keras._families.decoder import Decoder
from tf_where.keras._families.table import family_of
from tf_where.keras._generation import samplers
from tf_where.keras._generation.free_rows import FreeRows
from tf_where.keras._generation.lockstep import Lockstep
from tf_where.keras._generation.request import Request

# Our step takes the place of these, and so would miss a change to them.
_REPLACED = "call_with_cache", "call_decoder_with_cache", "_build_cache", "_initialize_cache"
_OF_LAYERS = "call", "_get_inverse_freq", "_compute_positions", "_compute_cos_sin_embedding"


def decoder_of(task: keras.Layer) -> Decoder:
    """That of a task of a known family."""
    family = family_of(task)
    assert family is not None
    assert family.decoder is not None
    return family.decoder(task)


def obstacle_in_model(task: keras.Layer) -> str | None:
    """Why the layers of a fused task cannot run in a decoder's pass, or None.

    A pass calls the blocks on new tokens alone, with no cache. That is right only if nothing but
    fused attention mixes tokens, and nothing but a fused rotary embedding knows their positions.
    """
    if (family := family_of(task)) is None or family.decoder is None:
        return f"{type(task).__name__} is of no family that fuse generates with"
    base = _patches.hub_class(task, family.task) or type(task)
    if own := _patches.own_method(task, base, *_REPLACED):
        return own
    if len(family.decoder(task).blocks) != task.backbone.num_layers:
        return "its num_layers is not the number of its blocks"
    for layer in _patches.layers_of(task.backbone)[1:]:
        is_ours = _patches.is_library(type(layer).__module__)
        if not is_ours or _patches.own_method(layer, type(layer), *_OF_LAYERS):
            return f"{layer.name} has code of its own, which may count on the cache"
        if family.rotary.matches(layer) and not family.rotary.holds(layer):
            return f"{layer.name} is not fused"
        if getattr(layer, "use_bidirectional_attention", False):
            return "its attention is not causal"
    return None if attention.runs_native(tf.float32) else "the kernels do not run here"


def obstacle(task: keras.Layer) -> str | None:
    """Why a task that is fused generates with keras-hub's own code for now, or None."""
    is_known = samplers.is_known(getattr(task, "sampler", None))
    return obstacle_in_model(task) or (None if is_known else "its sampler has a loop of its own")


def most_positions(task: keras.Layer) -> int | None:
    """The length of the task's table of positions, if it has one."""
    tables = (x for x in _patches.layers_of(task) if _patches.hub_class(x, "PositionEmbedding"))
    return max((each.sequence_length for each in tables), default=None)


def within_the_positions(task: keras.Layer, inputs: dict[str, Any]) -> dict[str, Any]:
    """The inputs, after a check that a table of positions is as long as they are."""
    message = "generate: max_length is more than the model has positions for. The two are"
    inputs, most = dict(inputs), most_positions(task)
    for name in [each for each in inputs if each.endswith("token_ids")] if most else ():
        length = keras.ops.shape(ids := tf.convert_to_tensor(inputs[name]))[1]
        inputs[name] = _checks.ensure(length <= most, message, ids, length, most)
    return inputs


def generate(decoder: Decoder, inputs: dict[str, Any], stops: Any) -> dict[str, tf.Tensor]:
    """The result of `generate_step`, for a task with no `obstacle`.

    Raises:
        NotOnTheKernelError: If the model's own code must be used after all.
    """
    request = Request(decoder, inputs, stops)
    loop = FreeRows(request) if samplers.frees_rows(request.sampler) else Lockstep(request)
    return request.result(loop.run())
