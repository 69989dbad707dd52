"""Derivatives against finite differences: first, second, forward and batched."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.attention.test_gradients import check, gradient_of
from tests.rows import reference
from tests.rows.reference import assert_close, with_gradients
from tf_where._rows import layers

RNG = np.random.default_rng(0)
MASK = tf.constant([[True, False], [True, True]])
X, KERNEL, BIAS, SCALE = (tf.constant(RNG.normal(size=s)) for s in [(2, 2, 3), (3, 3), 3, 3])
LAYERS = {
    "linear": (lambda *a: tw.dense(*a, where=MASK), [X, KERNEL]),
    "gelu": (lambda *a: tw.dense(*a, activation="gelu", where=MASK), [X, KERNEL, BIAS]),
    "transposed": (
        lambda *a: tw.dense(*a, activation="silu", transpose_kernel=True),
        [X, KERNEL, BIAS],
    ),
    "one tensor twice": (lambda a: tw.dense(a, a, activation="tanh"), [KERNEL]),
    "routed": (
        lambda x, kernels, biases: tw.routed_dense(
            x, kernels, [[2, -1], [0, 2]], biases, activation="tanh"
        ),
        [X[:, :1], tf.stack([KERNEL, -KERNEL, KERNEL**2])[..., :2], KERNEL[:, :2]],
    ),
    "cross-entropy": (
        lambda x, kernel, bias: tw.linear_cross_entropy(
            x, kernel, [[0, -100], [2, 1]], bias, where=MASK, label_smoothing=0.25, soft_cap=2
        ),
        [X, KERNEL, BIAS],
    ),
    "layer norm": (lambda *a: layers.layer_norm(*a, epsilon=0.5, where=MASK), [X, SCALE, BIAS]),
    "rms norm": (lambda *a: layers.rms_norm(*a, epsilon=0.5, where=MASK), [X, SCALE]),
    "dropout": (lambda x: layers.dropout(x, 0.25, [1, 2], where=MASK), [X]),
}


@pytest.fixture(params=LAYERS)
def layer(request, small_blocks):
    """A curved function of the layer's result, and its inputs."""
    function, inputs = LAYERS[request.param]
    return lambda *a: tf.sin(function(*a)), inputs


def test_against_finite_differences(form, layer):
    check(*layer)


def test_the_second_order(form, layer):
    check(tf.function(gradient_of(layer[0]), autograph=False), layer[1])


@pytest.mark.parametrize("jit", [None, True])
def test_forward_mode(form, layer, jit):
    function, inputs = layer
    directions = [tf.cos(each) for each in inputs]

    def tangent(*inputs):
        with tf.autodiff.ForwardAccumulator(list(inputs), directions) as accumulator:
            result = function(*inputs)
        return accumulator.jvp(result)

    def moved(step):
        return function(*(a + step * b for a, b in zip(inputs, directions, strict=True))).numpy()

    found = (tf.function(tangent, jit_compile=True) if jit else tangent)(*inputs)
    assert_close([found], [(moved(1e-6) - moved(-1e-6)) / 2e-6], 1e-7)


@pytest.mark.parametrize("name", ["gelu", "routed"])
def test_forward_mode_from_outside_a_function(form, name):
    function, inputs = LAYERS[name]
    traced, directions = tf.function(function, autograph=False), list(map(tf.cos, inputs))
    with tf.autodiff.ForwardAccumulator(inputs, directions) as accumulator:
        result = traced(*inputs)
    ahead, behind = (
        function(*(a + step * b for a, b in zip(inputs, directions, strict=True))).numpy()
        for step in (1e-6, -1e-6)
    )
    assert_close([accumulator.jvp(result)], [(ahead - behind) / 2e-6], 1e-7)


def test_a_batched_jacobian(form, layer):
    function, inputs = layer
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    found = [np.reshape(each, (tf.size(result), -1)) for each in tape.jacobian(result, inputs)]
    assert_close(found, tf.test.compute_gradient(function, inputs, 1e-5)[1], 1e-7)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    "where", [MASK, MASK[:, 1], MASK[:, :, None], None], ids=["rows", "scalar", "column", "none"]
)
def test_gradients_for_each_example_with_shared_weights(form, jit, where):
    def one(i):
        mask = None if where is None else tf.gather(where, i)
        layer = lambda *a: tw.dense(*a, activation="gelu", where=mask)  # noqa: E731
        return with_gradients(layer, [tf.gather(X, i), KERNEL, BIAS], tf.gather(X, i))

    found = tf.function(lambda: tf.vectorized_map(one, tf.range(2), False), jit_compile=jit)()
    for i in range(2):
        given = [each.numpy() for each in (X[i], KERNEL, BIAS, X[i])]
        wanted = reference.dense(*given, None if where is None else where[i], "gelu")
        assert_close([each[i] for each in found], wanted, 1e-12)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("watched", range(3))
def test_a_tape_outside_the_function_that_watches_one_input(form, jit, watched):
    inputs = [X, KERNEL, BIAS]
    function = tf.function(LAYERS["gelu"][0], jit_compile=jit)
    function(*inputs)  # Traces it with no tape.
    with tf.GradientTape() as tape:
        tape.watch(inputs[watched])
        result = function(*inputs)
    wanted = reference.dense(*map(np.asarray, [*inputs, X]), MASK, "gelu")[1 + watched]
    assert_close([tape.gradient(result, inputs[watched], X)], [wanted], 1e-12)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_fit_follows_a_stock_model_that_never_sees_the_nan(policy, jit):
    class MaskedDense(keras.layers.Dense):
        def call(self, x, where):
            return tw.dense(x, self.kernel, self.bias, activation="gelu", where=where)

    def trained(layer, features):
        keras.utils.set_random_seed(0)
        x, where = keras.Input([6, 8]), keras.Input([6], dtype="bool")
        hidden = layer(x, where) if isinstance(layer, MaskedDense) else layer(x)
        model = keras.Model([x, where], keras.layers.Dense(3, dtype="float32")(hidden))
        model.set_weights(start)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(0.5), loss, jit_compile=jit)
        history = model.fit([features, mask], labels, 8, 4, 0, sample_weight=mask * 1.0)
        return [np.float64(each) for each in (history.history["loss"], *model.get_weights())]

    rng = np.random.default_rng(0)
    start = [rng.normal(size=shape) / 3 for shape in [(8, 16), 16, (16, 3), 3]]
    features, mask = np.float32(rng.normal(size=(32, 6, 8))), rng.random((32, 6)) < 0.5
    labels = features[..., :3].argmax(-1)
    wanted = trained(keras.layers.Dense(16, "gelu"), features)
    found = trained(MaskedDense(16, dtype=policy), reference.poisoned(features, mask))
    assert wanted[0][-1] < 0.7 * wanted[0][0]
    assert_close(found, wanted, 1e-5 if policy == "float32" else 1e-2)


@pytest.mark.cpu
def test_a_static_kernel_keeps_its_shape_beside_a_depth_that_depends_on_the_data():
    kernel = tf.Variable(tf.zeros([3, 5]))

    @tf.function(jit_compile=True)
    def step(x, keep):
        with tf.GradientTape() as tape:
            result = tw.dense(tw.boolean_mask(x, keep, axis=1), kernel)
        kernel.assign_add(tape.gradient(result, kernel))

    step(tf.constant([[1.0, np.nan, 2.0, 3.0]]), tf.constant([True, False, True, True]))
    assert kernel.numpy().tolist() == [[1] * 5, [2] * 5, [3] * 5]


@pytest.mark.parametrize(("activation", "x"), [("sigmoid", -18), ("gelu", -6), ("silu", -21)])
def test_a_tiny_slope_in_float16_meets_a_scaled_gradient(mode, activation, x):
    def gradient(x, grad):
        return with_gradients(lambda x: tw.dense(x, [[1.0]], activation=activation), [x], grad)[1]

    slope = reference.ACTIVATIONS[activation](np.float64([[x]]))[1]
    assert 0 < abs(slope) < 2**-24
    found = mode(gradient, np.float16([[x]]), np.float16([[2**15]]))
    np.testing.assert_allclose(found, slope * 2**15, 0.01)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_an_infinite_gradient_stops_where_relu_is_flat(mode, dtype):
    def gradient(x, grad):
        return with_gradients(lambda x: tw.dense(x, [[1.0]], activation="relu"), [x], grad)[1]

    found = mode(gradient, dtype([[-1], [1], [2]]), dtype([[np.inf], [np.inf], [3]]))
    np.testing.assert_array_equal(found, [[0], [np.inf], [3]])
