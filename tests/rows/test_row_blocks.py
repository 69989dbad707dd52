"""The stock cross-entropy under XLA, which loops over blocks of the scored rows."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.keras.compare import live_ops
from tests.modes import to_numpy
from tests.rows import reference
from tests.rows.reference import assert_close, with_gradients
from tests.rows.test_cross_entropy import ALL_OPTIONS, MASK, TOTALS, check, random_arrays
from tf_where._rows import stock

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(autouse=True)
def _portable():
    with tw.portable():
        yield


def compiled(function, *arrays):
    """For any number of rows."""
    specs = [tf.TensorSpec([None, *each.shape[1:]], each.dtype) for each in arrays]
    return to_numpy(tf.function(function, specs, autograph=False, jit_compile=True)(*arrays))


@pytest.mark.parametrize("options", [{}, ALL_OPTIONS], ids=["plain", "options"])
def test_any_number_of_scored_rows(options):
    functions = []

    def compiled_once(function, *arrays):
        functions.append(tf.function(function, autograph=False, jit_compile=True))
        return to_numpy(functions[0](*map(tf.constant, arrays)))

    order = np.random.default_rng(0).permutation(270)  # These make four blocks of 72.
    for count in 0, 1, 72, 73, 217, 270:
        check(compiled_once, order < count, random_arrays((270,)), **options)


@pytest.mark.parametrize(("rows", "depth"), [(0, 4), (3, 0)])
def test_empty_inputs(rows, depth):
    check(compiled, None, random_arrays((rows,), depth))


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float16, 2e-3), (tf.bfloat16, 1e-2)])
def test_half_types(dtype, tolerance):
    check(compiled, MASK, random_arrays(dtype=dtype.as_numpy_dtype), tolerance)


def test_float16_keeps_huge_logits_and_tiny_gradients():
    x, kernel = np.float16([[2**10, 2**10]]), np.float16([[2**7, 2**7, 0], [0, 2**-10, 0]])
    given = x, kernel, np.zeros(3, np.float16), np.array([0]), np.float32([2**-26])

    def step(x, kernel, bias, labels, grad):
        return with_gradients(lambda k: tw.linear_cross_entropy(x, k, labels, bias), [kernel], grad)

    (losses, for_kernel), wanted = compiled(step, *given), reference.cross_entropy(*given, None)
    np.testing.assert_allclose(losses, wanted[0], 1e-5)
    np.testing.assert_allclose(for_kernel, wanted[2], 1e-2)


def test_the_unused_end_of_a_block_takes_nothing_from_an_infinite_kernel():
    x, kernel = np.float32([[1], [2]]), np.float32([[-np.inf, 1, 1]])

    def step(x, kernel, labels):
        return with_gradients(lambda k: tw.linear_cross_entropy(x, k, labels), [kernel], [1.0, 1])

    np.testing.assert_allclose(
        compiled(step, x, kernel, np.array([1, 1]))[1], [[0, -1.5, 1.5]], 1e-6
    )


@pytest.mark.parametrize(
    ("name", "uses_a_tape"), [("weighted", False), ("masked mean", True), ("squares", True)]
)
def test_one_loop_gives_the_losses_and_the_predictions_too_if_it_can(name, uses_a_tape):
    (total, reads_values), (x, kernel, bias, labels, _) = TOTALS[name], random_arrays()
    attrs = {"transpose_kernel": False, "label_smoothing": 0.0, "soft_cap": 0.0}

    def step(x, kernel, bias, labels, where):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel, bias])
            scores = stock.linear_cross_entropy(
                x, kernel, bias, labels=labels, where=where, **attrs
            )
            loss = total(scores.losses)
        gradients = (tape.gradient if uses_a_tape else tf.gradients)(loss, [x, kernel, bias])
        return scores.predictions + 1, scores.losses, *gradients

    given = x, kernel, bias, labels, MASK
    specs = [tf.TensorSpec([None, *each.shape[1:]], each.dtype) for each in given]
    function = tf.function(step, specs, autograph=False, jit_compile=True)
    predictions, *found = function(*given)
    np.testing.assert_array_equal(predictions, (x @ kernel + bias).argmax(-1) * MASK + 1)
    losses = reference.cross_entropy(x, kernel, bias, labels, 0 * labels, MASK)[0]
    grad = with_gradients(total, [losses], np.float64(1))[1].numpy()
    assert_close(found, reference.cross_entropy(x, kernel, bias, labels, grad, MASK), 1e-12)
    ops = live_ops(function.get_concrete_function().outputs)
    assert sum(op.type.endswith("While") for op in ops) == 1 + reads_values


def squared(x, kernel, bias):
    return tw.linear_cross_entropy(x, kernel, random_arrays()[3], bias, where=MASK) ** 2


def test_a_tape_outside_a_saved_function(tmp_path):
    x, kernel, bias, labels, grad = random_arrays()
    module, specs = tf.Module(), [tf.TensorSpec(a.shape, a.dtype) for a in (x, kernel, bias)]
    module.loss = tf.function(squared, specs, autograph=False, jit_compile=True)
    tf.saved_model.save(module, str(tmp_path))
    losses = reference.cross_entropy(x, kernel, bias, labels, grad, MASK)[0]
    wanted = reference.cross_entropy(x, kernel, bias, labels, 2 * losses * grad, MASK)
    found = with_gradients(tf.saved_model.load(str(tmp_path)).loss, [x, kernel, bias], grad)
    assert_close(found[1:], wanted[1:], 1e-12)


def test_the_gradient_of_an_outer_loop_and_a_jacobian():
    x, kernel, bias, labels, grad = random_arrays()

    def loss(x):
        return tw.linear_cross_entropy(x, kernel, labels, bias, where=MASK)

    def twice(x):
        body = lambda i, total: (i + 1, total + loss(x))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 2, body, (0, 0 * grad), maximum_iterations=2)[1]

    @tf.function(jit_compile=True, autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            losses = loss(x)
        by_jacobian = tf.tensordot(grad, tape.jacobian(losses, x), 2)
        return by_jacobian, with_gradients(twice, [x], grad)[1]

    wanted = reference.cross_entropy(x, kernel, bias, labels, grad, MASK)[1]
    assert_close(step(tf.constant(x)), [wanted, 2 * wanted], 1e-12)


def test_the_second_order():
    x, kernel, bias, labels, grad = random_arrays()

    def first(x, kernel):
        loss = lambda x: tw.linear_cross_entropy(x, kernel, labels, bias, where=MASK)  # noqa: E731
        return with_gradients(loss, [x], grad)[1]

    def moved(step):
        return reference.cross_entropy(x, kernel * (1 + step), bias, labels, grad, MASK)[1]

    second = tf.function(lambda *a: with_gradients(first, a, x)[2], jit_compile=True)
    found = np.sum(second(tf.constant(x), tf.constant(kernel)) * kernel)
    np.testing.assert_allclose(found, np.sum((moved(1e-6) - moved(-1e-6)) * x) / 2e-6, 1e-6)


@pytest.mark.cpu
def test_a_number_of_rows_that_depends_on_the_data():
    x, kernel, bias, labels, grad = random_arrays((70,))
    keep, where = np.arange(70) % 5 > 0, np.arange(70) % 3 > 0

    def step(x, labels, where, keep):
        def loss(x, kernel):
            x, own, scored = (tw.boolean_mask(each, keep) for each in (x, labels, where))
            return tf.reduce_sum(tw.linear_cross_entropy(x, kernel, own, bias, where=scored))

        return with_gradients(loss, [x, kernel], np.float64(1))

    wanted = reference.cross_entropy(x, kernel, bias, labels, np.ones_like(grad), keep & where)
    assert_close(compiled(step, x, labels, where, keep), [wanted[0].sum(), *wanted[1:3]], 1e-12)
