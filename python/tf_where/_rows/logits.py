"""The arithmetic of the cross-entropy on stock ops, for one block of its logits."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_where._core._types import Size
from tf_where._reductions.matmul import product, widened


class Summary(NamedTuple):
    """Columns with an entry for each row.

    Attributes:
        loss: The cross-entropy.
        prediction: The first class with the greatest logit.
        greatest: The greatest logit. It has no gradient.
        log_sum: The logarithm of the sum of `exp(logits - greatest)`.
    """

    loss: tf.Tensor
    prediction: tf.Tensor
    greatest: tf.Tensor
    log_sum: tf.Tensor


def sums(values: tf.Tensor, where: tf.Tensor | None = None) -> tf.Tensor:
    """The sum of each row, as a column."""
    kept = values if where is None else tf.where(where, values, tf.zeros([], values.dtype))
    return tf.reduce_sum(kept, 1, True)


def peak(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The greatest logit of each row and its class, as columns."""
    greatest = tf.stop_gradient(tf.reduce_max(logits, 1, True))
    return greatest, tf.argmax(logits, 1, tf.int32)[:, None]


class LossOptions(NamedTuple):
    """The attrs of the op, and the formulas that depend on them."""

    transposes: bool
    smoothing: float
    cap: float

    @property
    def axis(self) -> int:
        """That of the kernel's classes."""
        return 0 if self.transposes else 1

    def logits(self, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
        """In the wide dtype. The product takes its operands in the dtype of `x`."""
        logits = product(x, tf.cast(kernel, x.dtype), transpose_b=self.transposes)
        logits = logits if bias is None else logits + widened(bias)
        return self.cap * tf.tanh(logits / self.cap) if self.cap else logits

    def mixed(
        self, at_label: tf.Tensor, total: Callable[[], tf.Tensor], classes: Size
    ) -> tf.Tensor:
        """The mean under the target. With no smoothing, a logit of -inf elsewhere is ignored."""
        if not self.smoothing:
            return at_label
        mean = total() / tf.cast(classes, at_label.dtype)
        return (1 - self.smoothing) * at_label + self.smoothing * mean

    def summary(self, logits: tf.Tensor, labels: tf.Tensor) -> Summary:
        """For the logits of all classes."""
        (greatest, prediction), classes = peak(logits), tf.shape(logits)[1]
        shifted = logits - greatest
        at_label = sums(shifted, tf.equal(labels, tf.range(classes)))
        expected = self.mixed(at_label, lambda: sums(shifted), classes)
        log_sum = tf.math.log(sums(tf.exp(shifted)))
        return Summary(log_sum - expected, prediction, greatest, log_sum)

    def target(self, is_label: tf.Tensor, weights: tf.Tensor, classes: Size) -> tf.Tensor:
        """The target's probabilities, times a weight for each row."""
        at_label = tf.where(is_label, weights, tf.zeros([], weights.dtype))
        return self.mixed(at_label, lambda: weights, classes)

    def before_the_cap(self, grad: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The gradient of the plain logits, from that of the capped ones."""
        return grad * (1 - tf.square(logits / self.cap)) if self.cap else grad

    def gradients(self, grad: tf.Tensor, x: tf.Tensor, kernel: tf.Tensor) -> list[tf.Tensor]:
        """Those of `x`, the kernel and a bias in the wide dtype, from that of the plain logits."""
        pair = (grad, x) if self.transposes else (x, grad)
        for_x = product(grad, tf.cast(kernel, x.dtype), transpose_b=not self.transposes)
        return [for_x, product(*pair, transpose_a=True), tf.reduce_sum(grad, 0)]
