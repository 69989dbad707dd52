"""A loss whose training goes to NaN with `tf.where`, and converges with `tw.apply_where`.

The model is a power law, `y = scale * x ** exponent`, fitted in log space. A reading of 0 marks a
missing sample, which must not count.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

import tf_where as tw

Masked = Callable[[tf.Tensor, tuple[tf.Tensor, ...], Callable[..., tf.Tensor]], tf.Tensor]


def with_tf_where(
    condition: tf.Tensor, args: tuple[tf.Tensor, ...], fn: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """The usual way. `fn` runs on the missing samples too, and 0 times infinity is NaN."""
    return tf.where(condition, fn(*args), 0.0)


def fit(masked: Masked) -> tuple[float, float]:
    """Returns the scale and the exponent, which should be 2 and 1.5."""
    rng = np.random.default_rng(0)
    x = tf.constant(rng.uniform(0.5, 2, 1000), tf.float32)
    y = 2 * x**1.5 * (rng.random(1000) < 0.8)
    log_scale, exponent = tf.Variable(0.0), tf.Variable(1.0)

    def squared_error(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return (log_scale + exponent * tf.math.log(x) - tf.math.log(y)) ** 2

    @tf.function(jit_compile=True)
    def step() -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(masked(y > 0, (x, y), squared_error))
        variables = [log_scale, exponent]
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(0.5 * gradient)

    for _ in range(200):
        step()
    return float(tf.exp(log_scale)), float(exponent)


if __name__ == "__main__":
    ways: dict[str, Masked] = {"tf.where": with_tf_where, "tw.apply_where": tw.apply_where}
    for name, way in ways.items():
        print("{:15} scale {:.3f}, exponent {:.3f}".format(name, *fit(way)))
