"""`dot_product_attention`."""

import tensorflow as tf

from tf_where._attention import arguments, native, ragged
from tf_where._core import _public
from tf_where._core._types import TensorLike


@_public.function
def dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: TensorLike | None = None,
    mask: TensorLike | tuple[TensorLike | None, ...] | None = None,
    *,
    scale: TensorLike | None = None,
    soft_cap: float | None = None,
    is_causal: bool = False,
    local_window_size: int | tuple[int | None, int | None] | None = None,
    query_offset: TensorLike = 0,
    segment_ids: TensorLike | tuple[TensorLike, TensorLike] | None = None,
    dropout_rate: float = 0.0,
    seed: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """`softmax(scale * query . key + bias, where=visible) . value`, with no stored scores.

    Query `i` sees key `j` if every argument that is given allows it. Time follows the visible
    pairs, and memory is linear in the lengths. A query that sees nothing gives zeros. What a query
    does not see never reaches its result or its gradient, even a NaN.

    T and S may be ragged. There is then no `bias`, `mask` or `segment_ids`, and the result has the
    rows of `query`.

    Args:
        query: Floats of the shape `[batch, T, heads, depth]`.
        key: `[batch, S, kv_heads, depth]`, where `kv_heads` divides `heads`.
        value: `[batch, S, kv_heads, value_depth]`.
        bias: It broadcasts to `[batch, heads, T, S]`, and may hold -inf. Beside a half type, it
            may be float32.
        mask: It broadcasts as `bias` does, and allows what is true. A tuple of tensors, arrays or
            lists means all of them.
        scale: A scalar; by default `depth ** -0.5`.
        soft_cap: A constant. Each scaled dot product `x` becomes `soft_cap * tanh(x / soft_cap)`,
            before the bias is added.
        is_causal: Allows `j <= i`.
        local_window_size: `(left, right)` allows `i - left <= j <= i + right`, where None is no
            limit. An int is both.
        query_offset: An integer, or one for each of the batch. For `is_causal` and the window,
            query `i` stands at `query_offset + i`, as it does after that many cached keys.
        segment_ids: Allows equal ids. One `[batch, T]` tensor, or a pair for queries and keys.
        dropout_rate: The share of the weights to drop. The others grow by `1 / (1 - rate)`.
        seed: Two integers, as in `tf.random.stateless_uniform`, or one, which means `[seed, 0]`.
            None draws them on each call.
        name: A name for the op.

    Returns:
        A tensor of the shape `[batch, T, heads, value_depth]`.

    Raises:
        TypeError: If the dtypes differ or are not floats, or `bias` holds bools.
        ValueError: While tracing, if the shapes do not fit, `mask` is additive, or `mask` or
            `bias` may be meant in two ways. In eager mode and at run time, that is a
            `tf.errors.InvalidArgumentError`. Also if an integer argument is out of range.

    Example:
        >>> zeros = tf.zeros([1, 3, 1, 1])
        >>> value = tf.reshape([2.0, 4.0, float("nan")], [1, 3, 1, 1])
        >>> padding = tf.sequence_mask([2], 3)[:, None, None]
        >>> result = tw.dot_product_attention(zeros, zeros, value, mask=padding, is_causal=True)
        >>> result.numpy().ravel()
        array([2., 3., 3.], dtype=float32)
    """
    sequences = None
    if tf.RaggedTensor in (type(query), type(key), type(value)):
        given = {"query": query, "key": key, "value": value}
        sequences = ragged.Sequences(given, bias=bias, mask=mask, segment_ids=segment_ids)
        query, key, value = sequences.inputs
    problem, dtype = arguments.to_problem(
        query,
        key,
        value,
        bias,
        mask,
        scale,
        is_causal,
        local_window_size,
        0 if sequences else query_offset,
        segment_ids,
        dropout_rate,
        seed,
        soft_cap,
    )
    if sequences:
        problem = sequences.cut(problem, query_offset)
        return sequences.restored(native.attend.on(dtype)(problem, name)[0])
    result, _ = native.attend.on(problem.query.dtype)(problem, name)
    return result if result.dtype == dtype else tf.cast(result, dtype)


def runs_native(dtype: tf.DType) -> bool:
    """Whether attention would run on its kernel, here and now."""
    return native.attend.runs_native(dtype)
