"""Shape errors of the stock forms, raised as the native ops raise them."""

from typing import NoReturn

import tensorflow as tf


def fail(message: str) -> NoReturn:
    """Raises what a kernel would in eager mode, and what a shape function would in a graph."""
    if tf.executing_eagerly():
        raise tf.errors.InvalidArgumentError(None, None, message)
    raise ValueError(message)
