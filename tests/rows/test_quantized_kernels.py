"""The op for quantized kernels against NumPy, in every layout."""

import hypothesis
import numpy as np
import pytest
import tensorflow as tf

from tests import arrays
from tests.rows.quantized import Case
from tests.rows.reference import with_gradients
from tf_where._rows import quantized

pytestmark = pytest.mark.cpu

TOLERANCES = {tf.float16: 2e-3, tf.bfloat16: 1.6e-2, tf.float32: 1e-5}
SIDES = [1, 2, 3, 5, 12, 13, 17, 32, 33, 64, 100, 128, 193, 256, 385, 576, 1700]


@hypothesis.settings(max_examples=200)
@hypothesis.given(seed=arrays.seeds)
def test_the_result_and_the_gradients_of_random_layouts(seed):
    rng = np.random.default_rng(seed)
    while np.prod(sides := rng.choice(SIDES, 3)) > 1e7:
        pass
    dtype = [*TOLERANCES, tf.float32][rng.integers(4)]
    case = Case(rng, *map(int, sides), dtype)
    grad = rng.normal(size=sides[[0, 2]]).astype(case.x.dtype)

    def run(x, bias):
        dense = quantized.dense.on(dtype)
        return dense(x, case.kernel, case.layout, bias, where=case.where, activation="tanh")

    found = with_gradients(run, [case.poisoned(case.x), case.bias], case.poisoned(grad))
    result = np.tanh(case.product() + np.float64(case.bias)) * case.where[:, None]
    chained = np.float64(grad) * (1 - result**2) * case.where[:, None]
    wanted = result, chained @ case.weights.T, chained.sum(0)
    for got, want in zip(found, wanted, strict=True):
        tolerance = 2 * TOLERANCES[dtype] * max(1, np.abs(want).max())
        np.testing.assert_allclose(np.float64(got), want, 0, tolerance)


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("code", [-128, 127])
def test_sums_of_the_greatest_integers_neither_saturate_nor_round(code, rows, transposes):
    depth, units = 100_003, 17  # The sums nearly fill an int32.
    codes = np.full((depth, units), code, np.int8)
    kernel = quantized.Kernel(tf.constant(codes.T if transposes else codes), tf.ones(units))
    layout = quantized.Layout(units, transposes, group_axis=int(transposes), rounds_inputs=True)
    found = quantized.dense.on(tf.float32)(tf.fill([rows, depth], 127.0), kernel, layout)
    np.testing.assert_array_equal(found, np.float32(127 * code * depth))
