"""What the cross-entropy needs of its logits, on stock ops, a block of classes at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_where._core import _shapes, _tf_private
from tf_where._rows.selection import widened

# A block has this many logits, if the number of rows is known and leaves it wide enough.
_BLOCK_LOGITS = 1 << 22
# A narrower product is slow. This is also the width for an unknown number of rows.
_FEWEST_CLASSES = 512


class LossOptions(NamedTuple):
    """The attrs of the op."""

    transposes: bool
    smoothing: float
    cap: float

    @property
    def axis(self) -> int:
        """That of the kernel's classes."""
        return 0 if self.transposes else 1


class Summary(NamedTuple):
    """Columns with an entry for each row. The loss is `log_sum - expected`.

    Attributes:
        greatest: The greatest logit. It has no gradient, and is subtracted in the next two.
        log_sum: The logarithm of the sum of the exponentials.
        expected: The mean of the logits under the target.
        prediction: The first class with the greatest logit.
    """

    greatest: tf.Tensor
    log_sum: tf.Tensor
    expected: tf.Tensor
    prediction: tf.Tensor


def _logits(
    head: LossOptions, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None
) -> tf.Tensor:
    logits = tf.matmul(x, widened(kernel), transpose_b=head.transposes)
    logits = logits if bias is None else logits + widened(bias)
    return head.cap * tf.tanh(logits / head.cap) if head.cap else logits


def _sums(values: tf.Tensor, where: tf.Tensor | None = None) -> tf.Tensor:
    kept = values if where is None else tf.where(where, values, tf.zeros([], values.dtype))
    return tf.reduce_sum(kept, 1, True)


def _peak(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    greatest = tf.stop_gradient(tf.reduce_max(logits, 1, True))
    return greatest, tf.argmax(logits, 1, tf.int32)[:, None]


def _mixed(
    head: LossOptions, at_label: tf.Tensor, total: Callable[[], tf.Tensor], classes: Any
) -> Any:
    """With no smoothing, a logit of -inf elsewhere must not count."""
    if not head.smoothing:
        return at_label
    mean = total() / tf.cast(classes, at_label.dtype)
    return (1 - head.smoothing) * at_label + head.smoothing * mean


def _at_once(head: LossOptions, logits: tf.Tensor, labels: tf.Tensor) -> Summary:
    (greatest, prediction), classes = _peak(logits), tf.shape(logits)[1]
    shifted = logits - greatest
    at_label = _sums(shifted, tf.equal(labels, tf.range(classes)))
    expected = _mixed(head, at_label, lambda: _sums(shifted), classes)
    return Summary(greatest, tf.math.log(_sums(tf.exp(shifted))), expected, prediction)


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
            kernel = widened(tf.gather(self.weights[0], taken, axis=self.head.axis))
            bias = tf.gather(self.weights[1], taken) if self.weights[1:] else None
            new = step(index, columns, kernel, _logits(self.head, self.x, kernel, bias), *state)
            for after, before in zip(new, state, strict=True):
                after.set_shape(before.shape)
            return index + 1, new

        # Iterations that ran side by side would each hold a block.
        options = {"parallel_iterations": 1, "maximum_iterations": self.count}
        return tf.while_loop(lambda *_: True, body, (tf.constant(0), state), **options)[1]

    def summary(self, labels: tf.Tensor) -> Summary:
        """Goes over the blocks once, with a running maximum."""
        zeros = tf.zeros([tf.shape(self.x)[0], 1], self.x.dtype)
        zeros.set_shape([self.x.shape[0], 1])
        nothing = tf.constant(-math.inf, self.x.dtype)

        def step(index: tf.Tensor, columns: tf.Tensor, _: Any, logits: tf.Tensor, *old: Any) -> Any:
            before, exponentials, at_label, total, prediction = old
            is_real, (own, place) = columns < self.classes, _peak(logits)
            greatest = tf.maximum(before, own)
            # A bias of -inf may rule out all classes so far.
            shift = tf.where(greatest > nothing, greatest, zeros)
            return (
                greatest,
                exponentials * tf.exp(before - shift) + _sums(tf.exp(logits - shift), is_real),
                at_label + _sums(logits, tf.equal(labels, columns)),
                total + _sums(logits, is_real) if self.head.smoothing else total,
                tf.where(own > before, index * self.size + place, prediction),
            )

        start = zeros + nothing, zeros, zeros, zeros, tf.cast(zeros, tf.int32)
        greatest, exponentials, at_label, total, prediction = self.loop(step, start)
        expected = _mixed(self.head, at_label, lambda: total, self.classes) - greatest
        return Summary(greatest, tf.math.log(exponentials), expected, prediction)

    def gradients(
        self, labels: tf.Tensor, found: Summary, for_log_sum: tf.Tensor, for_expected: tf.Tensor
    ) -> list[tf.Tensor]:
        """Those of the inputs and the weights."""
        head, zero = self.head, tf.zeros([], self.x.dtype)
        gatherers = [
            _Gatherer(self, *each) for each in zip(self.weights, (head.axis, 0), strict=False)
        ]

        def step(
            index: Any, columns: Any, kernel: Any, logits: Any, for_x: Any, *parts: Any
        ) -> Any:
            at_label = tf.where(tf.equal(labels, columns), for_expected, zero)
            grad = tf.exp(logits - found.greatest - found.log_sum) * for_log_sum
            grad += _mixed(head, at_label, lambda: for_expected, self.classes)
            grad = grad * (1 - tf.square(logits / head.cap)) if head.cap else grad
            grad = tf.where(columns < self.classes, grad, zero)
            pair = (grad, self.x) if head.transposes else (self.x, grad)
            blocks = tf.matmul(*pair, transpose_a=True), tf.reduce_sum(grad, 0)
            return (
                for_x + tf.matmul(grad, kernel, transpose_b=not head.transposes),
                *(g.add(p, b, index) for g, p, b in zip(gatherers, parts, blocks, strict=False)),
            )

        for_x, *parts = self.loop(step, (tf.zeros_like(self.x), *(g.start() for g in gatherers)))
        return [for_x, *(g.finish(each) for g, each in zip(gatherers, parts, strict=True))]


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


def _with_rank(tensor: tf.Tensor, rank: int) -> tf.Tensor:
    tensor = tf.identity(tensor)
    tensor.set_shape([None] * rank)
    return tensor


def summarize(
    head: LossOptions, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, labels: tf.Tensor
) -> Summary:
    """For a matrix `x` in a wide dtype, and a column of int32 labels."""
    x, weights = _with_rank(x, 2), [_with_rank(kernel, 2)]
    weights += [] if bias is None else [_with_rank(bias, 1)]
    fitting = _BLOCK_LOGITS // (x.shape[0] or _BLOCK_LOGITS)
    size = max(fitting // _FEWEST_CLASSES, 1) * _FEWEST_CLASSES
    classes = weights[0].shape[head.axis]
    # In a graph, TensorFlow's forward mode takes any custom gradient for zero.
    has_tangents = not tf.executing_eagerly() and _tf_private.have_tangents([x, *weights])
    if (classes is not None and classes <= size) or has_tangents:
        return _at_once(head, _logits(head, x, weights[0], bias), labels)
    # A tape must keep no block, so the values are computed outside its sight.
    found = _Blocks(head, size, tf.stop_gradient(x), list(map(tf.stop_gradient, weights))).summary(
        labels
    )

    @tf.custom_gradient
    def with_gradient(x: tf.Tensor, *weights: tf.Tensor) -> Any:
        def gradient(*grads: tf.Tensor | None) -> list[tf.Tensor]:
            run = _gradients_in_a_graph if tf.executing_eagerly() else _gradients
            given = (tf.zeros_like(found.log_sum) if each is None else each for each in grads)
            # Higher derivatives go through `log_sum` too.
            own = found._replace(log_sum=with_gradient(x, *weights)[0])
            return list(run(head, size, x, list(weights), labels, own, *given))

        return (tf.identity(found.log_sum), tf.identity(found.expected)), gradient

    log_sum, expected = with_gradient(x, *weights)
    return found._replace(log_sum=log_sum, expected=expected)
