"""This family's part of the model that is stored for each release."""

import tensorflow as tf

import tf_where as tw
from tf_where._core._library import ops


def results(x):
    # All weights are 1 or a half, so every result is exact.
    value = x[:, :, None, None]
    query, bias = 0 * value, tf.zeros([3])
    with tf.GradientTape() as tape:
        tape.watch([value, bias])
        result = tw.dot_product_attention(
            query,
            query,
            value,
            bias,
            x[:, None, None] >= 0,
            is_causal=True,
            segment_ids=[[0, 0, 1]],
        )
    dvalue, dbias = tape.gradient(result, [value, bias])
    later = tw.dot_product_attention(
        query, query, value, local_window_size=0, query_offset=1, soft_cap=2
    )
    rows = tf.RaggedTensor.from_row_splits(value[0], [0, 2, 2, 3])
    return {
        "ragged_attention": tw.dot_product_attention(0 * rows, rows, rows).flat_values,
        "attention": result,
        "attention_dvalue": dvalue,
        "attention_dbias": dbias,
        "attention_with_an_offset": later,
    }


def results_outside_xla(x):
    token, caches = x[0, 1:], [tf.reshape(x[:, :2] + each, [2, 1, 2]) for each in (1, 2)]
    written = ops.tf_where_inplace_cache_write(
        *[token] * 3, *caches, [1], [[0]], [x[1, ::2]] * 4, 1
    )
    return {"cache_write": tf.concat(written, 1)}
