"""What a query gets that sees nothing."""

import enum

import tensorflow as tf


class Blind(enum.IntEnum):
    """That depends on how a layer hides its scores."""

    ZEROS = 0  # It multiplies the weights by the mask.
    MEAN = 1  # It replaces the scores with one number, so all values weigh the same.
    ROUNDED = 2  # It adds -1e9 to them, and large scores survive the rounding.


def hiding_bias(dtype: tf.DType) -> float:
    """What rounds a float32 score as -1e9 does one of this dtype. bfloat16 keeps 16 bits less."""
    return -1e9 * (2**16 if dtype == tf.bfloat16 else 1)
