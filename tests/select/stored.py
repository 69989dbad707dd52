"""This family's part of the model that is stored for each release."""

import tensorflow as tf

import tf_where as tw


def results(x):
    fill = tf.constant(9.0)
    with tf.GradientTape() as tape:
        tape.watch(fill)
        selects = {
            "where_v2": tw.where_v2(x, x, fill),
            "batch_select": tw.batch_select(x[:, 0], x, fill),
            "select": tw.select([x > 1, x], [x, fill], -fill),
        }
    return selects | {"gradient": tape.gradient(selects, fill)}
