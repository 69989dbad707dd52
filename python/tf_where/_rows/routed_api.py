"""`routed_dense`, which lines the routes up with the rows."""

from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _checks, _dtypes, _operands, _public, _ragged, _shapes
from tf_where._core._types import Size, TensorLike
from tf_where._rows import native
from tf_where._rows.api import to_activation

_FUNCTION = "routed_dense"
_MISFIT = (
    f"{_FUNCTION}: routes does not broadcast with the rows of inputs. For k routes to a row, pass "
    "inputs[..., None, :] and routes of [..., k]. The shapes of routes and of inputs are"
)


def _to_routes(routes: TensorLike) -> tf.Tensor:
    tensor = _operands.to_tensor(_FUNCTION, "routes", routes)
    if tensor.dtype in _dtypes.INTEGER:
        return _operands.to_int64(_FUNCTION, "routes", tensor)
    if tensor.shape.num_elements() != 0:
        raise TypeError(
            f"{_FUNCTION}: routes has dtype {tensor.dtype.name}. Pass the index of each row's "
            "expert, as integers."
        )
    return tf.cast(tensor, tf.int64)


def _flattened(
    inputs: TensorLike, routes: tf.Tensor
) -> tuple[Callable[[tf.Tensor], tf.Tensor], tf.Tensor, tf.Tensor]:
    """What gives a result its ragged rows; and the flat values of the inputs and the routes."""
    if isinstance(inputs, tf.RaggedTensor):
        has_spare_axis = _ragged.rank_of(_FUNCTION, "inputs", inputs) > 3 and inputs.shape[-2] == 1
        inputs = _ragged.with_dense_end(_FUNCTION, "inputs", inputs, 1 + has_spare_axis)
    else:
        inputs = _operands.to_floats(_FUNCTION, {"inputs": inputs})[0]
    column = tf.expand_dims(routes, _ragged.rank_of(_FUNCTION, "routes", routes))
    if isinstance(inputs, tf.RaggedTensor):
        flat = _ragged.flat_like(_FUNCTION, "routes", column, inputs, "inputs")
        return inputs.with_flat_values, inputs.flat_values, tf.squeeze(flat, -1)
    if isinstance(routes, tf.RaggedTensor):
        flat = _ragged.flat_like(_FUNCTION, "inputs", inputs, column, "routes")
        return routes.with_flat_values, flat, routes.flat_values
    return tf.identity, inputs, routes


def _bound(sizes: tf.Tensor) -> tf.Tensor:
    """`_shapes.bound` of a size, or of each size of a shape."""
    flat = _shapes.as_sizes(tf.reshape(sizes, [-1]))
    return tf.reshape(tf.broadcast_dynamic_shape(flat, _shapes.as_sizes([1])), tf.shape(sizes))


def _is_one(sizes: tf.Tensor) -> tf.Tensor:
    """Whether it can be stretched. XLA stretches no length that depends on the data."""
    return tf.equal(sizes, 1) & tf.equal(_bound(sizes), 1)


def _common_side(a: Size, b: Size) -> tuple[Size, bool | tf.Tensor]:
    """The size to which two sizes broadcast, and whether they do."""
    if isinstance(b, int) and (b == 1 or not isinstance(a, int)):
        a, b = b, a
    if isinstance(a, int) and a == 1:
        return b, True
    if isinstance(b, int):
        return a, a == b
    if isinstance(a, int):
        return a, tf.equal(b, a) | _is_one(b)
    # XLA can bound this sum, and not a select.
    takes_b = tf.cast(tf.equal(_bound(a), 1), tf.int64)
    return b * takes_b + a * (1 - takes_b), tf.equal(a, b) | _is_one(a) | _is_one(b)


def _broadcast(inputs: tf.Tensor, routes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Both with the same rows, as the op takes them."""
    if inputs.shape.rank and routes.shape.is_fully_defined() and routes.shape == inputs.shape[:-1]:
        return inputs, routes
    message = f"{_FUNCTION}: inputs is a scalar. Pass it as [..., depth]."
    inputs = _checks.ensure(_shapes.rank_of(inputs) > 0, message, inputs)
    ranks = _shapes.rank_of(inputs) - 1, _shapes.rank_of(routes)
    shapes, rank = (_shapes.shape_of(routes), _shapes.shape_of(inputs)), _shapes.max_rank(*ranks)
    inputs = _shapes.insert_ones(inputs, 0, rank - ranks[0])
    routes = _shapes.insert_ones(routes, 0, rank - ranks[1])
    rows, own = _shapes.sides_of(inputs)[:-1], _shapes.sides_of(routes)
    depth = _shapes.dim(inputs, -1)
    sides: tf.Tensor
    whole: tf.Tensor
    if isinstance(rank, int):
        pairs = list(map(_common_side, rows, own))
        sides, checks = [side for side, _ in pairs], [fits for _, fits in pairs]
        whole = [*sides, depth]
    else:
        sides, fits = _common_side(*(tf.convert_to_tensor(each, tf.int64) for each in (rows, own)))
        whole, checks = _shapes.join(sides, [depth]), [tf.reduce_all(fits)]
    for fits in checks:
        inputs = _checks.ensure(fits, _MISFIT, inputs, *shapes)
    with tf.control_dependencies([inputs]):
        routes = tf.broadcast_to(routes, _shapes.as_sizes(sides), "routes_must_broadcast")
    return tf.broadcast_to(inputs, _shapes.as_sizes(whole), "routes_must_broadcast"), routes


@_public.function
def routed_dense(
    inputs: TensorLike,
    kernels: TensorLike,
    routes: TensorLike,
    biases: TensorLike | None = None,
    *,
    activation: str | None = None,
    transpose_kernel: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """`activation(row @ kernels[route] + biases[route])`, for each row and its route.

    Each expert computes only the rows that are routed to it, and no row is dropped. A row with a
    negative route may hold NaN: its result and its gradient are 0. So may an expert that gets no
    row, whose gradient is 0.

    Args:
        inputs: Floats of `[..., depth]`, perhaps ragged. Half types are summed in float32.
        kernels: `[experts, depth, units]`.
        routes: Each row's expert, as integers that broadcast with `[...]`, either way. So
            `inputs[..., None, :]` with routes of `[..., k]` sends each row to k experts.
        biases: `[experts, units]`.
        activation: As in `dense`.
        transpose_kernel: Whether `kernels` is `[experts, units, depth]`.
        name: A name for the op.

    Returns:
        A tensor with the shape to which the rows and the routes broadcast, and then `units`.

    Raises:
        TypeError: If the dtypes differ or are not floats, or the routes are not integers.
        ValueError: If `activation` is unknown. While tracing, also if the shapes do not fit.
        tf.errors.InvalidArgumentError: If a route is beyond the experts; and eagerly or at run
            time, if the shapes do not fit.

    Example:
        >>> tokens = [[1.0, 2.0], [3.0, 4.0], [float("nan"), 0.0]]
        >>> kernels = [[[1.0], [1.0]], [[10.0], [0.0]]]
        >>> tw.routed_dense(tokens, kernels, [1, 0, -1]).numpy()
        array([[10.],
               [ 7.],
               [ 0.]], dtype=float32)
    """
    restore = None
    values: tf.Tensor = inputs
    is_ragged = tf.RaggedTensor in (type(inputs), type(routes))
    chosen = _ragged.to_tensor(_to_routes, routes) if is_ragged else _to_routes(routes)
    if is_ragged:
        restore, values, chosen = _flattened(inputs, chosen)
    given = {"inputs": values, "kernels": kernels} | ({} if biases is None else {"biases": biases})
    values, weights, *shifts = _operands.to_floats(_FUNCTION, given)
    if restore and weights.shape.rank in (3, None):
        depth = _shapes.dim(weights, 2 if transpose_kernel else 1)
        values = _ragged.with_sides_if_empty(values, inputs, [depth])
    values, chosen = _broadcast(values, chosen)
    result = native.routed_dense.on(values.dtype)(
        values,
        weights,
        *shifts,
        routes=chosen,
        activation=to_activation(_FUNCTION, activation),
        transpose_kernel=bool(transpose_kernel),
        name=name,
    )
    return restore(result) if restore else result
