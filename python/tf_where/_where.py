"""`where_v2`, which is a select or a search for coordinates, and so stands above both families."""

import tensorflow as tf

from tf_where._core import _public
from tf_where._core._types import TensorLike
from tf_where._masks.coordinates import argwhere
from tf_where._select.api import select_one
from tf_where._truth.api import to_condition


@_public.function
def where_v2(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """`np.where(condition, x, y)`: takes `x` where the condition holds, and `y` elsewhere.

    All three broadcast, at any rank. A Python or NumPy value takes the dtype of the tensor beside
    it. With neither `x` nor `y`, it is `argwhere(condition)`.

    Args:
        condition: Bools or numbers. Nonzero is true, NaN included.
        x: A tensor, variable, ragged tensor, NumPy array, list or scalar.
        y: The same.
        name: A name for the op.

    Returns:
        A tensor of the broadcast shape, ragged if an argument is.

    Raises:
        TypeError: If `x` and `y` have no common dtype.
        OverflowError: If an integer does not fit the result's dtype.
        ValueError: If only one of `x` and `y` is given, or, while tracing, if the shapes do not
            broadcast. A kernel raises `tf.errors.InvalidArgumentError` for the latter.

    Example:
        >>> tw.where_v2([True, False], tf.constant([[1.0, 2.0], [3.0, 4.0]]), 0).numpy()
        array([[1., 0.],
               [3., 0.]], dtype=float32)
    """
    if x is None and y is None:
        return argwhere(to_condition("where_v2", "condition", condition), name=name)
    if x is None or y is None:
        missing = "x" if x is None else "y"
        raise ValueError(f"where_v2: {missing} is None. Pass both x and y, or neither.")
    return select_one(condition, x, y, False, name)
