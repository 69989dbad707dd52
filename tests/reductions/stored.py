"""This family's part of the model that is stored for each release."""

import tensorflow as tf

import tf_where as tw


def results(x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        greatest = tw.reduce_max(x, 1, where=x < 3)
        rows = tf.RaggedTensor.from_row_splits(tf.reshape(x, [-1]), [0, 1, 1, tf.size(x)])
        sums = tw.reduce_sum(rows, 1, where=rows > 0)
    return {
        "ragged_sum": sums,
        "ragged_sum_gradient": tape.gradient(sums, x),
        "ragged_mask": tw.boolean_mask(rows, rows > 0).row_splits,
        "ragged_argmax": tw.argmax(rows, 1),
        "reduce_max": greatest,
        "reduce_max_gradient": tape.gradient(greatest, x),
        "reduce_mean": tw.reduce_mean(x, 0, where=x > 0, fill_value=7),
        "softmax": tw.softmax(x, where=x > 0),
        "argmin": tw.argmin(x, 0, where=x > 0),
    }
