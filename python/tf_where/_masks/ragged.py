"""`boolean_mask` and its inverses on ragged tensors, one level of rows at a time."""

import tensorflow as tf

from tf_where._core import _operands, _ragged, _shapes
from tf_where._core._types import TensorLike
from tf_where._masks import dense, layouts, native, update
from tf_where._truth.stock import plain_bools


def refuse(function: str, **is_given: bool) -> None:
    """Fails if an argument is given that has no meaning for ragged tensors."""
    if given := [argument for argument in is_given if is_given[argument]]:
        raise ValueError(
            f"{function}: {given[0]} does not apply where a tensor or the mask is ragged. Leave it "
            "out, or pass dense tensors, such as those from to_tensor()."
        )


def _check_ranks(function: str, tensor: tf.Tensor, mask: tf.Tensor) -> None:
    rank, most = mask.shape.rank, tensor.shape.rank
    if not rank or rank > (rank if most is None else most):
        raise ValueError(
            f"{function}: the mask has shape {mask.shape}, for a tensor of shape {tensor.shape}. "
            "If either is ragged, the mask needs a known rank, from 1 up to the tensor's."
        )


def _as_rows(tensor: tf.Tensor) -> tf.RaggedTensor:
    if isinstance(tensor, tf.RaggedTensor):
        return tensor
    return tf.RaggedTensor.from_tensor(tensor)


def _index_dtype(*tensors: tf.Tensor) -> tf.DType:
    """That of the first ragged one, which the result keeps."""
    return next(each.row_splits.dtype for each in tensors if isinstance(each, tf.RaggedTensor))


def _selected_splits(mask: tf.RaggedTensor) -> tf.Tensor:
    """The row splits of the true entries, for a mask of rank 2."""
    return native.selected_splits.on(tf.bool)(mask.values, _ragged.splits_of(mask))


def _for_each_value(mask: tf.Tensor, rows: tf.RaggedTensor) -> tf.Tensor:
    """Repeats each row's entry of the mask for its values. Unlike `tf.repeat`, XLA compiles it."""
    length = _ragged.count_of(rows.values)
    # A running sum that rises where a selected row starts, and falls where it ends.
    ones = tf.cast(plain_bools(mask), tf.int32)
    steps = tf.pad(ones, [[0, 1]]) - tf.pad(ones, [[1, 0]])
    changes = tf.math.unsorted_segment_sum(steps, rows.row_splits, _shapes.as_sizes(length + 1))
    return tf.cumsum(changes[:-1]) > 0


def _pick(tensor: tf.Tensor, mask: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if mask.shape.rank > 1:
        tensor, mask = _as_rows(tensor), _as_rows(mask)
        message = "boolean_mask: the rows of the mask do not match the tensor's."
        splits = _selected_splits(mask) if mask.shape.rank == 2 else mask.row_splits
        splits = _ragged.matched(message, mask.row_splits, tensor.row_splits, splits)
        with tf.control_dependencies([splits]):
            values = _pick(tensor.values, mask.values, dtype)
    elif isinstance(tensor, tf.RaggedTensor):
        lengths = dense.pick(tensor.row_lengths(), mask).values
        splits = tf.pad(tf.cumsum(lengths), [[1, 0]])
        with tf.control_dependencies([splits]):
            values = _pick(tensor.values, _for_each_value(mask, tensor), dtype)
    else:
        return dense.pick(tensor, mask).values
    return tf.RaggedTensor.from_row_splits(values, tf.cast(splits, dtype), validate=False)


def pick(tensor: tf.Tensor, mask: tf.Tensor) -> tf.RaggedTensor:
    """`tf.ragged.boolean_mask`: the last masked dimension shrinks, and those before it stay."""
    _check_ranks("boolean_mask", tensor, mask)
    return _pick(tensor, mask, _index_dtype(tensor, mask))


def _place(
    values: tf.Tensor, mask: tf.Tensor, fill_value: TensorLike | None, dtype: tf.DType
) -> tf.Tensor:
    if mask.shape.rank > 1:
        values, mask = _as_rows(values), _as_rows(mask)
        message = "boolean_unmask: the rows of values do not match the true entries of the mask."
        expected = _selected_splits(mask) if mask.shape.rank == 2 else mask.row_splits
        splits = _ragged.matched(message, values.row_splits, expected, mask.row_splits)
        with tf.control_dependencies([splits]):
            result = _place(values.values, mask.values, fill_value, dtype)
    elif isinstance(values, tf.RaggedTensor):
        if fill_value is not None:
            raise ValueError(
                "boolean_unmask: the mask places whole ragged rows, and the others are empty. "
                "Pass no fill_value for them."
            )
        splits = tf.pad(tf.cumsum(dense.place(values.row_lengths(), mask)), [[1, 0]])
        result = values.values
        if isinstance(result, tf.RaggedTensor):
            result = result.with_row_splits_dtype(dtype)
    else:
        return dense.place(values, mask, None, fill_value)
    return tf.RaggedTensor.from_row_splits(result, tf.cast(splits, dtype), validate=False)


def place(values: tf.Tensor, mask: tf.Tensor, fill_value: TensorLike | None) -> tf.RaggedTensor:
    """The inverse of `pick`."""
    _check_ranks("boolean_unmask", values, mask)
    return _place(values, mask, fill_value, _index_dtype(values, mask))


def _replace(tensor: tf.Tensor, mask: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values` are for the flat values that the mask reaches."""
    if mask.shape.rank > 1 and tf.RaggedTensor in (type(tensor), type(mask)):
        rows, mask = _as_rows(tensor), _as_rows(mask)
        message = "boolean_update: the rows of the mask do not match the tensor's."
        flat = _ragged.matched(message, mask.row_splits, rows.row_splits, mask.flat_values)
        result = _replace(rows.values, mask.with_flat_values(flat).values, values)
        if rows is tensor:
            return tensor.with_values(result)
        return _shapes.reshape(result, _shapes.sides_of(tensor))
    if not isinstance(tensor, tf.RaggedTensor):
        return update.update(tensor, mask, values, None)
    mask = layouts.match("boolean_update", mask, tensor, _shapes.shape_of(tensor.row_splits) - 1)
    return tensor.with_values(_replace(tensor.values, _for_each_value(mask, tensor), values))


def replace(tensor: tf.Tensor, mask: tf.Tensor, values: TensorLike) -> tf.Tensor:
    """`boolean_update`."""
    function = "boolean_update"
    _check_ranks(function, tensor, mask)
    values = _ragged.to_tensor(
        lambda each: _operands.to_dtype(function, "values", each, tensor.dtype), values
    )
    row_rank = _ragged.rank_of(function, "tensor", tensor) - mask.shape.rank
    has_ragged_rows = isinstance(tensor, tf.RaggedTensor) and mask.shape.rank <= tensor.ragged_rank
    # Dense values of such a rank are a list of rows, as they are for a dense tensor.
    is_list = _ragged.rank_of(function, "values", values) <= row_rank + 1
    is_list &= not isinstance(values, tf.RaggedTensor)
    if values.shape.rank != 0 and (has_ragged_rows or not is_list):
        picked = pick(tensor, mask)
        for _ in range(mask.shape.rank - 1 if is_list else 0):
            picked = picked.values
        values = _ragged.flat_like(function, "values", values, picked, "the selected ones")
    return _replace(tensor, mask, values)
