"""`dense` in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.modes import op_types
from tests.rows import reference
from tests.rows.reference import assert_close, poisoned, with_gradients

MASK = np.array([[1, 0, 1], [0, 1, 1]], bool)


def random_arrays(rows=(2, 3), depth=5, units=4, dtype=np.float64):
    """The inputs, the kernel, the bias and an incoming gradient."""
    rng = np.random.default_rng(0)
    shapes = (*rows, depth), (depth, units), (units,), (*rows, units)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def check(mode, where, values, tolerance=1e-12, **options):
    x, kernel, bias, grad = values

    def step(x, kernel, bias, grad, where=None):
        return with_gradients(
            lambda *a: tw.dense(*a, where=where, **options), [x, kernel, bias], grad
        )

    given = poisoned(x, where), kernel, bias, poisoned(grad, where)
    found = mode(step, *given, *([] if where is None else [where]))
    assert {each.dtype for each in found} == {x.dtype}
    assert_close(found, reference.dense(*values, where, **options), tolerance)
    rejected = ~reference.chosen_rows(x, where)
    assert not found[0][rejected].any()
    assert not found[1][rejected].any()


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_each_activation_with_nan_in_the_other_rows(mode, activation):
    check(mode, MASK, random_arrays(), activation=activation)


@pytest.mark.parametrize("where", [None, MASK])
def test_a_transposed_kernel(mode, where):
    x, kernel, bias, grad = random_arrays()
    check(mode, where, [x, kernel.T, bias, grad], activation="gelu", transpose_kernel=True)


@pytest.mark.parametrize(
    "where",
    [MASK[..., None], MASK[:1], MASK[:, :1], MASK[:, 1:2, None], np.True_, np.False_, MASK & False],
    ids=lambda where: f"{where.shape}, {where.sum()}",
)
def test_masks_that_broadcast_or_select_nothing(mode, where):
    check(mode, where, random_arrays(), activation="sigmoid")


@pytest.mark.parametrize(
    ("rows", "where"),
    [((), np.True_), ((), np.array([False])), ((3,), MASK[0]), ((2, 2, 3), MASK[:, None])],
)
def test_other_ranks(mode, rows, where):
    check(mode, where, random_arrays(rows), activation="tanh")


@pytest.mark.parametrize(("length", "depth", "units"), [(0, 5, 4), (3, 0, 4), (3, 5, 0)])
def test_empty_dimensions(mode, length, depth, units):
    check(mode, MASK[:, :length], random_arrays((2, length), depth, units), activation="silu")


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=arrays.dtype_name)
def test_half_types_sum_in_float32(mode, dtype):
    def step(x, kernel, bias):
        return with_gradients(tw.dense, [x, kernel, bias], tf.ones([4096, 1], dtype))

    ones = [np.ones(shape, dtype.as_numpy_dtype) for shape in [(4096, 2), (2, 1), (1,)]]
    _, _, for_kernel, for_bias = mode(step, *ones)
    assert for_kernel.ravel().tolist() + for_bias.tolist() == [4096] * 3
    assert mode(tw.dense, ones[0].T, ones[0]).tolist() == [[4096] * 2] * 2


def test_a_mask_may_hold_numbers_and_bools_of_any_byte(mode):
    x, kernel, *_ = random_arrays((4,))
    wanted = (x @ kernel) * [[1], [0], [1], [1]]
    for where in np.float32([0.5, 0, -1, np.nan]), np.uint8([2, 0, 255, 1]).view(bool):
        found = mode(lambda x, where: tw.dense(x, kernel, where=where), x, where)
        assert_close([found], [wanted], 1e-12)


def test_lists_arrays_and_variables(form):
    wanted = [[4.0, 0.0], [0.0, 0.0]]
    x, kernel = [[1, 2], [3, 4]], [[1, -1], [1, -1]]
    for convert in list, np.float32, lambda each: tf.Variable(each, dtype=tf.float32):
        given = convert(x), convert(kernel), convert([1, 1])
        result = tw.dense(*given, activation="relu", where=convert([1, 0]))
        assert (result.dtype, result.numpy().tolist()) == (tf.float32, wanted)
    assert tw.dense(np.float64(x), tf.constant(kernel, tf.float16)).dtype == tf.float16


@pytest.mark.parametrize("jit", [False, True])
def test_new_weights_take_effect(form, jit):
    kernel = tf.Variable(tf.ones([64, 64]))
    step = tf.function(lambda x: tw.dense(x, kernel), jit_compile=jit)
    assert np.all(step(tf.ones([40, 64])) == 64)
    kernel.assign_add(tf.ones([64, 64]))
    assert np.all(step(tf.ones([40, 64])) == 128)


def test_the_static_shape_and_the_name(form):
    def step(x, where):
        result = tw.dense(x, tf.ones([5, 4]), where=where, name="project")
        assert result.shape.as_list() == [None, 3, 4]
        assert result.op.name == "project"

    tf.function(step).get_concrete_function(
        tf.TensorSpec([None, 3, 5]), tf.TensorSpec([None, None], tf.bool)
    )


def test_the_stock_form_multiplies_only_the_selected_rows():
    x, kernel, *_ = random_arrays()
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session, tw.portable():
        tw.dense(x, kernel, where=MASK)
        (product,) = (op for op in graph.get_operations() if op.type == "MatMul")
        assert session.run(product.inputs[0]).shape == (4, 5)
        assert not any(each.startswith("TfWhere") for each in op_types(graph))


def test_a_stock_form_that_is_compiled_later():
    values = random_arrays()

    @tf.function
    def step(x, kernel, bias, grad, where):
        layer = lambda *a: tw.dense(*a, activation="gelu", where=where)  # noqa: E731
        return with_gradients(layer, [x, kernel, bias], grad)

    given = list(map(tf.constant, [poisoned(values[0], MASK), *values[1:], MASK]))
    with tw.portable():
        traced = step.get_concrete_function(*given)
    found = tf.function(traced, jit_compile=True)(*given)
    assert_close(found, reference.dense(*values, MASK, "gelu"), 1e-12)


@pytest.mark.parametrize("chosen", [MASK[0], MASK[0] & False], ids=["some", "none"])
def test_inside_a_lazy_branch(mode, chosen):
    # The root's derivative is infinite for a row of zeros, which stands in for those not chosen.
    x, kernel, bias, grad = map(np.abs, random_arrays((3,)))

    def step(x, kernel, bias, grad, chosen):
        def layer(x, kernel, bias):
            branch = lambda rows: tf.sqrt(tw.dense(rows, kernel, bias, activation="relu"))  # noqa: E731
            return tw.masked_map(branch, x, chosen)

        return with_gradients(layer, [x, kernel, bias], grad)

    roots = np.sqrt(x @ kernel + bias)
    wanted = reference.dense(x, kernel, bias, grad / (2 * roots), chosen)
    found = mode(step, poisoned(x, chosen), kernel, bias, grad, chosen)
    assert_close(found, [np.sqrt(wanted[0]), *wanted[1:]], 1e-12)
