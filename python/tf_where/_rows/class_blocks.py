"""The cross-entropy on stock ops outside XLA: all rows, and a block of classes at a time."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._reductions.matmul import may_run_on_a_gpu, wide_dtype
from tf_where._rows.logits import LossOptions, Summary, peak, sums

# A block has this many logits, if the number of rows is known and leaves it wide enough.
_BLOCK_LOGITS = 1 << 22
# A narrower product is slow. This is also the width for an unknown number of rows.
_FEWEST_CLASSES = 512
# On a GPU, each op on a block must outlast its launch, and the host waits once for each block.
_FEWEST_CLASSES_ON_A_GPU = 4096


def width(rows: int | None) -> int:
    """The number of classes in a block."""
    fewest = _FEWEST_CLASSES_ON_A_GPU if may_run_on_a_gpu() else _FEWEST_CLASSES
    return max(_BLOCK_LOGITS // (rows or _BLOCK_LOGITS) // fewest, 1) * fewest


class _Blocks:
    """Loops over the classes. The last block may end in copies of the last class."""

    def __init__(
        self, head: LossOptions, size: int, x: tf.Tensor, weights: list[tf.Tensor]
    ) -> None:
        self.head, self.size, self.x, self.weights = head, size, x, weights
        self.classes = _shapes.dim(weights[0], head.axis)
        if _shapes.is_tensor(self.classes):
            self.classes = tf.cast(self.classes, tf.int32)
        self.count = (self.classes + size - 1) // size

    def loop(self, step: Callable[..., Any], state: Any) -> Any:
        """`step(index, columns, kernel, logits, *state)` gives the next state."""

        def body(index: tf.Tensor, state: Any) -> Any:
            columns = index * self.size + tf.range(self.size)
            taken = tf.minimum(columns, self.classes - 1)
            kernel = tf.gather(self.weights[0], taken, axis=self.head.axis)
            kernel = tf.cast(kernel, self.x.dtype)
            bias = [tf.gather(each, taken) for each in self.weights[1:]]
            new = step(index, columns, kernel, self.head.logits(self.x, kernel, *bias), *state)
            for after, before in zip(new, state, strict=True):
                after.set_shape(before.shape)
            return index + 1, new

        # Iterations that ran side by side would each hold a block.
        options = {"parallel_iterations": 1, "maximum_iterations": self.count}
        return tf.while_loop(lambda *_: True, body, (tf.constant(0), state), **options)[1]

    def summary(self, labels: tf.Tensor) -> Summary:
        """Goes over the blocks once, with a running maximum."""
        zeros = tf.zeros([tf.shape(self.x)[0], 1], wide_dtype(self.x.dtype))
        zeros.set_shape([self.x.shape[0], 1])
        nothing = tf.constant(-math.inf, zeros.dtype)

        def step(index: tf.Tensor, columns: tf.Tensor, _: Any, logits: tf.Tensor, *old: Any) -> Any:
            before, exponentials, at_label, total, prediction = old
            is_real, (own, place) = columns < self.classes, peak(logits)
            greatest = tf.maximum(before, own)
            # A bias of -inf may rule out all classes so far.
            shift = tf.where(greatest > nothing, greatest, zeros)
            return (
                greatest,
                exponentials * tf.exp(before - shift) + sums(tf.exp(logits - shift), is_real),
                at_label + sums(logits, tf.equal(labels, columns)),
                total + sums(logits, is_real) if self.head.smoothing else total,
                tf.where(own > before, index * self.size + place, prediction),
            )

        start = zeros + nothing, zeros, zeros, zeros, tf.cast(zeros, tf.int32)
        greatest, exponentials, at_label, total, prediction = self.loop(step, start)
        expected = self.head.mixed(at_label, lambda: total, self.classes) - greatest
        log_sum = tf.math.log(exponentials)
        return Summary(log_sum - expected, prediction, greatest, log_sum)

    def gradients(
        self, labels: tf.Tensor, found: Summary, for_log_sum: tf.Tensor, for_loss: tf.Tensor
    ) -> list[tf.Tensor]:
        """Those of the inputs and the weights."""
        head, zero = self.head, tf.zeros([], for_loss.dtype)
        gatherers = [
            _Gatherer(self, *each) for each in zip(self.weights, (head.axis, 0), strict=False)
        ]

        def step(
            index: Any, columns: Any, kernel: Any, logits: Any, for_x: Any, *parts: Any
        ) -> Any:
            grad = tf.exp(logits - found.greatest - found.log_sum) * (for_log_sum + for_loss)
            grad -= head.target(tf.equal(labels, columns), for_loss, self.classes)
            grad = tf.where(columns < self.classes, head.before_the_cap(grad, logits), zero)
            more, *blocks = head.gradients(grad, self.x, kernel)
            return (
                for_x + more,
                *(g.add(p, b, index) for g, p, b in zip(gatherers, parts, blocks, strict=False)),
            )

        start = tf.zeros_like(self.x, zero.dtype), *(g.start() for g in gatherers)
        for_x, *parts = self.loop(step, start)
        for_weights = (g.finish(each) for g, each in zip(gatherers, parts, strict=True))
        return [tf.cast(for_x, self.x.dtype), *for_weights]


class _Gatherer:
    """Puts the gradient of a weight together from its blocks.

    A plain graph writes them in place. XLA and batching lack that op, and hold a second copy.
    """

    def __init__(self, blocks: _Blocks, weight: tf.Tensor, axis: int) -> None:
        self._blocks, self._weight, self._axis = blocks, weight, axis
        self._stacks = (
            _tf_private.is_tracing_for_xla() or _tf_private.is_tracing_for_vectorized_map()
        )

    def start(self) -> tf.Tensor:
        if not self._stacks:
            return tf.zeros_like(self._weight)
        sides = [_shapes.dim(self._weight, axis) for axis in range(self._weight.shape.rank)]
        sides[self._axis] = self._blocks.size
        count = tf.cast(self._blocks.count, tf.int64)
        return tf.zeros(_shapes.as_sizes([count, *sides]), self._weight.dtype)

    def add(self, whole: tf.Tensor, block: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        block, size = tf.cast(block, self._weight.dtype), self._blocks.size
        if self._stacks:
            return tf.tensor_scatter_nd_update(whole, [[index]], block[None])
        first, others = index * size, [0] * self._axis
        end = tf.minimum(first + size, self._blocks.classes)
        block = block[:, : end - first] if self._axis else block[: end - first]
        return tf.raw_ops.TensorStridedSliceUpdate(
            input=whole,
            begin=[*others, first],
            end=[*others, end],
            strides=[1] * (1 + self._axis),
            value=block,
            end_mask=self._axis,
        )

    def finish(self, whole: tf.Tensor) -> tf.Tensor:
        if not self._stacks:
            return whole
        sizes, padded = tf.shape(self._weight), self._blocks.count * self._blocks.size
        if self._axis:
            joined = tf.reshape(tf.transpose(whole, [1, 0, 2]), [sizes[0], padded])
        else:
            joined = tf.reshape(whole, tf.concat([[padded], sizes[1:]], 0))
        return _shapes.like(tf.slice(joined, tf.zeros_like(sizes), sizes), self._weight)


def _gradients(
    head: LossOptions, size: int, x: tf.Tensor, weights: Any, *others: Any
) -> list[tf.Tensor]:
    return _Blocks(head, size, x, weights).gradients(*others)


# Eagerly, each block would copy the whole gradient of the kernel.
_gradients_in_a_graph = tf.function(_gradients, autograph=False, reduce_retracing=True)


def summarize(
    head: LossOptions, x: tf.Tensor, weights: list[tf.Tensor], labels: tf.Tensor
) -> Summary:
    """For a matrix `x`, the kernel and any bias, and a column of int32 labels."""
    size = width(x.shape[0])
    # A tape must keep no block, so the values are computed outside its sight.
    unseen = _Blocks(head, size, tf.stop_gradient(x), list(map(tf.stop_gradient, weights)))
    found = unseen.summary(labels)

    @tf.custom_gradient
    def with_gradient(x: tf.Tensor, *weights: tf.Tensor) -> Any:
        def gradient(*grads: tf.Tensor | None) -> list[tf.Tensor]:
            run = _gradients_in_a_graph if tf.executing_eagerly() else _gradients
            for_log_sum, for_loss = (tf.zeros_like(found.loss) if g is None else g for g in grads)
            # Higher derivatives go through `log_sum` too.
            own = found._replace(log_sum=with_gradient(x, *weights)[0])
            return list(run(head, size, x, list(weights), labels, own, for_log_sum, for_loss))

        return (tf.identity(found.log_sum), tf.identity(found.loss)), gradient

    log_sum, loss = with_gradient(x, *weights)
    return found._replace(log_sum=log_sum, loss=loss)
