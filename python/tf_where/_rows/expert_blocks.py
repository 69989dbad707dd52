"""Rows times their experts' kernels on stock ops, in blocks whose rows have one expert.

All shapes are static. Only the number of blocks that the loop visits depends on the data.
"""

import copy
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where._core import _division, _ragged, _shapes, _tf_private
from tf_where._core._types import Size
from tf_where._reductions.matmul import as_operand, may_run_on_a_gpu, product, wide_dtype

# Each block reads a kernel, which favours large blocks. Half of each expert's last block is unused,
# which favours small ones. So the size grows as the root of an expert's share of the rows: it
# doubles at each of these shares. A share of 8 rows makes blocks of 16, and one of 512 of 128.
_DOUBLINGS = [4.0**power / 8 for power in range(12)]


def _int32(size: Size) -> Size:
    """TFLite divides no int64."""
    return size if isinstance(size, int) else tf.cast(size, tf.int32)


def _bound(tensor: tf.Tensor, axis: int) -> Size:
    """The most that a size can be, which XLA knows while it compiles."""
    return _int32(_shapes.bound(_shapes.dim(tensor, axis)))


def _least(a: Size, b: Size) -> Size:
    return min(a, b) if _shapes.is_known([a, b]) else tf.minimum(a, b)


def _block_size(rows: Size, experts: Size) -> Size:
    if _shapes.is_known([rows, experts]):
        return 2 ** sum(rows / experts >= each for each in _DOUBLINGS)
    share = tf.cast(rows, tf.float32) / tf.cast(experts, tf.float32)
    return _division.doubled_for_each(share >= _DOUBLINGS)


def never_empty(tensor: tf.Tensor) -> tf.Tensor:
    """With one entry of zeros if it has none, since a gather refuses an empty tensor."""
    if tensor.shape[0]:
        return tensor
    missing = 1 - _least(_bound(tensor, 0), 1)
    padded = tf.pad(tensor, [[0, missing], *[[0, 0]] * (tensor.shape.rank - 1)])
    padded.set_shape([None, *tensor.shape[1:]])
    return padded


def _scatter_add(totals: tf.Tensor, owners: tf.Tensor, terms: tf.Tensor) -> tf.Tensor:
    """A scatter refuses terms that have no elements, so it is given none of those."""
    count = _bound(terms, 0) * _least(1, _least(_bound(terms, 1), _bound(terms, 2)))
    return tf.tensor_scatter_nd_add(totals, owners[:count, None], terms[:count])


def _may_loop(*operands: tf.Tensor) -> bool:
    """Iterations share no loop, and forward mode takes any custom gradient for zero."""
    is_batched = _tf_private.is_tracing_for_vectorized_map()
    return not (is_batched or _tf_private.have_tangents(list(operands)))


def _zeros(dtype: tf.DType, count: Size, *sides: Size) -> tf.TensorArray:
    """An array of `count` matrices, which has their shape even if none is written."""
    if _shapes.is_known(sides):
        return tf.TensorArray(dtype, count, clear_after_read=False, element_shape=sides)
    zeros = tf.zeros([count, *map(_int32, sides)], dtype)
    return tf.TensorArray(dtype, count, clear_after_read=False).unstack(zeros)


class ExpertBlocks:
    """The routed rows, sorted by expert. Each expert's rows are padded to whole blocks.

    The gradients of `times` and of `outer` are those two again, so both have every derivative.
    """

    def __init__(self, routes: tf.Tensor, kernels: tf.Tensor) -> None:
        """`routes` is an int32 vector, with -1 for a row that has no expert."""
        bounds = _bound(routes, 0), *(_bound(kernels, axis) for axis in range(3))
        rows, experts, depth, units = map(_shapes.at_least_one, bounds)
        size = _block_size(rows, experts)
        most = _least(rows, (rows + experts * (size - 1)) // size)
        # A CPU is fastest with one kernel in its cache. XLA on a GPU waits for the host after each
        # step, so a step there takes as many kernels as have the size of the rows and results.
        self._is_wide = _tf_private.is_tracing_for_xla() and may_run_on_a_gpu()
        together = _least(most, rows // depth + rows // units + 1) if self._is_wide else 1
        self._most, self._rows_in_a_step = (most + together - 1) // together, together * size
        self._experts, self._slots = _int32(_shapes.dim(kernels, 0)), experts
        self._is_routed, scattered = routes[:, None] >= 0, tf.math.unsorted_segment_sum

        # Group 0 is the rows with no expert, and those beyond a length that XLA learns late.
        length, every = _int32(_shapes.dim(routes, 0)), tf.range(rows)
        exists = tf.cast(every < length, tf.int32)
        groups = (tf.gather(never_empty(routes), every * exists) + 1) * exists
        counts = scattered(tf.ones_like(groups), groups, experts + 1)
        padded = (counts + size - 1) // size * size * tf.minimum(tf.range(experts + 1), 1)
        self._steps = (tf.reduce_sum(padded) + self._rows_in_a_step - 1) // self._rows_in_a_step
        # The sort descends, so the last expert comes first.
        ordered, order = tf.math.top_k(groups, rows)
        shifts = tf.cumsum(padded - counts, exclusive=True, reverse=True)
        is_real = tf.minimum(ordered, 1)
        places = (every + tf.gather(shifts, ordered)) * is_real
        # Where each routed row goes, and for each place its row plus one, or 0 if it has none.
        self._places = tf.gather(scattered(places, order, rows), tf.range(length))
        table = scattered((order + 1) * is_real, places, self._most * self._rows_in_a_step)
        self._table = tf.reshape(table, [self._most, together, size])
        owners = tf.gather(groups, tf.maximum(self._table[:, :, 0] - 1, 0))
        self._owners = tf.maximum(owners - 1, 0)

    def _blocks(self, index: tf.Tensor | None, *matrices: tf.Tensor) -> list[tf.Tensor]:
        """For one step or for all: the expert of each block, and its rows of each matrix."""
        owners, numbers = (
            _shapes.merge_leading(each, 2) if index is None else tf.gather(each, index)
            for each in (self._owners, self._table)
        )
        taken = [_ragged.gather(each, tf.maximum(numbers - 1, 0)) for each in matrices]
        return [
            owners,
            *(tf.where(numbers[:, :, None] > 0, x, tf.zeros([], x.dtype)) for x in taken),
        ]

    def _loop(self, step: Callable[[tf.Tensor, Any], Any], start: Any) -> Any:
        return tf.while_loop(
            lambda index, _: index < self._steps,
            lambda index, state: (index + 1, step(index, state)),
            (tf.constant(0), start),
            parallel_iterations=1,
            maximum_iterations=self._most,
        )[1]

    def _with_gradients(
        self,
        value: Callable[..., tf.Tensor],
        gradients: Callable[..., list[tf.Tensor]],
        *inputs: tf.Tensor,
    ) -> tf.Tensor:
        """`value(*inputs)`, whose gradients are `gradients(blocks, grad, *inputs)`.

        The value is computed out of sight of a tape, which would keep each block's kernel.
        """
        result = value(*map(tf.stop_gradient, inputs))

        def backward(grad: tf.Tensor) -> list[tf.Tensor]:
            # The graph of the next derivative can reach this graph's tensors, but no earlier one's.
            blocks = copy.copy(self)
            own = {k: tf.identity(v) for k, v in vars(self).items() if _shapes.is_tensor(v)}
            vars(blocks).update(own)
            found = gradients(blocks, tf.convert_to_tensor(grad), *map(tf.identity, inputs))
            return [
                _shapes.like(tf.cast(a, b.dtype), b) for a, b in zip(found, inputs, strict=True)
            ]

        return tf.custom_gradient(lambda *_: (tf.identity(result), backward))(*inputs)

    def times(self, x: tf.Tensor, kernels: tf.Tensor, transposes: bool) -> tf.Tensor:
        """Each row of the matrix `x` times its kernel, in the wide dtype. 0 if it has none."""

        def products(index: tf.Tensor | None, x: tf.Tensor, kernels: tf.Tensor) -> tf.Tensor:
            owners, blocks = self._blocks(index, x)
            own = as_operand(_ragged.gather(kernels, owners))
            found = product(as_operand(blocks), own, transpose_b=transposes, may_round=True)
            return _shapes.merge_leading(found, 2)

        def unsorted(results: tf.Tensor) -> tf.Tensor:
            rows = _ragged.gather(results, self._places)
            return tf.where(self._is_routed, rows, tf.zeros([], rows.dtype))

        def in_steps(*operands: tf.Tensor) -> tf.Tensor:
            x, kernels = map(never_empty, operands)
            width = _shapes.dim(kernels, 1 if transposes else 2)
            results = self._loop(
                lambda index, results: results.write(index, products(index, x, kernels)),
                _zeros(wide_dtype(x.dtype), self._most, self._rows_in_a_step, width),
            )
            return unsorted(_shapes.merge_leading(results.stack(), 2))

        def gradients(own: ExpertBlocks, grad: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            x, kernels = inputs
            pair = (grad, x) if transposes else (x, grad)
            return [own.times(grad, kernels, not transposes), own.outer(*pair)]

        if not _may_loop(x, kernels):
            return unsorted(products(None, never_empty(x), never_empty(kernels)))
        return self._with_gradients(in_steps, gradients, x, kernels)

    def outer(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        """For each expert: its rows of `a`, transposed, times its rows of `b`."""

        def products(index: tf.Tensor | None, *operands: tf.Tensor) -> list[tf.Tensor]:
            owners, *blocks = self._blocks(index, *operands)
            left, right = map(as_operand, blocks)
            return [owners, product(left, right, transpose_a=True)]

        def in_steps(*operands: tf.Tensor) -> tf.Tensor:
            a, b = map(never_empty, operands)

            # Outside XLA, a scatter would copy all totals in each step.
            def add(index: tf.Tensor, totals: tf.TensorArray) -> tf.TensorArray:
                owners, terms = products(index, a, b)
                return totals.write(owners[0], totals.read(owners[0]) + terms[0])

            zeros = _zeros(wide_dtype(a.dtype), self._slots, _shapes.dim(a, 1), _shapes.dim(b, 1))
            if self._is_wide:
                return self._loop(lambda i, t: _scatter_add(t, *products(i, a, b)), zeros.stack())
            return self._loop(add, zeros).stack()

        def value(*operands: tf.Tensor) -> tf.Tensor:
            if _may_loop(a, b):
                totals = in_steps(*operands)
            else:
                owners, terms = products(None, *map(never_empty, operands))
                totals = tf.math.unsorted_segment_sum(terms, owners, self._slots)
            return totals[: self._experts]

        def gradients(own: ExpertBlocks, grad: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            return [own.times(inputs[1], grad, True), own.times(inputs[0], grad, False)]

        return self._with_gradients(value, gradients, a, b) if _may_loop(a, b) else value(a, b)
