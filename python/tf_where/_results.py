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
