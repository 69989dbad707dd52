"""Any nonzero byte is true, also on a device whose select reads only the lowest bit, as a GPU's."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, op_types

MASK = np.uint8([2, 0, 128, 1]).view(bool)
X = np.float32([1, 2, 3, 4])


def gradient_of_a_half_scalar(mask):
    x = tf.constant(1, tf.float16)
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = tw.where_v2(mask, x, 0)
    return tape.gradient(result, x)


def attention_by_segments(mask):
    value = tf.reshape(X, [1, 4, 1, 1])
    return tf.round(3 * tw.dot_product_attention(0 * value, value, value, segment_ids=mask))[
        0, :, 0, 0
    ]


CASES = {
    "where_v2": (lambda m: tw.where_v2(m, X, 0), [1, 0, 3, 4]),
    "batch_select": (lambda m: tw.batch_select(m, X[:, None], 0)[:, 0], [1, 0, 3, 4]),
    "bools as values": (lambda m: tw.where_v2(X < 4, m, m), [True, False, True, True]),
    "select": (lambda m: tw.select([X > 3, m], [-X, X]), [1, 0, 3, -4]),
    "update by a scalar": (lambda m: tw.boolean_update(X, m, 9), [9, 2, 9, 9]),
    "update by rows": (lambda m: tw.boolean_update(X, m, [7, 8, 9]), [7, 2, 8, 9]),
    "unmask": (lambda m: tw.boolean_unmask(X[:3], m, fill_value=-X), [1, -2, 2, 3]),
    "gradient": (gradient_of_a_half_scalar, 3),
    "argmax": (lambda m: tw.argmax(m, where=True), 0),
    "argmin": (lambda m: tw.argmin(m, where=X != 2), 0),
    "segments": (attention_by_segments, [8, 6, 8, 8]),
    "ragged argwhere": (
        lambda m: tw.argwhere(tf.RaggedTensor.from_row_splits(m, [0, 1, 4])),
        [[0, 0], [1, 1], [1, 2]],
    ),
}


@pytest.mark.parametrize("name", ["portable_eager", "portable_function"])
@pytest.mark.parametrize("case", CASES)
def test_the_stock_forms(monkeypatch, name, case):
    exact = tf.where

    def where(*operands, **options):
        def lowest_bit(x):
            return tf.cast(x, tf.uint8) % 2 > 0 if getattr(x, "dtype", None) == tf.bool else x

        return exact(*map(lowest_bit, operands), **options)

    monkeypatch.setattr(tf, "where", where)
    function, wanted = CASES[case]
    assert MODES[name](function, MASK).tolist() == wanted


def test_a_comparison_is_used_as_it_is():
    function = tf.function(lambda x: tw.where_v2((x > 0) & ~(x > 6), x, 0))
    with tw.portable():
        assert "Cast" not in op_types(function.get_concrete_function(tf.TensorSpec([4])).graph)
