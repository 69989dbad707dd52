"""`dense`."""

import tensorflow as tf

from tf_where._core import _operands, _public
from tf_where._core._types import TensorLike
from tf_where._rows import native, stock
from tf_where._truth.api import to_mask


def _to_activation(activation: object) -> str:
    """The op's attr, which is empty for no activation."""
    if isinstance(activation, str) and activation in stock.ACTIVATIONS:
        return activation
    if activation is None:
        return ""
    kind = ValueError if isinstance(activation, str) else TypeError
    names = ", ".join(map(repr, stock.ACTIVATIONS))
    raise kind(f"dense: activation is {activation!r:.60}. Pass None or one of {names}.")


@_public.function
def dense(
    inputs: TensorLike,
    kernel: TensorLike,
    bias: TensorLike | None = None,
    *,
    activation: str | None = None,
    where: TensorLike | None = None,
    transpose_kernel: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """`activation(inputs @ kernel + bias)`, computed only for the rows that `where` selects.

    A row is a vector along the last axis. An unselected row may hold anything, even NaN. Its
    result and its gradient are 0, and it adds nothing to the gradients of the weights.

    Args:
        inputs: Floats of the shape `[..., depth]`. Half types are summed in float32.
        kernel: `[depth, units]`.
        bias: `[units]`.
        activation: "relu", "gelu", "gelu_approximate", "silu", "tanh" or "sigmoid".
        where: An entry for each row, of the shape `[...]` or `[..., 1]`. Any of its sizes may be
            1, and it may be a scalar. None selects all rows.
        transpose_kernel: Whether `kernel` is `[units, depth]`, as a table of embeddings is.
        name: A name for the op.

    Returns:
        A tensor of the shape `[..., units]`.

    Raises:
        TypeError: If the dtypes differ or are not floats, or `activation` is not a string.
        ValueError: If `activation` is unknown. While tracing, also if the shapes do not fit; in
            eager mode and at run time, that is a `tf.errors.InvalidArgumentError`.

    Example:
        >>> tokens = [[1.0, 2.0], [float("nan"), 0.0]]
        >>> kernel = [[1.0, -1.0], [1.0, -1.0]]
        >>> tw.dense(tokens, kernel, [1.0, 1.0], activation="relu", where=[True, False]).numpy()
        array([[4., 0.],
               [0., 0.]], dtype=float32)
    """
    given = {"inputs": inputs, "kernel": kernel} | ({} if bias is None else {"bias": bias})
    values, weights, *shifts = _operands.to_floats("dense", given)
    return native.dense.on(values.dtype)(
        values,
        weights,
        *shifts,
        where=None if where is None else to_mask("dense", "where", where),
        activation=_to_activation(activation),
        transpose_kernel=bool(transpose_kernel),
        name=name,
    )
