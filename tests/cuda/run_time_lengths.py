"""Compiled functions with run-time lengths, for `test_run_time_lengths_on_a_gpu` to trace.

Each takes a matrix and a mask of its rows.
"""

import contextlib
import re

import tensorflow as tf

import tf_where as tw

pick = tw.boolean_mask
WEIGHTS = tf.constant([1.0, 2, 3])


def up_to_the_count(x, keep):
    values, count = pick(x, keep, size=4)
    return values[:count]


def masked_by_the_count(x, keep):
    values, count = pick(x, keep, size=4)
    return tw.reduce_mean(values, 0, where=tf.sequence_mask(count, 4)[:, None])


def ragged(x):
    return tf.RaggedTensor.from_row_splits(tf.reshape(x, [-1]), [0, 5, 5, 7, 9, 18], validate=False)


def attend(v):
    return tw.dot_product_attention(*[v[None, :, None]] * 3)


ACCEPTED = {
    "rows": pick,
    "elements": lambda x, _: pick(x, x > 0),
    "a negative first axis": lambda x, keep: pick(x, keep, axis=-2),
    "two results": lambda x, keep: (pick(x, keep), tf.exp(pick(x, keep))),
    "coordinates": lambda x, _: (tw.argwhere(x), tw.nonzero(x)),
    "arithmetic": lambda x, keep: tf.nn.relu(pick(x, keep) * WEIGHTS - pick(x * x, keep)) / 2,
    "select": lambda x, keep: tw.where_v2(pick(x, keep), pick(x, keep), tf.reduce_sum(x)),
    "batch_select": lambda x, keep: tw.batch_select(pick(x[:, 0], keep), pick(x, keep), 1),
    "sum": lambda x, keep: tf.reduce_sum(tf.square(pick(x, keep))),
    "sum of each row": lambda x, keep: tf.reduce_sum(pick(x, keep), 1),
    "centred": lambda x, keep: pick(x, keep) - tf.reduce_mean(pick(x, keep), 0),
    "number of rows": lambda x, keep: x / tf.cast(tf.shape(pick(x, keep))[0], x.dtype),
    "ones_like": lambda x, keep: tf.ones_like(pick(x, keep)) * tf.reduce_sum(x),
    "ragged elements": lambda x, _: pick(ragged(x), ragged(x) > 0).values,
    "sized mask": lambda x, keep: pick(x, keep, size=4, fill_value=WEIGHTS),
    "sized columns": lambda x, _: pick(x, x[0], axis=1, size=2),
    "sized coordinates": lambda x, _: (tw.argwhere(x, size=4), tw.nonzero(x, size=4)),
    "batched mask": lambda x, _: pick(x, x, size=2, batch_dims=1, fill_value=[1, 2]),
    "padded unmask": lambda x, keep: tw.boolean_unmask(pick(x, keep, size=4), keep, fill_value=x),
    "batched unmask": lambda x, _: tw.boolean_unmask(
        pick(x, x, size=2, batch_dims=1), x, batch_dims=1
    ),
    "padded update": lambda x, keep: tw.boolean_update(x, keep, pick(-x, keep, size=4)),
    "count as a mask": masked_by_the_count,
    "sized unique": lambda x, _: tw.unique(x, 0, size=4, fill_value=1),
    "batched unique": lambda x, _: tw.unique(x, size=2, batch_dims=1, fill_value=1),
    "graphs": lambda x, _: (tw.topological_sort(x[:3]), tw.is_dag(x[:3])),
    "apply_where": lambda x, _: tw.apply_where(x > 0, x, tf.math.log, tf.square),
    "piecewise": lambda x, _: tw.piecewise(x, [x > 0, x > 2], [tf.sqrt, 7]),
    "masked_map": lambda x, keep: tw.masked_map(
        lambda r: tf.nn.softmax(r * WEIGHTS), x, keep, chunk_size=2
    ),
}
REFUSED = {
    "columns": lambda x, _: pick(x, x[0], axis=1),
    "the last axis": lambda x, _: pick(x, x[0], axis=-1),
    "an axis from a tensor": lambda x, _: pick(x, x[0], axis=tf.rank(x[0]) + tf.size(x) * 0),
    "columns of a dict": lambda x, _: pick({"x": x}, x[0], axis=1),
    "unique": lambda x, _: tw.unique(x).values,
    "unique rows": lambda x, _: tw.unique(x, 0).values,
    "transpose": lambda x, keep: tf.transpose(pick(x, keep)),
    "a new first axis": lambda x, keep: tf.expand_dims(pick(x, keep), 0),
    "reshape": lambda x, keep: tf.reshape(pick(x, keep), [3, -1]),
    "broadcast": lambda x, keep: pick(x, keep) * tf.ones([2, 1, 1]),
    "a static length": lambda x, keep: pick(x, keep) * tf.ones([2, 3]),
    "last": lambda x, keep: pick(x, keep)[-1],
    "gather": lambda x, keep: tf.gather(pick(x, keep), [0]),
    "gather by coordinates": lambda x, _: tf.gather_nd(x, tw.argwhere(x)),
    "scatter": lambda x, keep: tf.tensor_scatter_nd_max(x, tw.argwhere(keep), pick(x, keep)),
    "segments": lambda x, keep: tf.math.unsorted_segment_sum(pick(x, keep), *tw.nonzero(keep), 9),
    "band_part": lambda x, keep: tf.linalg.band_part(pick(x, keep), -1, 0),
    "conv": lambda x, keep: tf.nn.conv1d(
        tf.expand_dims(pick(x, keep), 2), tf.ones([2, 1, 1]), 1, "SAME"
    ),
    "einsum": lambda x, keep: tf.einsum("ij,kj->ik", pick(x, keep), x),
    "max": lambda x, keep: tf.reduce_max(pick(x, keep)),
    "cumsum": lambda x, keep: tf.cumsum(pick(x, keep)),
    "attention": lambda x, keep: attend(pick(x, keep)),
    "a second mask": lambda x, keep: pick(pick(x, keep), pick(x, keep) > 0, size=3),
    "unmask": lambda x, keep: tw.boolean_unmask(pick(x, keep), keep),
    "ragged rows": lambda x, keep: pick(ragged(x), keep[:5]).values,
    "a slice up to the count": up_to_the_count,
    "a range up to the count": lambda x, keep: tf.range(pick(x, keep, size=4).count),
    "zeros up to the count": lambda x, keep: tf.zeros([tw.argwhere(keep, size=4).count, 2]),
    "out of a cond": lambda x, keep: tf.cond(
        keep[0], lambda: pick(x, keep), lambda: pick(x, ~keep)
    ),
    "in a nested function": lambda x, keep: tf.function(tf.transpose)(pick(x, keep)),
    "a branch that combines rows": lambda x, keep: tw.masked_map(
        lambda r: r - tf.reduce_mean(r, 0), x, keep
    ),
}


def specs(rows=6):
    return tf.TensorSpec([rows, 3]), tf.TensorSpec([rows], tf.bool)


def compiled(function):
    return tf.function(lambda x, keep: function(x, keep), jit_compile=True, autograph=False)


def with_gradient(function):
    def run(x, keep):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = function(x, keep)
        floats = [each for each in tf.nest.flatten(results) if each.dtype.is_floating]
        return results, tape.gradient(floats, x) if floats else None

    return run


def objection(function, *arguments):
    """The refusal that comes from tracing a `tf.function`, or None."""
    try:
        function.get_concrete_function(*arguments)
    except ValueError as error:
        if not re.search("On a GPU.*Pass size=", str(error)):
            raise
        return str(error)
    return None


def objections(cases, wrap):
    """For each case, natively on static shapes, and portably on an unknown number of rows."""
    found = {}
    for block, rows in (contextlib.nullcontext, 6), (tw.portable, None):
        for name, case in cases.items():
            with block():
                function = compiled(wrap(case))
                # A caller meets the function's graph as the repairs left it.
                found[name, rows] = objection(function, *specs(rows)) or objection(
                    compiled(function.get_concrete_function(*specs(rows))), *specs(rows)
                )
    return found
