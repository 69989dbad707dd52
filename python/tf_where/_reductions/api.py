"""The reductions and softmaxes. With no `where`, each is TensorFlow's function of its name."""

import tensorflow as tf

from tf_where._core import _public
from tf_where._core._types import AxesLike, TensorLike
from tf_where._reductions import calls


@_public.function
def reduce_sum(
    input_tensor: TensorLike,
    axis: AxesLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """`np.sum(input_tensor, axis, where=where)`: the sum of the selected elements.

    An unselected element may be NaN or infinite. It affects no value, and its gradient is 0.

    Args:
        input_tensor: Numbers. They may be ragged, if `axis` has the ragged dimension or is inner.
        axis: The dimension or the dimensions to reduce. None is all.
        keepdims: Whether those stay, with size 1.
        name: A name for the op.
        where: Bools or numbers, which broadcast to the shape of `input_tensor`. Ragged ones must
            have its rows, and line up with its first dimensions.

    Returns:
        A tensor of the input's dtype. It is 0 for a slice that selects nothing.

    Raises:
        TypeError: If the dtype is not supported.
        ValueError: While tracing, if `where` or `axis` does not fit the input. A kernel raises
            `tf.errors.InvalidArgumentError`.

    Example:
        >>> tw.reduce_sum([[1.0, 2.0], [3.0, float("nan")]], 1, where=[[1, 1], [1, 0]]).numpy()
        array([3., 3.], dtype=float32)
    """
    if where is None and calls.is_plain("sum", input_tensor, axis):
        return tf.reduce_sum(input_tensor, axis, keepdims, name)
    return calls.reduce("sum", input_tensor, axis, keepdims, name, where)


@_public.function
def reduce_mean(
    input_tensor: TensorLike,
    axis: AxesLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """`np.mean(input_tensor, axis, where=where)`: the mean of the selected elements.

    Args:
        input_tensor: Numbers. The mean of integers is rounded toward zero.
        axis: As in `reduce_sum`.
        keepdims: As in `reduce_sum`.
        name: A name for the op.
        where: As in `reduce_sum`.
        fill_value: The result for a slice that selects nothing; by default 0. It broadcasts to the
            result's shape.

    Example:
        >>> x = [[2.0, 4.0, 99.0], [7.0, 7.0, 7.0]]
        >>> tw.reduce_mean(x, 1, where=tf.sequence_mask([2, 0], 3)).numpy()
        array([3., 0.], dtype=float32)
    """
    if where is None and fill_value is None and calls.is_plain("mean", input_tensor, axis):
        return tf.reduce_mean(input_tensor, axis, keepdims, name)
    return calls.reduce("mean", input_tensor, axis, keepdims, name, where, fill_value)


@_public.function
def reduce_max(
    input_tensor: TensorLike,
    axis: AxesLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """The greatest of the selected elements. Ties share the gradient.

    The arguments are those of `reduce_mean`.

    Example:
        >>> float(tw.reduce_max([-3.0, -1.0, 0.0], where=[True, True, False]))
        -1.0
    """
    if where is None and fill_value is None and calls.is_plain("max", input_tensor, axis):
        return tf.reduce_max(input_tensor, axis, keepdims, name)
    return calls.reduce("max", input_tensor, axis, keepdims, name, where, fill_value)


@_public.function
def reduce_min(
    input_tensor: TensorLike,
    axis: AxesLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """The least of the selected elements. Ties share the gradient.

    The arguments are those of `reduce_mean`.

    Example:
        >>> tw.reduce_min([[3, 1], [4, 2]], 1, where=[[1, 0], [0, 0]], fill_value=-1).numpy()
        array([ 3, -1], dtype=int32)
    """
    if where is None and fill_value is None and calls.is_plain("min", input_tensor, axis):
        return tf.reduce_min(input_tensor, axis, keepdims, name)
    return calls.reduce("min", input_tensor, axis, keepdims, name, where, fill_value)


@_public.function
def reduce_variance(
    input_tensor: TensorLike,
    axis: AxesLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """`np.var(input_tensor, axis, where=where)`: the variance of the selected elements.

    The arguments are those of `reduce_mean`. It takes floats, and complex numbers, whose variance
    is real.

    Example:
        >>> float(tw.reduce_variance([10001.0, 10003.0, 0.0], where=[True, True, False]))
        1.0
    """
    if where is None and fill_value is None and calls.is_plain("variance", input_tensor, axis):
        return tf.math.reduce_variance(input_tensor, axis, keepdims, name)
    return calls.reduce("variance", input_tensor, axis, keepdims, name, where, fill_value)


@_public.function
def reduce_std(
    input_tensor: TensorLike,
    axis: AxesLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """The square root of `reduce_variance`. Where that is 0, so is the gradient.

    Example:
        >>> float(tw.reduce_std([1.0, 5.0, 0.0], where=[True, True, False]))
        2.0
    """
    if where is None and fill_value is None and calls.is_plain("std", input_tensor, axis):
        return tf.math.reduce_std(input_tensor, axis, keepdims, name)
    return calls.reduce("std", input_tensor, axis, keepdims, name, where, fill_value)


@_public.function
def reduce_logsumexp(
    input_tensor: TensorLike,
    axis: AxesLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """`log(sum(exp(input_tensor)))` of the selected elements, with no overflow.

    The arguments are those of `reduce_mean`. It takes floats. `fill_value` is -inf by default, and
    is also the result for a slice whose selected elements are all -inf.

    Example:
        >>> tw.reduce_logsumexp([[1000.0, 5.0], [1.0, 2.0]], 1, where=[[1, 0], [0, 0]]).numpy()
        array([1000.,  -inf], dtype=float32)
    """
    if where is None and fill_value is None and calls.is_plain("logsumexp", input_tensor, axis):
        return tf.reduce_logsumexp(input_tensor, axis, keepdims, name)
    return calls.reduce("logsumexp", input_tensor, axis, keepdims, name, where, fill_value)


@_public.function
def argmax(
    input: TensorLike,
    axis: int | tf.Tensor | None = None,
    output_type: tf.DType = tf.int64,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """The position of the greatest selected element, or -1 if a slice selects nothing.

    Of equal ones it takes the first. As in NumPy, a selected NaN beats any number.

    Args:
        input: Floats, integers or bools.
        axis: The dimension to search along. As in `tf.argmax`, None is 0.
        output_type: int16, int32 or int64.
        name: A name for the op.
        where: As in `reduce_sum`.

    Example:
        >>> tw.argmax([[9.0, 2.0, 5.0]] * 2, 1, where=[[0, 1, 1], [0, 0, 0]]).numpy()
        array([ 2, -1])
    """
    if where is None and calls.is_plain("argmax", input, axis):
        return tf.argmax(input, axis, output_type, name)
    return calls.position("argmax", input, axis, output_type, name, where)


@_public.function
def argmin(
    input: TensorLike,
    axis: int | tf.Tensor | None = None,
    output_type: tf.DType = tf.int64,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """`argmax`, for the least selected element.

    Example:
        >>> int(tw.argmin([0.0, 5.0, 2.0], where=[False, True, True]))
        2
    """
    if where is None and calls.is_plain("argmin", input, axis):
        return tf.argmin(input, axis, output_type, name)
    return calls.position("argmin", input, axis, output_type, name, where)


@_public.function
def softmax(
    logits: TensorLike,
    axis: int | tf.Tensor | None = -1,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """The softmax of the selected elements, and 0 at the others.

    A slice that selects nothing, or only -inf, is all 0. A gradient that arrives at an unselected
    position is ignored, even a NaN.

    Args:
        logits: Floats.
        axis: The dimension along which the results add up to 1.
        name: A name for the op.
        where: As in `reduce_sum`.

    Example:
        >>> tw.softmax([[1.0, 1.0, 9.0], [1.0, 2.0, 3.0]], where=[[1, 1, 0], [0, 0, 0]]).numpy()
        array([[0.5, 0.5, 0. ],
               [0. , 0. , 0. ]], dtype=float32)
    """
    if where is None and calls.is_plain("softmax", logits, axis):
        return tf.nn.softmax(logits, axis, name)
    return calls.reduce("softmax", logits, axis, False, name, where)


@_public.function
def log_softmax(
    logits: TensorLike,
    axis: int | tf.Tensor | None = -1,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    fill_value: TensorLike | None = None,
) -> tf.Tensor:
    """The logarithm of `softmax`, with `fill_value` where that is 0 because of the mask.

    `fill_value` is -inf by default. Pass 0 if the result is to be multiplied, as in an entropy.

    Example:
        >>> tw.log_softmax([7.0, 100.0], where=[True, False]).numpy()
        array([  0., -inf], dtype=float32)
    """
    if where is None and fill_value is None and calls.is_plain("log_softmax", logits, axis):
        return tf.nn.log_softmax(logits, axis, name)
    return calls.reduce("log_softmax", logits, axis, False, name, where, fill_value)
