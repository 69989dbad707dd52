"""How a mask lies over a tensor, checked as the native ops check it."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_where._core import _checks, _shapes, _tf_private
from tf_where._core._types import Rank, Shape, Size, Sizes


def _product(part: Shape) -> Size:
    if not _shapes.is_tensor(part):
        return part.prod()
    return np.int64(1) if part.shape == [0] else tf.reduce_prod(part)


@dataclasses.dataclass
class MaskLayout:
    """A dense shape in four parts, each an int64 vector. The mask has `batch` and `masked`."""

    batch: Shape
    outer: Shape
    masked: Shape
    inner: Shape

    def sizes(self) -> list[Size]:
        """Each part's number of elements."""
        parts = self.batch, self.outer, self.masked, self.inner
        return [_product(part) for part in parts]

    def shape_with(self, middle: Sizes) -> tf.Tensor:
        """The shape with `middle` in place of the masked part."""
        return _shapes.join(self.batch, self.outer, middle, self.inner)


def describe_axis(axis: Rank) -> str:
    """An axis for an error message, which is written before a tensor has a value."""
    return "the given axis" if _shapes.is_tensor(axis) else f"axis={axis}"


def check_mask_rank(function: str, mask: tf.Tensor, least: int) -> tf.Tensor:
    """Returns the mask, after a check that it has `least` dimensions or more."""
    message = f"{function}: the mask has shape {mask.shape}. It needs rank {least} or more."
    return _checks.ensure(_shapes.rank_of(mask) >= least, message, mask)


def resolve_axis(
    function: str, axis: Rank, batch_dims: int, rank: Rank, mask: tf.Tensor
) -> tuple[Rank, Rank, tf.Tensor]:
    """The first and the end of the masked dimensions among `rank`, and the checked mask."""
    mask = check_mask_rank(function, mask, batch_dims + 1)
    first = _shapes.resolve_axis(axis, rank)
    end = first + _shapes.rank_of(mask) - batch_dims
    message = (
        f"{function}: the mask of shape {mask.shape} does not fit at {describe_axis(axis)}, with "
        f"batch_dims={batch_dims}. Pass an axis that follows the batch dimensions and leaves room "
        "for the mask."
    )
    mask = _checks.ensure(first >= batch_dims, message, mask)
    return first, end, _checks.ensure(end <= rank, message, mask)


def match(function: str, mask: tf.Tensor, other: tf.Tensor, expected: Shape) -> tf.Tensor:
    """Returns the mask, after a check that it has the `expected` shape."""
    problem = "A mask does not broadcast: give it the same sizes."
    shape = _shapes.shape_of(mask)
    known = [tf.get_static_value(each) for each in (shape, expected)]
    if all(each is not None for each in known):
        message = (
            f"{function}: the mask of shape {mask.shape} does not match the tensor of shape "
            f"{other.shape}. {problem}"
        )
        return _checks.ensure(known[0].tolist() == known[1].tolist(), message, mask)
    if _tf_private.is_tracing_for_xla():
        # XLA drops assertions. It compiles these two only if the shapes are the same.
        return _shapes.reshape(mask, expected) & tf.broadcast_to(mask, tf.cast(expected, tf.int32))
    message = f"{function}: the shape of the mask does not match the tensor's. {problem}"
    return _checks.ensure(tf.reduce_all(tf.equal(shape, expected)), message, mask, shape, expected)
