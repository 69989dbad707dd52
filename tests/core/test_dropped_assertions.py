"""Where XLA drops assertions, a call that fails a check gives what cannot pass for right."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.arrays import assert_same_bits
from tests.modes import MODES, allowing_tf32, op_types
from tf_where._core import _checks

MASK = np.array([True, False, True, True])
TOKENS = np.arange(12, dtype=np.float32).reshape(3, 2, 2) / 8
X = np.ones((2, 2, 2, 1), np.float32)
compiled = MODES["portable_xla_unknown_dims"]


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    """The library keeps only the assertions that start with its own name."""
    monkeypatch.setattr(_checks, "_OWNER", "dropped")


def rows(values, splits):
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def attend(*inputs, **options):
    return tw.dot_product_attention(*(inputs or [X] * 3), **options)


SPLITS = np.int64([0, 1, 3])
# A function, an argument that is right, and one that is wrong.
CASES = {
    "unmask": (lambda m: tw.boolean_unmask(TOKENS, m), MASK, ~MASK),
    "unmask a dict": (lambda m: tw.boolean_unmask({1: TOKENS, "a": TOKENS}, m)[1], MASK, ~MASK),
    "update": (lambda v: tw.boolean_update(tf.zeros(4), MASK, v), X.ravel()[:3], X.ravel()[:2]),
    "additive mask": (lambda m: attend(mask=m), np.float32([1, 0]), np.float32([0, -1e9])),
    "mask in doubt": (lambda m: attend(mask=m), np.tri(2) > 0, np.array([[True, False]] * 2)),
    "bias in doubt": (lambda b: attend(bias=b), X[:1, ..., 0], X[..., 0]),
    "offset": (
        lambda offset: attend(is_causal=True, query_offset=offset),
        np.uint64(1),
        np.uint64(2**64 - 1),
    ),
    "short splits": (lambda s: attend(*[rows(TOKENS, s)] * 3).values, SPLITS, np.int64([0, 1, 2])),
    "falling splits": (
        lambda s: tw.softmax(rows(TOKENS, s), 1).values,
        SPLITS,
        np.int64([0, 4, 3]),
    ),
    "rows of where": (
        lambda s: tw.reduce_sum(rows(TOKENS, SPLITS), 1, where=rows(MASK[:3], s)),
        SPLITS,
        np.int64([0, 2, 3]),
    ),
    "rows of a mask": (
        lambda s: tw.boolean_update(rows(TOKENS, SPLITS), rows(MASK[:3], s), 0).values,
        SPLITS,
        np.int64([0, 2, 3]),
    ),
    "shape of labels": (
        lambda labels: tw.linear_cross_entropy(TOKENS, TOKENS[0], labels),
        np.zeros((3, 2), np.int32),
        np.zeros((2, 3), np.int32),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_failed_check_gives_nan(name):
    function, right, wrong = CASES[name]
    found = compiled(function, right)
    np.testing.assert_allclose(found, function(right), allowing_tf32(1e-6), equal_nan=False)
    assert np.isnan(compiled(function, wrong)).all()


@pytest.mark.parametrize(
    ("dtype", "spoiled"),
    [
        (tf.int8, -128),
        (tf.int64, -(2**63)),
        (tf.uint32, 2**32 - 1),
        (tf.bfloat16, np.nan),
        (tf.complex64, np.nan),
        (tf.dtypes.experimental.float8_e4m3fn, np.nan),
    ],
)
def test_each_dtype_has_its_mark(dtype, spoiled):
    values = np.int8([1, 2, 3]).astype(dtype.as_numpy_dtype)
    right, wrong = (compiled(tw.boolean_unmask, values, mask) for mask in (MASK, ~MASK))
    assert right.tolist() == [1, 0, 2, 3]
    np.testing.assert_array_equal(wrong.tolist(), [spoiled] * 4)


def test_a_good_result_keeps_its_bits():
    values = np.uint32([0x7FA00001, 0x80000000, 1]).view(np.float32)
    assert_same_bits(compiled(tw.boolean_unmask, values, MASK)[MASK], values)


def test_the_gradient_is_spoiled_too():
    def gradient(values, mask):
        with tf.GradientTape() as tape:
            tape.watch(values)
            result = tw.boolean_unmask(values, mask)
        return tape.gradient(result, values)

    assert compiled(gradient, np.ones(3), MASK).tolist() == [1, 1, 1]
    assert np.isnan(compiled(gradient, np.ones(3), ~MASK)[0])


def test_a_label_that_is_no_class_spoils_its_row():
    def run(x, labels):
        with tf.GradientTape() as tape:
            tape.watch(x)
            losses = tw.linear_cross_entropy(x, TOKENS[0], labels, where=MASK[:3])
        return losses, tape.gradient(losses, x)[:, 0]

    for found in compiled(run, TOKENS[:, 0], np.int64([1, -100, 2**32])):
        assert np.isnan(found).tolist() == [False, False, True]


def test_a_graph_that_is_compiled_later_is_guarded():
    with tw.portable():
        traced = tf.function(tw.boolean_unmask).get_concrete_function(
            tf.TensorSpec([2]), tf.TensorSpec([4], tf.bool)
        )
    run = tf.function(lambda *arguments: traced(*arguments), jit_compile=True)
    assert np.isnan(run(tf.ones(2), tf.constant(MASK))).all()


@pytest.mark.cpu
@pytest.mark.parametrize("jit", [False, True])
def test_the_native_form_on_a_cpu_pays_nothing(jit):
    function = tf.function(lambda mask: attend(mask=mask), jit_compile=jit)
    graph = function.get_concrete_function(tf.TensorSpec([2])).graph
    assert graph.outputs[0].op.inputs[0].op.type == "TfWhere>MaskedAttention"


def test_an_export_checks_the_sizes_that_it_did_not_know():
    def loss(labels):
        return tw.linear_cross_entropy(TOKENS, TOKENS[0], labels)

    with tw.portable():
        traced = tf.function(loss).get_concrete_function(tf.TensorSpec([None, None], tf.int32))
    run = tf.function(lambda labels: traced(labels), jit_compile=True)
    assert np.isfinite(run(tf.zeros([3, 2], tf.int32))).all()
    assert np.isnan(run(tf.zeros([2, 3], tf.int32))).all()


def test_a_plain_graph_on_a_gpu_pays_nothing_for_checks_of_shapes():
    def multiply(x, kernel):
        with tf.device("GPU:0"):
            return tw.dense(x, kernel)

    specs = [tf.TensorSpec([None, None])] * 2
    types = op_types(tf.function(multiply).get_concrete_function(*specs).graph)
    assert {"Assert", "MatMul"} <= types
    assert "SelectV2" not in types


def test_a_check_in_a_lazy_branch_does_not_count_as_combining_rows():
    def function(keys):
        x = keys[:, :, None, None]
        return attend(x, x, x, mask=keys[:, None, None])[:, :, 0, 0]

    def run(keys):
        return tw.masked_map(function, keys, [True, False])

    found = MODES["portable_vectorized"](run, np.float32([[2, 0], [0, 3]]))
    assert found.tolist() == [[2, 2], [0, 0]]
