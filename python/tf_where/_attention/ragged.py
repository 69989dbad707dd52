"""Ragged queries or keys, as one batch row that row splits cut up."""

import tensorflow as tf

from tf_where._attention import masks
from tf_where._attention.problem import FUNCTION, LAYOUT, Problem
from tf_where._core import _checks, _operands, _ragged, _shapes
from tf_where._core._types import TensorLike


def _covering(argument: str, splits: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    """The row splits, after a check that they leave out no token at either end."""
    count = _shapes.dim(tokens, 0)
    message = f"{FUNCTION}: the row splits of {argument} must go from 0 to its number of tokens,"
    if (known := tf.get_static_value(splits)) is None or not isinstance(count, int):
        covers = tf.equal(splits[0], 0) & tf.equal(splits[-1], count)
        return _checks.ensure(covers, message, splits, count)
    if known[:1].tolist() != [0] or known[-1] != count:
        raise ValueError(f"{message} {count}. They are {known}.")
    return splits


def _flat(argument: str, tensor: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The tokens, and their row splits."""
    if tensor.shape.rank not in (4, None):
        _checks.fail(f"{FUNCTION}: {argument} has shape {tensor.shape}. {LAYOUT}")
    if isinstance(tensor, tf.RaggedTensor):
        tensor = _ragged.with_dense_end(FUNCTION, argument, tensor, 2)
        return tensor.values, _ragged.splits_of(tensor)
    tensor = masks.with_rank_4(tensor)
    splits = _shapes.indices(_shapes.dim(tensor, 0) + 1) * _shapes.dim(tensor, 1)
    return _shapes.merge_leading(tensor, 2), splits


class Sequences:
    """The inputs, of which one at least is ragged.

    Attributes:
        inputs: The flat values of each, as a batch of one.
    """

    def __init__(self, given: dict[str, TensorLike], **refused: object) -> None:
        for argument, value in refused.items():
            if value is not None:
                raise ValueError(
                    f"{FUNCTION}: {argument} does not apply to ragged inputs. Remove tokens with "
                    "boolean_mask, or pass dense tensors, such as those from to_tensor()."
                )
        dtype = next(each.dtype for each in given.values() if isinstance(each, tf.RaggedTensor))
        tensors = {
            argument: each
            if isinstance(each, tf.RaggedTensor)
            else _operands.to_dtype(FUNCTION, argument, each, dtype)
            for argument, each in given.items()
        }
        self._query = tensors["query"]
        (query, of_queries), (key, of_keys), (value, of_values) = (
            _flat(*pair) for pair in tensors.items()
        )
        message = f"{FUNCTION}: the rows of value do not match those of key."
        of_keys = _ragged.matched(message, of_values, of_keys, of_keys)
        self._of_queries = _covering("query", of_queries, query)
        of_keys = _covering("key", of_keys, key)
        counts = [_shapes.dim(each, 0) - 1 for each in (self._of_queries, of_keys)]
        message = f"{FUNCTION}: query and key differ in their numbers of rows:"
        self._of_keys = _checks.ensure(_shapes.are_equal(*counts), message, of_keys, *counts)
        heads, depth = _shapes.dim(value, 1), _shapes.dim(query, 2)
        key = _ragged.with_sides_if_empty(key, tensors["key"], [heads, depth])
        sides = [_shapes.dim(key, axis) for axis in (1, 2)]
        query = _ragged.with_sides_if_empty(query, tensors["query"], sides)
        value = _ragged.with_sides_if_empty(value, tensors["value"], sides)
        self.inputs = [tf.expand_dims(each, 0) for each in (query, key, value)]

    def cut(self, p: Problem, query_offset: TensorLike) -> Problem:
        """The problem of `inputs`, in which no query sees another row."""
        offsets = masks.to_offsets(query_offset, _shapes.dim(self._of_queries, 0) - 1)
        return p._replace(
            segment_ids=[tf.expand_dims(each, 0) for each in (self._of_queries, self._of_keys)],
            offsets=[tf.expand_dims(each, 0) for each in offsets if max(p.left, p.right) >= 0],
            is_ragged=True,
        )

    def restored(self, result: tf.Tensor) -> tf.Tensor:
        """In the rows of the query."""
        result = tf.squeeze(result, 0)
        if isinstance(self._query, tf.RaggedTensor):
            return self._query.with_values(result)
        leading = [_shapes.dim(self._query, axis) for axis in (0, 1)]
        return _shapes.reshape(result, [*leading, *_shapes.sides_of(result)[1:]])
