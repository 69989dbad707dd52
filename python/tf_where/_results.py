"""What the functions with `size=` return."""

from typing import Any, NamedTuple

import tensorflow as tf


class Padded(NamedTuple):
    """A result that was cut or padded to a static size.

    Attributes:
        values: The first `size` entries, then `fill_value`.
        count: The true number of entries, as int64, which may exceed `size`. It has the shape of
            the batch.
    """

    values: Any
    count: tf.Tensor


class Unique(NamedTuple):
    """What `unique` finds. All but `values` are int64.

    Attributes:
        values: The distinct elements or slices, padded with `fill_value`.
        indices: Where each first occurs, padded with -1.
        inverse_indices: For each element or slice of the input, its place in `values`; -1 if that
            was cut off.
        counts: How often each occurs, padded with 0.
        count: The true number of distinct ones, which may exceed `size`.
    """

    values: tf.Tensor
    indices: tf.Tensor
    inverse_indices: tf.Tensor
    counts: tf.Tensor
    count: tf.Tensor
