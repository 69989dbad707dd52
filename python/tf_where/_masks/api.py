"""`boolean_mask`, `boolean_unmask` and `boolean_update`."""

from collections.abc import Mapping
from typing import Any, TypeAlias, overload

import tensorflow as tf

from tf_where._core import _arguments, _operands, _public
from tf_where._core._types import Size, TensorLike
from tf_where._masks import dense, dicts, ragged, update
from tf_where._results import Padded
from tf_where._select.ragged import any_ragged, to_operand
from tf_where._truth.api import to_condition

_Dict: TypeAlias = Mapping[Any, Any]


def _unpadded(function: str, values: Any) -> tuple[Any, tf.Tensor | None]:
    """The values, and their int64 count if they came in a `Padded`."""
    if not isinstance(values, Padded):
        return values, None
    return values.values, _operands.to_int64(function, "count", values.count)


@overload
def boolean_mask(
    tensor: _Dict,
    mask: TensorLike,
    axis: int | tf.Tensor | None = None,
    name: str | None = None,
    *,
    size: None = None,
    fill_value: TensorLike | _Dict | None = None,
    batch_dims: int = 0,
) -> dict[Any, Any]: ...
@overload
def boolean_mask(
    tensor: TensorLike,
    mask: TensorLike,
    axis: int | tf.Tensor | None = None,
    name: str | None = None,
    *,
    size: None = None,
    fill_value: TensorLike | None = None,
    batch_dims: int = 0,
) -> tf.Tensor: ...
@overload
def boolean_mask(
    tensor: TensorLike | _Dict,
    mask: TensorLike,
    axis: int | tf.Tensor | None = None,
    name: str | None = None,
    *,
    size: Size,
    fill_value: TensorLike | _Dict | None = None,
    batch_dims: int = 0,
) -> Padded: ...
@_public.function
def boolean_mask(
    tensor: TensorLike | _Dict,
    mask: TensorLike,
    axis: int | tf.Tensor | None = None,
    name: str | None = None,
    *,
    size: Size | None = None,
    fill_value: TensorLike | _Dict | None = None,
    batch_dims: int = 0,
) -> Any:
    """`tensor[mask]`: the slices of `tensor` at which `mask` is true.

    If `tensor` or `mask` is ragged, it is `tf.ragged.boolean_mask`, which keeps the rows and takes
    no `axis`, `size`, `fill_value` or `batch_dims`.

    Args:
        tensor: Bools, numbers or strings. Or a dict of such tensors, nested at will.
        mask: Bools or numbers. Its shape is that of the batch, then that of `tensor` from `axis`
            on, for as many dimensions as it has. It does not broadcast.
        axis: The first dimension of `tensor` that is masked. The default is `batch_dims`.
        name: A name for the op.
        size: Cuts or pads the result to this many slices, which makes its shape static.
        fill_value: What pads: a scalar, or anything that broadcasts to the result. The default is
            the dtype's zero. For a dict, it is one value for all, or a dict of that structure.
        batch_dims: How many leading dimensions are independent problems. Needs `size`.

    Returns:
        `tensor`, with the masked dimensions replaced by one; for a dict, a dict of those. With
        `size`, one `Padded` whose values are that.

    Example:
        >>> x = tf.constant([[1, 2, 3], [4, 5, 6]])
        >>> values, count = tw.boolean_mask(x, x % 2, size=2, batch_dims=1)
        >>> values.numpy().tolist(), count.numpy().tolist()
        ([[1, 3], [5, 0]], [2, 1])
        >>> features = {"id": [7, 8], "words": tf.ragged.constant([[1], [2, 3]])}
        >>> kept = tw.boolean_mask(features, [False, True])
        >>> kept["id"].numpy().tolist(), kept["words"].to_list()
        ([8], [[2, 3]])
    """
    function = "boolean_mask"
    size = _arguments.to_size(function, size)
    batch_dims = _arguments.to_batch_dims(function, batch_dims, size is not None)
    axis = batch_dims if axis is None else _arguments.to_axis(function, axis)
    mask = to_condition(function, "mask", mask)
    count = None

    def pick(leaf: TensorLike, fill: TensorLike | None, name: str | None = None) -> tf.Tensor:
        nonlocal count
        leaf = to_operand(function, "tensor", leaf)
        if not any_ragged(leaf, mask):
            values, count = dense.pick(leaf, mask, size, fill, axis, batch_dims, name)
            return values
        ragged.refuse(
            function,
            batch_dims=batch_dims > 0,
            size=size is not None,
            axis=not isinstance(axis, int) or axis != 0,
            fill_value=fill is not None,
        )
        with tf.name_scope(name or function):
            return ragged.pick(leaf, mask)

    if isinstance(tensor, Mapping):
        with tf.name_scope(name or function):
            values = dicts.map_leaves(
                function, pick, ("tensor", tensor), ("fill_value", fill_value)
            )
    else:
        values = pick(tensor, fill_value, name)
    return values if size is None else Padded(values, count)


@overload
def boolean_unmask(
    values: _Dict,
    mask: TensorLike,
    *,
    fill_value: TensorLike | _Dict | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> dict[Any, Any]: ...
@overload
def boolean_unmask(
    values: TensorLike | Padded,
    mask: TensorLike,
    *,
    fill_value: TensorLike | _Dict | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> tf.Tensor: ...
@_public.function
def boolean_unmask(
    values: TensorLike | Padded | _Dict,
    mask: TensorLike,
    *,
    fill_value: TensorLike | _Dict | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """`result[mask] = values`: the inverse of `boolean_mask`, and its gradient.

    Args:
        values: A tensor with exactly one row for each true entry, or a dict of such tensors. Or a
            `Padded` of either, whose rows up to its count are used for as many true entries as
            there are. Or what `boolean_mask` returns for a ragged tensor or mask.
        mask: Bools or numbers.
        fill_value: What the other positions hold: a scalar, or anything that broadcasts to the
            result. The default is the dtype's zero, and a missing ragged row is empty. For a dict,
            it is one value for all, or a dict of that structure.
        batch_dims: How many leading dimensions of both are independent problems.
        name: A name for the op.

    Returns:
        A tensor with the shape of `mask`, followed by that of a row; for a dict, a dict of those.

    Example:
        >>> tw.boolean_unmask([7, 8], [False, True, False, True], fill_value=-1).numpy().tolist()
        [-1, 7, -1, 8]
    """
    function = "boolean_unmask"
    batch_dims = _arguments.to_batch_dims(function, batch_dims, True)
    values, count = _unpadded(function, values)
    mask = to_condition(function, "mask", mask)

    def place(leaf: TensorLike, fill: TensorLike | None, name: str | None = None) -> tf.Tensor:
        leaf = to_operand(function, "values", leaf)
        if not any_ragged(leaf, mask):
            return dense.place(leaf, mask, count, fill, batch_dims, name)
        ragged.refuse(function, batch_dims=batch_dims > 0, Padded=count is not None)
        with tf.name_scope(name or function):
            return ragged.place(leaf, mask, fill)

    if not isinstance(values, Mapping):
        return place(values, fill_value, name)
    with tf.name_scope(name or function):
        return dicts.map_leaves(function, place, ("values", values), ("fill_value", fill_value))


@overload
def boolean_update(
    tensor: _Dict, mask: TensorLike, values: TensorLike | Padded | _Dict, name: str | None = None
) -> dict[Any, Any]: ...
@overload
def boolean_update(
    tensor: TensorLike, mask: TensorLike, values: TensorLike | Padded, name: str | None = None
) -> tf.Tensor: ...
@_public.function
def boolean_update(
    tensor: TensorLike | _Dict,
    mask: TensorLike,
    values: TensorLike | Padded | _Dict,
    name: str | None = None,
) -> Any:
    """A copy of `tensor` after `tensor[mask] = values`.

    Both `tensor` and `values` have gradients. A ragged `tensor` keeps its rows. Its `values` may
    also be ragged, with the rows that `boolean_mask(tensor, mask)` has.

    Args:
        tensor: Bools, numbers or strings. Or a dict of such tensors, nested at will.
        mask: Bools or numbers, with the shape of the first dimensions of `tensor`. What follows
            those is a row.
        values: Anything that broadcasts to `tensor[mask]`: one row for each true entry, or one row
            or scalar for all. Or a `Padded` from `boolean_mask`, also with `batch_dims`, whose rows
            up to its count go to the first true entries. For a dict, it is a dict of that
            structure, a `Padded` of one, or one value for all.
        name: A name for the ops.

    Returns:
        A tensor with the shape and dtype of `tensor`; for a dict, a dict of those.

    Raises:
        TypeError: If `values` does not convert to the dtype of `tensor`.
        tf.errors.InvalidArgumentError: If `values` has neither one row nor one for each true entry,
            or the shapes do not fit. While tracing, the latter is a `ValueError`.

    Example:
        >>> x = tf.constant([1, -2, 3, -4])
        >>> tw.boolean_update(x, x < 0, [20, 40]).numpy().tolist()
        [1, 20, 3, 40]
    """
    function = "boolean_update"
    values, count = _unpadded(function, values)
    mask = to_condition(function, "mask", mask)

    def updated(leaf: TensorLike, new: TensorLike) -> tf.Tensor:
        leaf = to_operand(function, "tensor", leaf)
        if not any_ragged(leaf, mask):
            return update.update(leaf, mask, new, count)
        ragged.refuse(function, Padded=count is not None)
        return ragged.replace(leaf, mask, new)

    with tf.name_scope(name or function):
        if isinstance(tensor, Mapping):
            return dicts.map_leaves(function, updated, ("tensor", tensor), ("values", values))
        return updated(tensor, values)
