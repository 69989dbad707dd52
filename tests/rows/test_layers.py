"""The norms and dropout in every mode."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.modes import SHAPE_ERRORS
from tests.rows import reference
from tests.rows.reference import assert_close, poisoned, with_gradients
from tf_where._rows import layers

MASK = np.array([[1, 0, 1], [0, 1, 1]], bool)
RNG = np.random.default_rng(0)
X, GRAD = RNG.normal(size=(2, 2, 3, 37))
SCALE, OFFSET = RNG.normal(size=(2, 37))
SEED = np.int32([3, 4])


@pytest.mark.parametrize("epsilon", [0.0, 0.125])
def test_a_layer_norm(mode, epsilon):
    def step(x, scale, offset, grad, where):
        return with_gradients(
            lambda *a: layers.layer_norm(*a, epsilon=epsilon, where=where), [x, scale, offset], grad
        )

    found = mode(step, poisoned(X, MASK), SCALE, OFFSET, poisoned(GRAD, MASK), MASK)
    assert_close(found, reference.norm(X, SCALE, OFFSET, GRAD, MASK, True, epsilon), 1e-12)


@pytest.mark.parametrize("weight", ["scale", "1 + scale", "nothing"])
def test_an_rms_norm(mode, weight):
    def step(x, grad, where, *scale):
        options = {"epsilon": 1e-3, "adds_one": weight == "1 + scale", "where": where}
        return with_gradients(lambda *a: layers.rms_norm(*a, **options), [x, *scale], grad)

    found = mode(step, poisoned(X, MASK), GRAD, MASK, *[SCALE][: weight != "nothing"])
    factor = {"scale": SCALE, "1 + scale": 1 + SCALE, "nothing": 1}[weight]
    assert_close(found, reference.norm(X, factor, 0, GRAD, MASK, False, 1e-3)[: len(found)], 1e-12)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32], ids=arrays.dtype_name)
def test_a_layer_norm_is_that_of_keras(form, dtype):
    policy = "float32" if dtype == tf.float32 else f"mixed_{dtype.name}"
    layer = keras.layers.LayerNormalization(dtype=policy)
    layer.build(X.shape)
    layer.set_weights([SCALE, OFFSET])
    x = tf.cast(X, dtype)
    found = layers.layer_norm(x, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon)
    assert found.dtype == dtype
    assert_close([found], [np.float64(layer(x))], 1e-5 if dtype == tf.float32 else 8e-3)


def test_a_large_mean_does_not_cancel_the_variance(form):
    x = np.float32(np.round(X * 8) / 8 + 4096)
    found = layers.layer_norm(tf.constant(x), epsilon=0)
    assert_close([found], reference.norm(x, 1, 0, GRAD, None, True, 0)[:1], 1e-3)


def kept_by_the_formula(shape, seed, rate):
    def mix(state, counter):
        x = (state + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    state = mix(mix(0, int(seed[0])), int(seed[1]))

    def is_kept(row, column):
        x = ((mix(mix(state, 1), row) ^ mix(mix(state, 0), column)) >> 32) * 0x7FEB352D % 2**32
        return ((x ^ x >> 15) * 0x846CA68B % 2**32) ^ 2**31 >= rate * 2**32

    return np.reshape([is_kept(*divmod(i, shape[-1])) for i in range(np.prod(shape))], shape)


@pytest.mark.parametrize("where", [MASK, np.True_])
def test_dropout_has_one_pattern_in_every_mode_and_under_any_mask(mode, where):
    def step(x, grad, seed, where):
        return with_gradients(lambda x: layers.dropout(x, 0.25, seed, where=where), [x], grad)

    is_kept = kept_by_the_formula(X.shape, SEED, 0.25) & reference.chosen_rows(X, where)[..., None]
    found = mode(step, np.where(is_kept, X, np.nan), poisoned(GRAD, where), SEED, where)
    assert_close(found, [X * is_kept / 0.75, GRAD * is_kept / 0.75], 1e-12)


def test_iterations_that_share_a_seed_drop_alike(form):
    found = tf.vectorized_map(lambda x: layers.dropout(x, 0.5, SEED), tf.ones([2, 3, 37]), False)
    wanted = 2.0 * kept_by_the_formula((3, 37), SEED, 0.5)
    np.testing.assert_array_equal(found, [wanted, wanted])


@pytest.mark.parametrize("rate", [0, 0.1, 0.9])
def test_dropout_drops_its_share_of_each_row_and_column_independently(rate):
    first, second = (
        layers.dropout(tf.ones([2000, 2000]), rate, [1, step]).numpy() == 0 for step in (0, 1)
    )
    spread = np.sqrt(rate * (1 - rate) / 2000)
    for axis in 0, 1:
        assert np.abs(first.mean(axis) - rate).max() <= 5 * spread
        assert np.mean(first & np.roll(first, 1, axis)) == pytest.approx(rate**2, abs=1e-3)
    assert np.mean(first & second) == pytest.approx(rate**2, abs=1e-3)


@pytest.mark.parametrize("rate", [-0.1, 1, 1 - 1e-12, np.nan])
def test_a_rate_out_of_range(form, rate):
    with pytest.raises(ValueError, match="dropout: rate is"):
        layers.dropout(tf.ones([2]), rate, SEED)


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("name", ["scale", "offset", "seed"])
def test_a_weight_or_a_seed_of_another_size(mode, name, size):
    def step(x, wrong):
        if name == "seed":
            return layers.dropout(x, 0.5, wrong)
        return layers.layer_norm(x, epsilon=1.0, **{name: wrong})

    with pytest.raises(SHAPE_ERRORS, match=f": {name} |{name}_must_fit"):
        mode(step, X, np.ones(size))


def test_the_filler_rows_of_a_lazy_branch_put_no_nan_into_an_infinite_gradient(form):
    def layer(offset):
        def branch(rows):
            return tf.sqrt(layers.layer_norm(rows, None, offset, epsilon=1))

        return tw.masked_map(branch, tf.ones([3, 2]), [True, False, True])

    step = tf.function(lambda o: with_gradients(layer, [o], tf.ones([3, 2])), jit_compile=True)
    assert step(tf.constant([0.0, 1.0]))[1].numpy().tolist() == [np.inf, 1]


@pytest.mark.parametrize("depth", [7, 768])
def test_a_layer_norm_of_a_constant_row_is_zero(mode, depth):
    x = np.float32([[987.654], [-1e-3], [3e7]]) * np.ones(depth, np.float32)
    np.testing.assert_array_equal(mode(lambda x: layers.layer_norm(x, epsilon=1e-12), x), 0 * x)
