"""`dense` and `linear_cross_entropy`."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_where._core import _arguments, _dtypes, _operands, _public, _ragged, _shapes
from tf_where._core._types import TensorLike
from tf_where._rows import (
    native,
    quantized,  # noqa: F401 (A loaded model needs its gradient.)
    stock,
)
from tf_where._truth.api import to_condition, to_mask


def to_activation(function: str, activation: object) -> str:
    """The op's attr, which is empty for no activation."""
    if isinstance(activation, str) and activation in stock.ACTIVATIONS:
        return activation
    if activation is None:
        return ""
    kind = ValueError if isinstance(activation, str) else TypeError
    names = ", ".join(map(repr, stock.ACTIVATIONS))
    raise kind(f"{function}: activation is {activation!r:.60}. Pass None or one of {names}.")


def _to_product(
    function: str, inputs: TensorLike, kernel: TensorLike, bias: TensorLike | None
) -> list[tf.Tensor]:
    given = {"inputs": inputs, "kernel": kernel} | ({} if bias is None else {"bias": bias})
    return _operands.to_floats(function, given)


def _with_depth(
    values: tf.Tensor, inputs: tf.RaggedTensor, kernel: tf.Tensor, transposes: bool
) -> tf.Tensor:
    """The flat values of `inputs`. If there are none to show a ragged depth, it is the kernel's."""
    if kernel.shape.rank not in (2, None):
        return values
    return _ragged.with_sides_if_empty(values, inputs, [_shapes.dim(kernel, int(transposes))])


def _flattened(
    function: str, inputs: tf.RaggedTensor, **entries: TensorLike | None
) -> tuple[Callable[[tf.Tensor], tf.Tensor], list[tf.Tensor | None]]:
    """What gives a result the rows of `inputs`; and its flat values, with the entries for them."""
    inputs = _ragged.with_dense_end(function, "inputs", inputs, 1)
    if not isinstance(inputs, tf.RaggedTensor):
        return tf.identity, [inputs, *entries.values()]

    def flat(argument: str, value: TensorLike) -> tf.Tensor:
        if argument == "where":
            tensor = to_condition(function, argument, value)
        else:
            tensor = _ragged.to_tensor(lambda v: _operands.to_tensor(function, argument, v), value)
        if argument == "where" and tensor.shape.rank == 0:
            return tensor
        rank = inputs.shape.rank
        if tensor.shape.rank not in (rank, rank - 1):
            raise ValueError(
                f"{function}: {argument} has shape {tensor.shape}, for inputs of shape "
                f"{inputs.shape}. Pass an entry for each token, in the same rows."
            )
        if not isinstance(tensor, tf.RaggedTensor):
            tensor = _shapes.align_leading(tensor, rank)
            if argument != "where":  # Only a mask broadcasts.
                tensor = tf.RaggedTensor.from_tensor(tensor, ragged_rank=inputs.ragged_rank)
        tensor = _ragged.flat_like(function, argument, tensor, inputs, "inputs")
        return tf.ensure_shape(tensor, [*[None] * (tensor.shape.rank - 1), 1])

    flats = [None if each is None else flat(name, each) for name, each in entries.items()]
    return inputs.with_flat_values, [inputs.flat_values, *flats]


def _to_labels(labels: TensorLike, inputs: tf.Tensor) -> tf.Tensor:
    tensor = _operands.to_tensor("linear_cross_entropy", "labels", labels)
    if tensor.dtype not in _dtypes.INTEGER and tensor.shape.num_elements() != 0:
        raise TypeError(
            f"linear_cross_entropy: labels has dtype {tensor.dtype.name}. Pass the index of each "
            "row's class, as integers."
        )
    if tensor.shape.rank and tensor.shape.rank == inputs.shape.rank and tensor.shape[-1] == 1:
        tensor = tf.squeeze(tensor, -1)
    return tf.cast(tensor, tf.int64)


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
        inputs: Floats of `[..., depth]`, perhaps ragged. Half types are summed in float32.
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
    restore = None
    values: tf.Tensor = inputs
    if type(inputs) is tf.RaggedTensor:
        restore, (values, where) = _flattened("dense", inputs, where=where)
    values, weights, *shifts = _to_product("dense", values, kernel, bias)
    if restore:
        values = _with_depth(values, inputs, weights, bool(transpose_kernel))
    result = native.dense.on(values.dtype)(
        values,
        weights,
        *shifts,
        where=None if where is None else to_mask("dense", "where", where),
        activation=to_activation("dense", activation),
        transpose_kernel=bool(transpose_kernel),
        name=name,
    )
    return restore(result) if restore else result


@_public.function
def linear_cross_entropy(
    inputs: TensorLike,
    kernel: TensorLike,
    labels: TensorLike,
    bias: TensorLike | None = None,
    *,
    where: TensorLike | None = None,
    transpose_kernel: bool = False,
    label_smoothing: float = 0.0,
    soft_cap: float | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """The softmax cross-entropy of `inputs @ kernel + bias`, with no stored logits.

    Only the rows that `where` selects are computed. Any other may hold NaN and have any label, such
    as -100. Its loss and its gradient are 0.

    Args:
        inputs: Floats of the shape `[..., depth]`, perhaps ragged.
        kernel: `[depth, classes]`.
        labels: Each row's class, as integers of the shape `[...]` or `[..., 1]`.
        bias: `[classes]`.
        where: An entry for each row, as in `dense`. None selects all rows.
        transpose_kernel: Whether `kernel` is `[classes, depth]`, as a table of embeddings is.
        label_smoothing: A constant. This share of the target is spread evenly over all classes.
        soft_cap: A constant. Each logit `x` becomes `soft_cap * tanh(x / soft_cap)`.
        name: A name for the op.

    Returns:
        The losses, of the shape `[...]`: float64 if `inputs` is, and otherwise float32.

    Raises:
        TypeError: If the dtypes differ or are not floats, or the labels are not integers.
        ValueError: If a constant is out of range. While tracing, also if the shapes do not fit.
        tf.errors.InvalidArgumentError: If a selected row's label is no class; and eagerly or at
            run time, if the shapes do not fit.

    Example:
        >>> hidden, labels = [[1.0, 1.0], [float("nan"), 0.0]], tf.constant([2, -100])
        >>> losses = tw.linear_cross_entropy(hidden, tf.ones([2, 4]), labels, where=labels >= 0)
        >>> tf.exp(losses).numpy().round(3)
        array([4., 1.], dtype=float32)
    """
    function = "linear_cross_entropy"
    restore = None
    values: tf.Tensor = inputs
    if type(inputs) is tf.RaggedTensor:
        restore, (values, labels, where) = _flattened(function, inputs, labels=labels, where=where)
    values, weights, *shifts = _to_product(function, values, kernel, bias)
    if restore:
        values = _with_depth(values, inputs, weights, bool(transpose_kernel))
    if isinstance(label_smoothing, bool):
        raise TypeError(f"{function}: label_smoothing is a bool. Pass a constant from 0 to 1.")
    smoothing = _arguments.to_number(function, "label_smoothing", label_smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(
            f"{function}: label_smoothing is {smoothing}. Pass a constant from 0 to 1."
        )
    losses = native.linear_cross_entropy.on(values.dtype)(
        values,
        weights,
        *shifts,
        labels=_to_labels(labels, values),
        where=None if where is None else to_mask(function, "where", where),
        transpose_kernel=bool(transpose_kernel),
        label_smoothing=float(np.float32(smoothing)),
        soft_cap=_arguments.to_cap(function, soft_cap),
        name=name,
    ).losses
    return restore(losses) if restore else losses
