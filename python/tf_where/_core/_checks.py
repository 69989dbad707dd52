"""Shape errors that Python finds, raised as the native ops raise them."""

from typing import NoReturn

import tensorflow as tf

from tf_where._core import _shapes, _tf_private, _unchecked
from tf_where._core._scopes import Scope
from tf_where._core._types import Size, TensorLike

# XLA drops assertions. Those that start with this are kept, by tf_ops/common/xla/assertions.cc.
_OWNER = "tf_where"


def fail(message: str) -> NoReturn:
    """Raises what a kernel would in eager mode, and what a shape function would in a graph."""
    if tf.executing_eagerly():
        raise tf.errors.InvalidArgumentError(None, None, message)
    raise ValueError(message)


# True while the package passes arguments that it has made itself. A graph then gets no assertions,
# which would keep alive the ops that a rewrite has replaced.
trusted = Scope[bool]()


def ensure(
    holds: bool | tf.Tensor,
    message: str,
    tensor: tf.Tensor,
    *shown: TensorLike,
    spoils: bool = True,
) -> tf.Tensor:
    """Returns `tensor`, after a check that is made now if it can be, and else at run time.

    `shown` are integers, which the error ends with. Where the assertion may be dropped, a failure
    `spoils` all results of the public call. A caller that marks the bad ones itself turns that off.
    """
    known = tf.get_static_value(holds) if _shapes.is_tensor(holds) else holds
    if known is None and trusted.value:
        return tensor
    if known is None:
        if spoils:
            _unchecked.note(holds)
        with tf.control_dependencies([tf.debugging.Assert(holds, [_OWNER, message, *shown], 16)]):
            return tf.identity(tensor)
    if not known:
        fail(" ".join([message, *(str(tf.get_static_value(each)) for each in shown)]))
    return tensor


def can_broadcast(own: list[int | None], sides: list[int | None]) -> bool:
    """Whether static sizes allow it, when both lists are lined up at their starts."""
    pairs = zip(own, sides, strict=False)
    return len(own) <= len(sides) and all(a in (1, b, None) or b is None for a, b in pairs)


def require_broadcast(
    sides: list[int | None],
    tensor: tf.Tensor,
    function: str,
    argument: str,
    target: str,
    advice: str = "",
) -> None:
    """Fails if static shapes show that `tensor` does not broadcast to `sides`."""
    own = [] if tensor.shape.rank is None else tensor.shape.as_list()
    if can_broadcast(own[::-1], sides[::-1]):
        return
    if not advice and tensor.dtype == tf.bool and can_broadcast(own, sides):
        nones = ", ".join(["None"] * (len(sides) - len(own)))
        advice = f"To line it up with the first dimensions, pass mask[..., {nones}]."
    advice = (
        advice
        or "It lines up with the last dimensions, and each of its sizes must be the same or 1."
    )
    fail(
        f"{function}: {argument} has shape {own}, which does not broadcast to {target}, of "
        f"shape {sides}. {advice}"
    )


def aligned_to(
    shape: list[Size] | tf.Tensor, tensor: tf.Tensor, function: str, argument: str, target: str
) -> tf.Tensor:
    """`tensor` with the rank of `shape`, after a check that it broadcasts to that."""
    rank = len(shape) if isinstance(shape, list) else _shapes.length_of(shape)
    if isinstance(shape, list):
        sides = [side if isinstance(side, int) else None for side in shape]
        require_broadcast(sides, tensor, function, argument, target)
        if None not in sides and tensor.shape.is_fully_defined():
            return _shapes.insert_ones(tensor, 0, rank - tensor.shape.rank)
    tensor = _shapes.insert_ones(tensor, 0, rank - _shapes.rank_of(tensor))
    if isinstance(rank, int) and not tf.executing_eagerly():
        tensor.set_shape([None] * rank)
    sizes, wanted = _shapes.shape_of(tensor), tf.convert_to_tensor(shape, tf.int64)
    if _tf_private.is_tracing_for_xla():
        # XLA drops assertions. It checks a broadcast, which it fuses and does not store.
        return tf.broadcast_to(tensor, _shapes.as_sizes(wanted), f"{argument}_must_broadcast")
    fits = tf.reduce_all(tf.equal(sizes, 1) | tf.equal(sizes, wanted))
    message = f"{function}: {argument} does not broadcast to {target}. Their shapes are"
    return ensure(fits, message, tensor, sizes, wanted)
