"""Accuracy and positions on slices of more elements than a float32 can count."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes

SIZE = 10**8
# The documented bound, relative to the sum of the magnitudes.
BOUND = 2e-5


@pytest.fixture(scope="module")
def mask():
    return tf.constant(np.random.default_rng(0).integers(0, 10, SIZE, np.uint8) > 0)


@pytest.mark.cpu
@pytest.mark.parametrize("shape", [[SIZE], [SIZE // 4, 4], [SIZE // 32, 32]], ids=str)
def test_a_sum_of_1e8_elements_keeps_the_bound(mask, shape):
    # Equal terms are the worst case, because their rounding errors all point one way.
    mask, value = tf.reshape(mask, shape), np.float32(0.1)
    x, counts = tf.fill(shape, value), np.count_nonzero(mask.numpy(), 0)
    np.testing.assert_allclose(tw.reduce_sum(x, 0, where=mask), counts * float(value), BOUND)
    np.testing.assert_allclose(tw.reduce_mean(x, 0, where=mask), value, BOUND)


def test_a_position_past_2_to_the_24_is_exact():
    x = np.zeros(2**25 + 9, np.float16)
    x[[2**25 + 3, 2**25 + 5, 2**25 + 7]] = 9, 1, 1
    assert tw.argmax(x, where=x < 9) == 2**25 + 5


def test_results_have_the_same_bits_on_any_thread_count():
    code = """
        import hashlib, numpy as np, tensorflow as tf
        from tests.reductions import reference
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        for shape, axis in ([10**6], 0), ([3, 300_000], 1), ([9000, 100], 0), ([9000, 100], 1):
            x, mask = tf.constant(rng.normal(size=shape), "float32"), rng.random(shape) < 0.5
            for scale in 1, 1e-41:  # The second makes denormals.
                values = tf.constant(x.numpy() * np.float32(scale))
                for name in reference.DIFFERENTIABLE:
                    for each in reference.with_gradient(name, values, mask, axis, None):
                        digest.update(each.numpy().tobytes())
        print(digest.hexdigest())
    """
    assert len({processes.run_code(code, TF_NUM_INTRAOP_THREADS=n) for n in ("1", "7")}) == 1
